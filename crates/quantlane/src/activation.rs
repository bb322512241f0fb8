//! The activations that operations fuse.

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::error::{Result, bail};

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
    pub(crate) fn apply<S: Simd>(self, simd: S, x: f32x8<S>) -> f32x8<S> {
        let negative = x.simd_lt(0.0);
        let rectified = negative.select(f32x8::splat(simd, 0.0), x);
        match self {
            Self::None => x,
            Self::Relu | Self::LeakyRelu(0.0) => rectified,
            Self::Relu6 => x.simd_gt(6.0).select(f32x8::splat(simd, 6.0), rectified),
            Self::LeakyRelu(slope) => negative.select(x * slope, x),
            Self::Gelu => {
                // Past 12 the tail is nothing beside `rectified`, and infinity would make it NaN.
                let magnitude = x.abs().min(12.0);
                rectified
                    - magnitude * 0.5 / inverse_erfc(magnitude * std::f32::consts::FRAC_1_SQRT_2)
            }
        }
    }
}

/// `1 / erfc(x)` for `x >= 0`, by Abramowitz and Stegun's formula 7.1.28. It needs no exponential,
/// so plain arithmetic gives every CPU the same bits.
#[inline(always)]
fn inverse_erfc<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let mut sum = x * 4.30638e-5;
    for coefficient in [
        2.765672e-4,
        1.520143e-4,
        9.270527e-3,
        4.228201e-2,
        7.052308e-2,
    ] {
        sum = (sum + coefficient) * x;
    }
    let mut power = sum + 1.0;
    for _ in 0..4 {
        power *= power;
    }
    power
}
