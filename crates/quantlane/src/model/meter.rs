//! What a report sees of one layer in one pass.

use std::time::Duration;

/// A layer's calls, added up.
#[derive(Clone, Copy, Default)]
pub(super) struct Meter {
    /// Whether each call is to run both in float and on the kernel, and compare the two.
    pub(super) compare: bool,
    pub(super) calls: usize,
    pub(super) time: Duration,
    /// Of the calls that compared: the kernel's time, its outputs, and how far they were off.
    pub(super) kernel_time: Duration,
    pub(super) outputs: usize,
    pub(super) squares: Squares,
}

/// The sums behind a relative error.
#[derive(Clone, Copy, Default)]
pub(super) struct Squares {
    change: f64,
    reference: f64,
}

impl Squares {
    pub(super) fn add(&mut self, output: &[f32], reference: &[f32]) {
        for (&y, &wanted) in output.iter().zip(reference) {
            // An infinity that both have, such as a masked logit, counts for nothing.
            if wanted.is_finite() || y != wanted {
                let (y, wanted) = (f64::from(y), f64::from(wanted));
                self.change += (y - wanted) * (y - wanted);
                self.reference += wanted * wanted;
            }
        }
    }

    /// Never NaN, so that errors can be ranked and held against a budget.
    pub(super) fn error(&self) -> f64 {
        match (self.change / self.reference).sqrt() {
            _ if self.change == 0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        }
    }
}
