//! A whole model in ONNX Runtime.

use std::cell::RefCell;

use anyhow::{Context, Result};
use ort::memory::Allocator;
use ort::session::{IoBinding, Session};
use ort::value::Tensor;
use rayon::prelude::*;

use super::feed::{Feed, OUTPUT, Schedule, Values};
use crate::compare::harness::Contender;
use crate::compare::onnx;

/// What the ResNets' graphs call their batch.
const BATCH: &str = "photos";

pub fn contender(
    graph: &'static str,
    feed: &Feed,
    schedule: Schedule,
    threads: usize,
) -> Result<Contender> {
    let (model, runs) = (onnx::read(graph)?, feed.runs(schedule));
    let (lanes, threads) = match schedule {
        Schedule::Together | Schedule::InTurn => (1, threads),
        Schedule::SideBySide => (threads, 1),
    };
    let mut lanes = runs
        .chunks(runs.len().div_ceil(lanes))
        .map(|runs| Lane::new(&model, runs, threads))
        .collect::<Result<Vec<_>>>()
        .with_context(|| format!("cannot load {graph}"))?;
    let outputs = lanes.iter_mut().map(Lane::outputs);
    let answer = feed.answer(&outputs.collect::<Result<Vec<_>>>()?.concat());

    let lanes = RefCell::new(lanes);
    let call = move || match &mut lanes.borrow_mut()[..] {
        [lane] => lane.run(),
        lanes => lanes.par_iter_mut().try_for_each(Lane::run),
    };
    Contender::new(schedule.way(graph), call, |()| Ok(answer))
}

/// A session, with the inputs and output of each of its runs bound ahead of time.
struct Lane {
    bindings: Vec<IoBinding>,
    session: Session,
}

impl Lane {
    fn new(model: &[u8], runs: &[Feed], threads: usize) -> Result<Self> {
        let session = onnx::session(model, threads, &[(BATCH, runs[0].batch())])?;
        let bind = |feed: &Feed| {
            let mut binding = session.create_binding()?;
            for (name, values) in &feed.inputs {
                match values {
                    Values::F32(values) => onnx::bind(&mut binding, name, &feed.shape, values)?,
                    Values::I64(values) => onnx::bind(&mut binding, name, &feed.shape, values)?,
                }
            }
            let output = Tensor::<f32>::new(&Allocator::default(), [feed.batch(), feed.outputs])?;
            binding.bind_output(OUTPUT, output)?;
            Ok(binding)
        };
        let bindings = runs.iter().map(bind).collect::<Result<_>>()?;
        Ok(Self { bindings, session })
    }

    fn run(&mut self) -> Result<()> {
        for binding in &self.bindings {
            self.session.run_binding(binding)?;
        }
        Ok(())
    }

    fn outputs(&mut self) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        for binding in &self.bindings {
            let outputs = self.session.run_binding(binding)?;
            values.extend_from_slice(outputs[OUTPUT].try_extract_tensor::<f32>()?.1);
        }
        Ok(values)
    }
}
