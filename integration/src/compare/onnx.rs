//! ONNX Runtime as a peer, at its best settings.
//!
//! `ORT_DYLIB_PATH` names its shared library, `QUANTLANE_GRAPHS` the folder that keeps graphs
//! between runs, and `QUANTLANE_PYTHON` a Python that can run `scripts/compare_graphs.py`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fmt::Debug;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use ort::environment::Environment;
use ort::memory::Allocator;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{IoBinding, Session};
use ort::value::{PrimitiveTensorElementType, Tensor};

use crate::answer::Answer;
use crate::harness::Contender;

/// A session whose inputs and output are bound ahead of its runs.
pub struct Graph {
    name: &'static str,
    binding: IoBinding,
    session: Session,
}

impl Graph {
    /// Loads `name.onnx`, which is written first if it is missing or out of date.
    pub fn load(name: &'static str, threads: usize) -> Result<Self> {
        const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/compare_graphs.py");
        let path = Path::new(&setting("QUANTLANE_GRAPHS")?).join(format!("{name}.onnx"));
        let status = Command::new(setting("QUANTLANE_PYTHON")?)
            .arg(SCRIPT)
            .arg(&path)
            // Standard output is for the rows alone.
            .stdout(std::io::stderr())
            .status()?;
        ensure!(status.success(), "cannot write {path:?}");
        let model = std::fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
        Self::new(name, &model, threads)
    }

    /// Loads a graph in ONNX's textual syntax. Only weights that are part of it get prepacked.
    pub fn parse(name: &'static str, graph: &str, threads: usize) -> Result<Self> {
        const HEADER: &str = r#"<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>"#;
        const ASSEMBLE: &str = "import sys, onnx.parser as parser; \
            sys.stdout.buffer.write(parser.parse_model(sys.stdin.read()).SerializeToString())";
        let mut python = Command::new(setting("QUANTLANE_PYTHON")?)
            .args(["-c", ASSEMBLE])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let stdin = python.stdin.as_mut().context("Python has no input")?;
        write!(stdin, "{HEADER} {name} {graph}")?;
        let output = python.wait_with_output()?;
        ensure!(output.status.success(), "cannot parse {name}");
        Self::new(name, &output.stdout, threads)
    }

    fn new(name: &'static str, model: &[u8], threads: usize) -> Result<Self> {
        let session = session(model, threads).with_context(|| format!("cannot load {name}"))?;
        Ok(Self {
            name,
            binding: session.create_binding()?,
            session,
        })
    }

    /// Binds a copy of `values`, in memory that ONNX Runtime has aligned to its liking.
    pub fn input<T>(mut self, name: &str, shape: &[usize], values: &[T]) -> Result<Self>
    where
        T: PrimitiveTensorElementType + Copy + Debug,
    {
        let mut tensor = Tensor::<T>::new(&Allocator::default(), shape)?;
        tensor.extract_tensor_mut().1.copy_from_slice(values);
        self.binding.bind_input(name, &tensor)?;
        Ok(self)
    }

    /// Binds the output, which every graph calls `y`, and runs once.
    pub fn answer<T>(&mut self, shape: &[usize]) -> Result<Answer>
    where
        T: PrimitiveTensorElementType + Copy + Debug + Into<f64>,
    {
        let output = Tensor::<T>::new(&Allocator::default(), shape)?;
        self.binding.bind_output("y", output)?;
        let outputs = self.session.run_binding(&self.binding)?;
        Ok(Answer::new(
            shape,
            outputs["y"].try_extract_tensor::<T>()?.1,
        ))
    }

    pub fn contender<T>(mut self, shape: &[usize]) -> Result<Contender>
    where
        T: PrimitiveTensorElementType + Copy + Debug + Into<f64>,
    {
        let answer = self.answer::<T>(shape)?;
        let session = RefCell::new(self.session);
        let call = move || {
            session.borrow_mut().run_binding(&self.binding)?;
            Ok(())
        };
        Contender::new(self.name, call, |()| Ok(answer))
    }
}

fn setting(name: &str) -> Result<OsString> {
    std::env::var_os(name).context("ONNX Runtime is not set up; run scripts/compare")
}

fn session(model: &[u8], threads: usize) -> ort::Result<Session> {
    Session::builder(environment()?)?
        .with_optimization_level(GraphOptimizationLevel::All)?
        .with_intra_threads(threads)?
        .with_intra_op_spinning(true)?
        .commit_from_memory(model)
}

/// A process may make only one.
fn environment() -> ort::Result<&'static Environment> {
    static ENVIRONMENT: OnceLock<Environment> = OnceLock::new();
    if let Some(environment) = ENVIRONMENT.get() {
        return Ok(environment);
    }
    let environment = ort::init().with_telemetry(false).build()?;
    Ok(ENVIRONMENT.get_or_init(|| environment))
}
