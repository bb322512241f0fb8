//! Results outside their framework, and whether two agree.

use anyhow::{Result, bail, ensure};

/// A result, row-major. f32 holds every value of the types that are measured.
pub struct Answer {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// How far a peer's value may be from ours.
#[derive(Clone, Copy)]
pub enum Tolerance {
    Exact,
    Absolute(f32),
    Relative(f32),
}

impl Answer {
    pub fn new<T: Copy + Into<f32>>(shape: &[usize], values: &[T]) -> Self {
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
        for (at, (ours, theirs)) in self.values.iter().zip(&theirs.values).enumerate() {
            let limit = match tolerance {
                Tolerance::Exact => 0.0,
                Tolerance::Absolute(limit) => limit,
                Tolerance::Relative(share) => share * ours.abs(),
            };
            let distance = (ours - theirs).abs();
            if distance.is_nan() || distance > limit {
                bail!("at element {at} we give {ours} and they give {theirs}");
            }
        }
        Ok(())
    }
}
