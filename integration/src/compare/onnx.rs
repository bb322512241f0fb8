//! ONNX Runtime as a peer, at its best settings.
//!
//! `ORT_DYLIB_PATH` names its shared library.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use ort::environment::Environment;
use ort::memory::Allocator;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{IoBinding, Session};
use ort::value::{PrimitiveTensorElementType, Tensor};

use crate::compare::answer::Answer;
use crate::compare::graphs;
use crate::compare::harness::Contender;

/// A session whose inputs and output are bound ahead of its runs.
pub struct Graph {
    name: &'static str,
    binding: IoBinding,
    session: Session,
}

impl Graph {
    /// Loads `name.onnx`.
    pub fn load(name: &'static str, threads: usize) -> Result<Self> {
        Self::new(name, &read(name)?, threads)
    }

    /// Loads a graph in ONNX's textual syntax. Only weights that are part of it get prepacked.
    pub fn parse(name: &'static str, graph: &str, threads: usize) -> Result<Self> {
        const HEADER: &str = r#"<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>"#;
        let model = graphs::assemble(&format!("{HEADER} {name} {graph}"));
        Self::new(
            name,
            &model.with_context(|| format!("cannot parse {name}"))?,
            threads,
        )
    }

    fn new(name: &'static str, model: &[u8], threads: usize) -> Result<Self> {
        let session =
            session(model, threads, &[]).with_context(|| format!("cannot load {name}"))?;
        Ok(Self {
            name,
            binding: session.create_binding()?,
            session,
        })
    }

    pub fn input<T>(mut self, name: &str, shape: &[usize], values: &[T]) -> Result<Self>
    where
        T: PrimitiveTensorElementType + Copy + Debug,
    {
        bind(&mut self.binding, name, shape, values)?;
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

/// The bytes of `name.onnx`.
pub fn read(name: &str) -> Result<Vec<u8>> {
    let path = graphs::path(&format!("{name}.onnx"))?;
    std::fs::read(&path).with_context(|| format!("cannot read {path:?}"))
}

/// Binds a copy of `values`, in memory that ONNX Runtime has aligned to its liking.
pub fn bind<T>(binding: &mut IoBinding, name: &str, shape: &[usize], values: &[T]) -> Result<()>
where
    T: PrimitiveTensorElementType + Copy + Debug,
{
    let mut tensor = Tensor::<T>::new(&Allocator::default(), shape)?;
    tensor.extract_tensor_mut().1.copy_from_slice(values);
    Ok(binding.bind_input(name, &tensor)?)
}

/// `dimensions` fixes those that the graph leaves open, by their names.
pub fn session(model: &[u8], threads: usize, dimensions: &[(&str, usize)]) -> ort::Result<Session> {
    let mut builder = Session::builder(environment()?)?
        .with_optimization_level(GraphOptimizationLevel::All)?
        .with_intra_threads(threads)?
        .with_intra_op_spinning(true)?;
    for &(name, len) in dimensions {
        builder = builder.with_dimension_override(name, len as i64)?;
    }
    builder.commit_from_memory(model)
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
