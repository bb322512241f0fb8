//! Running the samples through a model, again and again, in other states.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::layer::State;
use super::meter::{Meter, Squares};
use super::spec::{Builtin, OP};
use super::steps::Trial;
use super::watch::lock;
use crate::error::{Error, Result, bail};

/// Gives the model's output for the sample of that number.
pub type Run<'a, E> = &'a mut dyn FnMut(usize) -> Result<Vec<f32>, E>;

pub(super) struct Bench<'a, 'b, F: Builtin, E> {
    pub(super) trial: Trial<'a, F>,
    samples: usize,
    run: Run<'b, E>,
    /// The outputs of the first pass.
    reference: Vec<Vec<f32>>,
}

pub(super) struct Pass {
    pub(super) error: f64,
    pub(super) time: Duration,
    /// That of each layer.
    pub(super) meters: Vec<Meter>,
}

impl<'a, 'b, F: Builtin, E: From<Error>> Bench<'a, 'b, F, E> {
    pub(super) fn new(trial: Trial<'a, F>, samples: usize, run: Run<'b, E>) -> Self {
        let reference = Vec::new();
        Self {
            trial,
            samples,
            run,
            reference,
        }
    }

    /// Runs the samples with each layer as `change` leaves it. With `compare`, a layer that has a
    /// kernel runs in both forms, and passes on its float answer.
    pub(super) fn pass(
        &mut self,
        compare: bool,
        change: impl Fn(usize, &mut State<F>),
    ) -> Result<Pass, E> {
        let mut meters = Vec::new();
        self.trial.set(|i, state| {
            change(i, state);
            meters.push(Arc::new(Mutex::new(Meter {
                compare,
                ..Meter::default()
            })));
            state.meter = meters.last().cloned();
        });
        let (mut time, mut squares) = (Duration::ZERO, Squares::default());
        for sample in 0..self.samples {
            let start = Instant::now();
            let output = (self.run)(sample)?;
            time += start.elapsed();
            check_output(sample, &output, self.reference.get(sample))?;
            match self.reference.get(sample) {
                Some(reference) => squares.add(&output, reference),
                None => self.reference.push(output),
            }
        }
        Ok(Pass {
            error: squares.error(),
            time,
            meters: meters.iter().map(|meter| *lock(meter)).collect(),
        })
    }
}

/// With no `reference`, `output` is the float model's.
fn check_output(sample: usize, output: &[f32], reference: Option<&Vec<f32>>) -> Result<()> {
    match reference.map(Vec::len) {
        Some(wanted) if wanted != output.len() => {
            let found = output.len();
            bail!(
                Shape,
                OP,
                "sample {sample} gives {wanted} values in float, but {found} in int8"
            )
        }
        None if output.is_empty() => {
            bail!(Argument, OP, "sample {sample} gives no values to compare")
        }
        None if output.iter().any(|y| y.is_nan()) => {
            bail!(Argument, OP, "sample {sample} gives NaN in float")
        }
        _ => Ok(()),
    }
}
