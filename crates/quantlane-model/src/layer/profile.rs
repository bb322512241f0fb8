//! What a report sees of one layer in one pass.

use std::time::Duration;

/// A layer's calls, added up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Profile {
    /// Whether each call is to run both in float and on the kernel, and compare the two.
    pub(crate) compare: bool,
    pub(crate) calls: usize,
    pub(crate) time: Duration,
    /// Of the calls that compared: the kernel's time, its outputs, and how far they were off.
    pub(crate) kernel_time: Duration,
    pub(crate) outputs: usize,
    pub(crate) squares: Squares,
}

/// The sums behind a relative error.
#[derive(Clone, Copy, Default)]
pub(crate) struct Squares {
    change: f64,
    reference: f64,
}

impl Squares {
    pub(crate) fn add(&mut self, output: &[f32], reference: &[f32]) {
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
    pub(crate) fn error(&self) -> f64 {
        match (self.change / self.reference).sqrt() {
            _ if self.change == 0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        }
    }
}
