//! The arithmetic of [`quantized_add`](crate::quantized_add), which layers also fuse.

use fearless_simd::prelude::*;

use crate::activation::Activation;
use crate::arch::{Arch, Native};
use crate::element::DType;
use crate::error::{Result, bail};
use crate::quantized::QParams;
use crate::simd::{Floats, across};

/// Past this ratio of an input's scale to the output's, the offset starts to lose whole codes.
const MAX_RATIO: f32 = 1024.0;

/// The constants that add two operands' codes into a third's.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    ratios: [f32; 2],
    offset: f32,
    /// The least code of the result.
    pub(crate) low: i32,
}

impl Join {
    /// For `activation(a + sign * b)` on codes of `dtype`.
    pub(crate) fn new(
        op: &'static str,
        dtype: DType,
        [(a_name, a), (b_name, b)]: [(&str, QParams); 2],
        sign: f32,
        output: QParams,
        activation: Activation,
    ) -> Result<Self> {
        // An output that was calibrated on zeros alone can hold nothing else.
        let only_zeros = output.scale() == f32::MIN_POSITIVE
            && a.scale().max(b.scale()) / output.scale() > MAX_RATIO;
        let ratio = |operand: &str, input: QParams| {
            input.code_type().check(op, operand, dtype)?;
            if only_zeros {
                return Ok(0.0);
            }
            let ratio = input.scale() / output.scale();
            if ratio > MAX_RATIO {
                let (from, to) = (input.scale(), output.scale());
                bail!(
                    Quantization,
                    op,
                    "{operand}'s scale {from:?} is more than {MAX_RATIO} times the output's {to:?}"
                );
            }
            Ok(ratio)
        };
        let (ra, rb) = (ratio(a_name, a)?, sign * ratio(b_name, b)?);
        output.code_type().check(op, "the output", dtype)?;
        let zero = |params: QParams| params.zero_point() as f32;
        Ok(Self {
            ratios: [ra, rb],
            offset: zero(output) - (ra * zero(a) + rb * zero(b)),
            low: match activation {
                Activation::None => *output.code_type().range().start(),
                Activation::Relu => output.zero_point(),
                other => bail!(
                    Argument,
                    op,
                    "activation {other:?} is neither None nor Relu"
                ),
            },
        })
    }

    /// The two ratios, and the offset.
    #[inline(always)]
    pub(crate) fn terms(self) -> [f32; 3] {
        [self.ratios[0], self.ratios[1], self.offset]
    }

    /// The sums of some codes, to be rounded and clamped. [`MAX_RATIO`] keeps them far inside i32.
    #[inline(always)]
    pub(crate) fn add<S: Simd, const V: usize>(
        self,
        a: [Floats<S>; V],
        mut b: [Floats<S>; V],
    ) -> [Floats<S>; V] {
        if const { S::f32s::LEN < Native::FMA_LANES }
            && let Some(sums) = self.add_unfused(a, b)
        {
            return sums;
        }
        across!(v < V =>
            b[v] = b[v].mul_add_precise(self.ratios[1], self.offset),
            b[v] = a[v].mul_add_precise(self.ratios[0], b[v]));
        b
    }

    /// The rounded sums, unless one is so near a tie that fused multiply-adds might round it the other way. In
    /// software those take several times as long.
    #[inline(always)]
    fn add_unfused<S: Simd, const V: usize>(
        self,
        a: [Floats<S>; V],
        mut b: [Floats<S>; V],
    ) -> Option<[Floats<S>; V]> {
        /// Adding and subtracting it rounds to an integer.
        const SHIFT: f32 = (3 << 22) as f32;
        let ([ra, rb, offset], mut farthest) = (self.terms(), Floats::splat(a[0].simd, 0.0));
        // The two ways round six times between them, each by at most half an epsilon of the largest value.
        let doubt = 4.0 * f32::EPSILON * (255.0 * (ra.abs() + rb.abs()) + offset.abs() + 1.0);
        for v in 0..V {
            let sum = a[v] * ra + (b[v] * rb + offset);
            b[v] = sum + SHIFT - SHIFT;
            farthest = farthest.max((sum - b[v]).abs());
        }
        farthest.simd_lt(0.5 - doubt).all_true().then_some(b)
    }
}
