//! Measuring what quantizing does to a model's output.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::budget::choose;
use super::kernel::Kernel;
use super::progress::Step;
use super::report::{LayerReport, Report};
use super::spec::{Builtin, OP};
use super::steps::{Member, Steps, Trial, check_samples};
use crate::error::{Error, ErrorKind, Result, bail, error};

impl<F: Builtin> Steps<F> {
    /// Measures each layer. `run` gives the model's output for each of `0..samples`. With a
    /// `budget`, it then leaves layers in float until the whole model's error is within that.
    pub fn report<E: From<Error>>(
        &mut self,
        samples: usize,
        run: &mut dyn FnMut(usize) -> Result<Vec<f32>, E>,
        budget: Option<f64>,
    ) -> Result<Report, E> {
        self.check_float()?;
        check_samples(samples)?;
        budget.map_or(Ok(()), check_budget)?;
        let mut kernels = self.kernels(Member::final_kernel)?;
        let mut rows = Vec::new();
        for (i, member) in self.members.iter().enumerate() {
            if member.layer.spec().is_product() {
                if member.keep_float {
                    // It may be left in float because it has no other form.
                    kernels[i] = member.final_kernel().ok().flatten();
                }
                rows.extend(kernels[i].as_ref().map(|kernel| (i, kernel.bytes())));
            }
        }

        let mut advance = self.listener.start(Step::Report, Some(rows.len() + 2));
        let trial = Trial::new(&self.members);
        let mut bench = Bench {
            trial,
            layers: kernels.len(),
            samples,
            run,
            reference: Vec::new(),
        };
        // The first call starts threads and touches new memory.
        (bench.run)(0)?;
        let float = bench.pass(|_| None)?;
        advance();
        let mut layers = Vec::new();
        for &(i, int8_bytes) in &rows {
            let alone = bench.pass(|j| kernels[j].clone().filter(|_| j == i))?;
            let member = &self.members[i];
            layers.push(LayerReport {
                name: member.name.clone(),
                error: alone.error,
                kept_float: member.keep_float,
                float_bytes: member.layer.spec().float_bytes(),
                int8_bytes,
                float_time: float.times[i],
                int8_time: alone.times[i],
            });
            advance();
        }

        // The whole model, with some more layers left in float.
        let mut without = |kept: &[usize]| {
            let mut kernels = kernels.clone();
            for (i, member) in self.members.iter().enumerate() {
                kernels[i].take_if(|_| member.keep_float || kept.contains(&i));
            }
            self.settle_nameless(&mut kernels);
            bench.pass(|i| kernels[i].clone())
        };
        let (mut whole, mut kept) = (without(&[])?, Vec::new());
        advance();
        if let Some(budget) = budget.filter(|&budget| whole.error > budget) {
            let mut ranked =
                Vec::from_iter(rows.iter().zip(&layers).filter(|(_, row)| !row.kept_float));
            ranked.sort_by(|(_, a), (_, b)| b.error.total_cmp(&a.error));
            let ranked = Vec::from_iter(ranked.into_iter().map(|(&(i, _), _)| i));
            let mut advance = self.listener.start(Step::Choose, None);
            let chosen = choose(&ranked, |kept| {
                let pass = without(kept)?;
                advance();
                Ok::<_, E>(Some(pass).filter(|pass| pass.error <= budget))
            })?;
            (kept, whole) = chosen.ok_or_else(|| {
                let why =
                    format_args!("the error is above {budget:?} even with every product in float");
                error(ErrorKind::Argument, OP, why)
            })?;
        }
        drop(bench);
        for (&(i, _), row) in rows.iter().zip(&mut layers) {
            row.kept_float |= kept.contains(&i);
            self.members[i].keep_float = row.kept_float;
        }
        Ok(Report {
            layers,
            error: whole.error,
            float_time: float.time,
            int8_time: whole.time,
        })
    }
}

fn check_budget(budget: f64) -> Result<()> {
    if !(budget.is_finite() && budget > 0.0) {
        bail!(
            Argument,
            OP,
            "the error budget {budget:?} is not finite and positive"
        );
    }
    Ok(())
}

/// Runs the samples through a model, again and again.
struct Bench<'a, F: Builtin, E> {
    trial: Trial<'a, F>,
    layers: usize,
    samples: usize,
    run: &'a mut dyn FnMut(usize) -> Result<Vec<f32>, E>,
    /// The outputs of the first pass.
    reference: Vec<Vec<f32>>,
}

struct Pass {
    error: f64,
    time: Duration,
    /// That of each layer.
    times: Vec<Duration>,
}

impl<F: Builtin, E: From<Error>> Bench<'_, F, E> {
    fn pass(&mut self, kernel: impl Fn(usize) -> Option<Kernel>) -> Result<Pass, E> {
        let clocks = Vec::from_iter((0..self.layers).map(|_| Arc::<Mutex<Duration>>::default()));
        self.trial
            .set(|i, state| (state.kernel, state.clock) = (kernel(i), Some(clocks[i].clone())));
        let (mut time, mut squares) = (Duration::ZERO, Squares::default());
        for sample in 0..self.samples {
            let start = Instant::now();
            let output = (self.run)(sample)?;
            time += start.elapsed();
            match self.reference.get(sample) {
                Some(reference) => squares.add(sample, &output, reference)?,
                None => self.reference.push(output),
            }
        }
        let read = |clock: &Arc<Mutex<_>>| *clock.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Pass {
            error: squares.error(),
            time,
            times: clocks.iter().map(read).collect(),
        })
    }
}

#[derive(Default)]
struct Squares {
    change: f64,
    reference: f64,
}

impl Squares {
    fn add(&mut self, sample: usize, output: &[f32], reference: &[f32]) -> Result<()> {
        if output.len() != reference.len() {
            let (found, wanted) = (output.len(), reference.len());
            bail!(
                Shape,
                OP,
                "sample {sample} gives {wanted} values in float, but {found} in int8"
            );
        }
        for (&y, &wanted) in output.iter().zip(reference) {
            if wanted.is_nan() {
                bail!(Argument, OP, "sample {sample} gives NaN in float");
            }
            // An infinity that both have, such as a masked logit, counts for nothing.
            if wanted.is_finite() || y != wanted {
                let (y, wanted) = (f64::from(y), f64::from(wanted));
                self.change += (y - wanted) * (y - wanted);
                self.reference += wanted * wanted;
            }
        }
        Ok(())
    }

    /// Never NaN, so that errors can be ranked and held against a budget.
    fn error(&self) -> f64 {
        match (self.change / self.reference).sqrt() {
            _ if self.change == 0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        }
    }
}
