//! ONNX Runtime as a peer, at its best settings.
//!
//! `ORT_DYLIB_PATH` names its shared library, and `QUANTLANE_GRAPHS` the folder that
//! `scripts/compare_graphs.py` wrote.

use std::cell::RefCell;
use std::fmt::Debug;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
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
    /// Loads `name.onnx`.
    pub fn load(name: &'static str, threads: usize) -> Result<Self> {
        let folder = std::env::var_os("QUANTLANE_GRAPHS")
            .context("ONNX Runtime is not set up; run scripts/compare")?;
        let path = Path::new(&folder).join(format!("{name}.onnx"));
        let session = session(&path, threads).with_context(|| format!("cannot load {path:?}"))?;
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

    /// Binds the output, which every graph calls `y`.
    pub fn contender<T>(mut self, shape: &[usize]) -> Result<Contender>
    where
        T: PrimitiveTensorElementType + Copy + Debug + Into<f32>,
    {
        let output = Tensor::<T>::new(&Allocator::default(), shape)?;
        self.binding.bind_output("y", output)?;
        let answer = {
            let outputs = self.session.run_binding(&self.binding)?;
            Answer::new(shape, outputs["y"].try_extract_tensor::<T>()?.1)
        };
        let session = RefCell::new(self.session);
        let call = move || {
            session.borrow_mut().run_binding(&self.binding)?;
            Ok(())
        };
        Contender::new(self.name, call, |()| Ok(answer))
    }
}

fn session(path: &Path, threads: usize) -> ort::Result<Session> {
    Session::builder(environment()?)?
        .with_optimization_level(GraphOptimizationLevel::All)?
        .with_intra_threads(threads)?
        .with_intra_op_spinning(true)?
        .commit_from_file(path)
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
