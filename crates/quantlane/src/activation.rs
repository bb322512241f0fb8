//! The activations that operations fuse.

use std::f32::consts::FRAC_1_SQRT_2;

use fearless_simd::prelude::*;

use crate::error::{Result, bail};
use crate::simd::math::{exp, inverse_erfc, small_tanh};
use crate::simd::{BLOCK, Floats, Level, across, dispatch, four, load, store};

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
    /// `x * sigmoid(x)`. This and those below are within 8 ulps of `max(|y|, 1/16)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x * hard_sigmoid(x)`.
    HardSwish,
    /// `clamp(x + 3, 0, 6) / 6`, as PyTorch has it.
    HardSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³))) / 2`.
    GeluTanh,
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

    /// Applies it to `values`, which should be few enough to be in the cache.
    #[inline(never)]
    pub(crate) fn apply_to_run(self, level: Level, values: &mut [f32]) {
        if self == Self::None {
            return;
        }
        let (blocks, tail) = values.as_chunks_mut::<BLOCK>();
        let mut last = [0.0; BLOCK];
        last[..tail.len()].copy_from_slice(tail);
        dispatch!(level, simd => {
            for block in blocks.iter_mut().chain((!tail.is_empty()).then_some(&mut last)) {
                let y = self.apply(simd, four!(|i| load(simd, block, i)));
                let _ = four!(|i| store(y[i], block, i));
            }
        });
        tail.copy_from_slice(&last[..tail.len()]);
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
            Self::HardSwish => x = hard_swish(simd, x),
            Self::HardSigmoid => across!(v < V => x[v] = hard_sigmoid(simd, x[v])),
            Self::Silu | Self::Sigmoid | Self::Tanh | Self::GeluTanh => x = self.logistic(simd, x),
        }
        x
    }

    /// Those that are made of one exponential, which they share.
    #[inline(always)]
    fn logistic<S: Simd, const V: usize>(self, simd: S, x: [Floats<S>; V]) -> [Floats<S>; V] {
        let (mut y, one) = (x, Floats::splat(simd, 1.0));
        match self {
            Self::Tanh => across!(v < V => y[v] *= 2.0),
            Self::GeluTanh => across!(v < V => y[v] *= x[v] * x[v] * 0.071_354_814 + 1.595_769_2),
            _ => {}
        }
        across!(v < V => y[v] = -y[v].abs());
        let e = exp(simd, y);
        if self == Self::Tanh {
            across!(v < V => y[v] = ((one - e[v]) / (one + e[v])).copysign(x[v]));
            // Near zero that difference cancels.
            across!(v < V => y[v] = x[v].abs().simd_lt(0.4).select(small_tanh(x[v]), y[v]));
            return y;
        }
        across!(v < V => y[v] = x[v].simd_lt(0.0).select(e[v], one) / (one + e[v]));
        if self != Self::Sigmoid {
            // There the sigmoid is zero, and infinity would make the product NaN.
            across!(v < V => y[v] *= x[v].simd_lt(-100.0).select(-one, x[v]));
        }
        y
    }
}

#[inline(always)]
fn hard_sigmoid<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let y = rectify(simd, x + 3.0) * (1.0 / 6.0);
    y.simd_gt(1.0).select(Floats::splat(simd, 1.0), y)
}

#[inline(always)]
fn hard_swish<S: Simd, const V: usize>(simd: S, mut x: [Floats<S>; V]) -> [Floats<S>; V] {
    // A NaN comes through the other factor, whatever `max` makes of it.
    across!(v < V => x[v] = x[v].max(-3.0) * hard_sigmoid(simd, x[v]));
    x
}

/// [`hard_swish`] for finite values, which need no blends.
#[inline(always)]
pub(crate) fn finite_hard_swish<S: Simd, const V: usize>(mut x: [Floats<S>; V]) -> [Floats<S>; V] {
    across!(v < V => x[v] *= ((x[v] + 3.0).max(0.0) * (1.0 / 6.0)).min(1.0));
    x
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
