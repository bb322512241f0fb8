//! The activations that operations fuse.

use std::f32::consts::FRAC_1_SQRT_2;

use fearless_simd::prelude::*;

use crate::error::{Result, bail};
use crate::simd::math::inverse_erfc;
use crate::simd::{Floats, across};

/// An activation that an operation applies to its result before storing it.
///
/// Layers take any of them. [`quantized_add`](crate::quantized_add) takes `None` and `Relu`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Leaves the result as it is.
    #[default]
    None,
    /// `x < 0 ? 0 : x`.
    Relu,
    /// ReLU, capped at 6.
    Relu6,
    /// `x < 0 ? x * slope : x`, for a finite slope.
    LeakyRelu(f32),
    /// `x * (1 + erf(x / sqrt(2))) / 2`, to within `2e-6 * max(1, |x|)`.
    Gelu,
}

impl Activation {
    pub(crate) fn check(self, op: &'static str) -> Result<()> {
        match self {
            Self::LeakyRelu(slope) if !slope.is_finite() => {
                bail!(Argument, op, "slope {slope:?} is not finite")
            }
            _ => Ok(()),
        }
    }

    /// NaN stays NaN.
    #[inline(always)]
    pub(crate) fn apply<S: Simd, const V: usize>(
        self,
        simd: S,
        mut x: [Floats<S>; V],
    ) -> [Floats<S>; V] {
        match self {
            Self::None => {}
            Self::Relu | Self::LeakyRelu(0.0) => across!(v < V => x[v] = rectify(simd, x[v])),
            Self::Relu6 => across!(v < V =>
                x[v] = rectify(simd, x[v]),
                x[v] = x[v].simd_gt(6.0).select(Floats::splat(simd, 6.0), x[v])),
            Self::LeakyRelu(slope) => {
                across!(v < V => x[v] = x[v].simd_lt(0.0).select(x[v] * slope, x[v]))
            }
            Self::Gelu => x = gelu(simd, x),
        }
        x
    }
}

#[inline(always)]
fn rectify<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    x.simd_lt(0.0).select(Floats::splat(simd, 0.0), x)
}

#[inline(always)]
pub(crate) fn gelu<S: Simd, const V: usize>(simd: S, mut x: [Floats<S>; V]) -> [Floats<S>; V] {
    let (mut tail, mut scaled) = (x, x);
    // Past 12 the tail is nothing beside the ReLU, and infinity would make it NaN.
    across!(v < V => tail[v] = x[v].abs().min(12.0), scaled[v] = tail[v] * FRAC_1_SQRT_2);
    let divisors = inverse_erfc(scaled);
    across!(v < V => tail[v] = tail[v] * 0.5 / divisors[v], x[v] = rectify(simd, x[v]) - tail[v]);
    x
}
