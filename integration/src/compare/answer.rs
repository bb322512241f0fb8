//! Results outside their framework, and whether two agree.

use anyhow::{Result, bail, ensure};

/// A result, row-major. f64 holds every value of the types that are measured.
#[derive(Clone)]
pub struct Answer {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// How far a peer's value may be from ours.
#[derive(Clone, Copy)]
pub enum Tolerance {
    Exact,
    Absolute(f32),
    Relative(f32),
}

impl Answer {
    pub fn new<T: Copy + Into<f64>>(shape: &[usize], values: &[T]) -> Self {
        Self {
            shape: shape.to_vec(),
            values: values.iter().map(|&value| value.into()).collect(),
        }
    }

    /// Fails unless `theirs` is within `tolerance` of this. A NaN agrees with nothing.
    pub fn check(&self, theirs: &Self, tolerance: Tolerance) -> Result<()> {
        ensure!(
            self.shape == theirs.shape && self.values.len() == theirs.values.len(),
            "our shape is {:?} and theirs is {:?}",
            self.shape,
            theirs.shape
        );
        if let Some((at, ours, theirs)) = self.differences(theirs, tolerance).next() {
            bail!("at element {at} we give {ours} and they give {theirs}");
        }
        Ok(())
    }

    /// The share of `theirs` that is not within `tolerance` of this.
    pub fn share_differing(&self, theirs: &Self, tolerance: Tolerance) -> f64 {
        self.differences(theirs, tolerance).count() as f64 / self.values.len() as f64
    }

    /// The length of the difference from `expected`, as a share of the length of `expected`.
    pub fn error(&self, expected: &Self) -> f64 {
        let pairs = self.values.iter().zip(&expected.values);
        let noise: f64 = pairs.map(|(a, b)| (a - b).powi(2)).sum();
        let signal: f64 = expected.values.iter().map(|value| value.powi(2)).sum();
        (noise / signal).sqrt()
    }

    fn differences(
        &self,
        theirs: &Self,
        tolerance: Tolerance,
    ) -> impl Iterator<Item = (usize, f64, f64)> {
        let pairs = self.values.iter().zip(&theirs.values).enumerate();
        pairs.filter_map(move |(at, (&ours, &theirs))| {
            let limit = match tolerance {
                Tolerance::Exact => 0.0,
                Tolerance::Absolute(limit) => f64::from(limit),
                Tolerance::Relative(share) => f64::from(share) * ours.abs(),
            };
            let distance = (ours - theirs).abs();
            (distance.is_nan() || distance > limit).then_some((at, ours, theirs))
        })
    }
}
