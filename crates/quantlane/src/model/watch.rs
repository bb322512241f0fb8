//! What calibration sees of one layer.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::spec::OP;
use crate::calibrate::Calibrator;
use crate::context::Context;
use crate::error::Result;
use crate::to_vec::to_vec;
use crate::view::View;

/// None of it depends on the order of the samples.
#[derive(Clone)]
pub(super) struct Seen {
    /// The largest finite magnitude of each input of a linear layer. Empty until it has run.
    pub(super) magnitudes: Vec<f32>,
    /// A block's input, where that came as floats from outside the blocks.
    pub(super) input: Calibrator,
    /// A block's output, where another block took it.
    pub(super) output: Calibrator,
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            magnitudes: Vec::new(),
            input: Calibrator::min_max(),
            output: Calibrator::min_max(),
        }
    }
}

/// A layer's [`Seen`], while samples run on any thread.
pub(super) struct Watch(pub(super) Mutex<Seen>);

impl Watch {
    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in a linear layer's input, whose rows are `depth` long.
    pub(super) fn observe_rows(&self, cx: &Context, x: &View<f32>, depth: usize) -> Result<()> {
        let values = to_vec(cx, OP, x)?;
        let magnitudes = &mut self.seen().magnitudes;
        magnitudes.resize(depth, 0.0);
        for row in values.chunks(depth) {
            for (largest, x) in magnitudes.iter_mut().zip(row) {
                *largest = largest.max(if x.is_finite() { x.abs() } else { 0.0 });
            }
        }
        Ok(())
    }

    /// Takes in the output `y` as a term of `relu(y + other)`. Once it is low enough to cancel
    /// `other` the result is zero, so no codes are spent on telling how much lower it is.
    pub(super) fn observe_term(&self, y: &[f32], other: &[f32]) -> Result<()> {
        let clipped = |(&y, other): (&f32, &f32)| {
            let floor = -other.max(0.0);
            if y < floor { floor } else { y }
        };
        for (y, other) in y.chunks(4096).zip(other.chunks(4096)) {
            let part = Vec::from_iter(y.iter().zip(other).map(clipped));
            self.seen().output.observe(&View::from(&part[..]))?;
        }
        Ok(())
    }
}
