//! Running the samples through a model, again and again, in other states.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use quantlane::{Error, Result};

use crate::error::{OP, bail};
use crate::layer::float::FloatLayer;
use crate::layer::observer::lock;
use crate::layer::profile::{Profile, Squares};
use crate::layer::state::State;
use crate::quantizer::steps::Trial;
use crate::stopwatch::{Instant, Stopwatch};

/// Gives the model's output for the sample of that number.
pub type Run<'a, E> = &'a mut dyn FnMut(usize) -> Result<Vec<f32>, E>;

pub(crate) struct Bench<'a, 'b, F: FloatLayer, E> {
    pub(crate) trial: Trial<'a, F>,
    samples: usize,
    run: Run<'b, E>,
    /// The outputs of the first pass.
    reference: Vec<Vec<f32>>,
}

pub(crate) struct Pass {
    pub(crate) error: f64,
    pub(crate) time: Duration,
    /// The part of that in Quantlane's operations, where the model calls them itself.
    pub(crate) operations: Duration,
    /// That of each layer.
    pub(crate) profiles: Vec<Profile>,
}

impl<'a, 'b, F: FloatLayer, E: From<Error>> Bench<'a, 'b, F, E> {
    pub(crate) fn new(trial: Trial<'a, F>, samples: usize, run: Run<'b, E>) -> Self {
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
    pub(crate) fn pass(
        &mut self,
        compare: bool,
        change: impl Fn(usize, &mut State<F>),
    ) -> Result<Pass, E> {
        let mut profiles = Vec::new();
        self.trial.set(|i, state| {
            change(i, state);
            profiles.push(Arc::new(Mutex::new(Profile {
                compare,
                ..Profile::default()
            })));
            state.profile = profiles.last().cloned();
        });
        let (mut time, mut squares, before) =
            (Duration::ZERO, Squares::default(), Stopwatch::start());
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
            operations: before.elapsed(),
            profiles: profiles.iter().map(|profile| *lock(profile)).collect(),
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
