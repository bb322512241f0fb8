//! The stages themselves, on one row of sums.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::fusion::{self, Fusion, GENERAL};
use super::{Epilogue, Merge, Requantizer};
use crate::activation::{finite_hard_swish, gelu};
use crate::arch::{Arch, Native};
use crate::input::RawQParams;
use crate::simd::{
    Byte, Codes, Floats, Ints, LANES, across, four, hot_loop, load, partial, round_to_i32, unroll,
};

/// How a block's activations were quantized.
#[derive(Clone, Copy)]
pub(crate) enum RowQParams<'a> {
    Same(RawQParams),
    ByRow(&'a [RawQParams]),
}

impl RowQParams<'_> {
    #[inline(always)]
    pub(crate) fn get(self, row: usize) -> RawQParams {
        match self {
            Self::Same(qparams) => qparams,
            Self::ByRow(row_qparams) => row_qparams[row],
        }
    }

    /// The scales of `R` rows from `first` on.
    #[inline(always)]
    fn scales<const R: usize>(self, first: usize) -> [f32; R] {
        match self {
            Self::Same(qparams) => [qparams.scale; R],
            Self::ByRow(row_qparams) => {
                let row_qparams = &row_qparams[first..][..R];
                std::array::from_fn(|r| row_qparams[r].scale)
            }
        }
    }
}

/// Some columns of the output, and what takes the zero points out of their sums.
#[derive(Clone)]
pub(crate) struct Columns<'a> {
    pub(crate) range: Range<usize>,
    /// The sum of each column's weights, padded to whole units.
    pub(crate) sums: &'a [i32],
    /// The weights' zero points, padded likewise, and each row's sum of `code - zero`.
    pub(crate) zeros: Option<(&'a [i32], &'a [i32])>,
}

/// [`across`], over `R` rows of `V` units.
macro_rules! tile {
    ($r:ident, $v:ident => $($step:expr),+) => {{$(
        unroll!($r < R => across!($v < V => $step));
    )+}};
}

/// The stages for `V` units of columns, by value, so that no store makes the compiler read them again.
///
/// Every fusion but [`GENERAL`] knows its stages, that rows are evenly spaced runs, and that a
/// residual's are whole units.
pub(crate) struct PostOps<'a, S: Simd, const V: usize, const FUSION: Fusion> {
    simd: S,
    epilogue: &'a Epilogue<'a>,
    row_qparams: RowQParams<'a>,
    columns: &'a Columns<'a>,
    first_row: usize,
    count: usize,
    /// In the output and in the residual, the first element and the bytes between rows.
    places: [(*mut u8, isize); 2],
    scales: [Floats<S>; V],
    bias: [Floats<S>; V],
    merge: Option<Merge>,
    requantizer: Option<Requantizer>,
}

impl<'a, S: Simd, const V: usize, const FUSION: Fusion> PostOps<'a, S, V, FUSION> {
    #[inline(always)]
    pub(super) fn new(
        simd: S,
        epilogue: &'a Epilogue<'a>,
        first_row: usize,
        row_qparams: RowQParams<'a>,
        columns: &'a Columns<'a>,
    ) -> Self {
        let (
            Epilogue {
                stages,
                out,
                residual,
                ..
            },
            first,
        ) = (epilogue, columns.range.start);
        let (mut scales, mut bias) = ([Floats::splat(simd, 0.0); V], [Floats::splat(simd, 0.0); V]);
        if let Some(affine) = stages.affine {
            let all = (
                &affine.scales[first..][..V * LANES],
                &affine.bias[first..][..V * LANES],
            );
            across!(v < V => scales[v] = load(simd, all.0, v), bias[v] = load(simd, all.1, v));
        }
        let merge = stages.residual.map(|(_, merge)| merge);
        // Stated here, these cost nothing in the loops over rows.
        match FUSION {
            fusion::CODES_PLUS_CODES => assert!(matches!(merge, Some(Merge::Codes(_)))),
            fusion::CODES_JOINED => assert!(matches!(merge, Some(Merge::Join(_)))),
            _ => {}
        }
        assert!(!Self::REQUANTIZES || epilogue.requantizer.is_some());
        let other = residual.as_ref().unwrap_or(out);
        Self {
            simd,
            epilogue,
            row_qparams,
            columns,
            first_row,
            count: columns.range.len(),
            places: [
                (out.at(first_row, first), out.row_step().unwrap_or(0)),
                (other.at(first_row, first), other.row_step().unwrap_or(0)),
            ],
            scales,
            bias,
            merge,
            requantizer: epilogue.requantizer,
        }
    }

    const REQUANTIZES: bool = matches!(
        FUSION,
        fusion::CODES
            | fusion::CODES_PLUS_CODES
            | fusion::CODES_JOINED
            | fusion::CODES_THROUGH_HARD_SWISH
    );

    /// Whether the fusion is `fusion`, or else [`GENERAL`] and so may have its stage.
    const fn may_be(fusion: Fusion) -> bool {
        FUSION == fusion || FUSION == GENERAL
    }

    /// Takes the sums of `R` rows, from `first` of the block on, through every stage. Each stage
    /// ends before the next begins, as a row by itself is one long chain of dependent steps.
    ///
    /// # Safety
    /// The output must have those rows and the columns, and no other thread may write them.
    #[inline(always)]
    pub(crate) unsafe fn finish<const R: usize>(&self, first: usize, mut sums: [[Ints<S>; V]; R]) {
        let (simd, stages) = (self.simd, &self.epilogue.stages);
        let mut at = [[std::ptr::null_mut(); 2]; R];
        across!(r < R => at[r] = self.addresses(first + r));
        if const { FUSION == GENERAL }
            && let Some((zeros, row_sums)) = self.columns.zeros
        {
            tile!(r, v => sums[r][v] -= load::<S, Ints<S>>(simd, zeros, v) * row_sums[first + r]);
        }
        // SAFETY: the caller's contract. `Epilogue::write` has checked the residual's shape, and
        // the element types.
        unsafe {
            if const { FUSION == fusion::INTEGERS }
                || const { FUSION == GENERAL } && stages.affine.is_none()
            {
                return unroll!(r < R => unroll!(v < V => self.put_unit(sums[r][v].bitcast(), at[r][0], v)));
            }
            let input_scales: [f32; R] = self.row_qparams.scales(first);
            let mut x = [self.scales; R];
            tile!(r, v =>
                x[r][v] = sums[r][v].to_float(),
                x[r][v] *= self.scales[v],
                x[r][v] *= input_scales[r],
                x[r][v] += self.bias[v]);
            unroll!(r < R => self.add_residual(&mut x[r], at[r][1]));
            if const { FUSION == GENERAL } {
                unroll!(r < R => x[r] = stages.activation.apply(simd, x[r]));
            } else if const { FUSION == fusion::FLOATS_THROUGH_GELU } {
                unroll!(r < R => x[r] = gelu(simd, x[r]));
            } else if const { FUSION == fusion::CODES_THROUGH_HARD_SWISH } {
                unroll!(r < R => x[r] = finite_hard_swish(x[r]));
            }
            if const { Self::REQUANTIZES }
                && let Some(Requantizer {
                    divisor,
                    zero,
                    clamp,
                    ..
                }) = self.requantizer
            {
                hot_loop!("epilogue {} {} {}", FUSION, R, V);
                unroll!(r < R => x[r] = divisor.divide(x[r]));
                tile!(r, v => sums[r][v] = round_to_i32(simd, x[r][v]));
                self.put_codes(sums, zero, clamp, at);
            } else if const { FUSION == GENERAL }
                && let Some(output) = stages.output
            {
                tile!(r, v => sums[r][v] = u8::round(simd, x[r][v] / output.scale()));
                self.put_codes(sums, output.zero_point(), [0, u8::MAX], at);
            } else if const { !Self::REQUANTIZES } {
                unroll!(r < R => unroll!(v < V => self.put_unit(x[r][v].bitcast(), at[r][0], v)));
            }
        }
    }

    /// Asks for the lines of `row`, which need not exist. Rows of 32-bit elements lie too far apart
    /// for the hardware's own prefetcher, and a residual would be waited for.
    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize) {
        let ([to, other], bytes) = (
            self.addresses(row),
            V * LANES * if Self::REQUANTIZES { 1 } else { 4 },
        );
        // The panel before has fetched any line that the two share.
        let ask = |start: *mut u8| across!(line < bytes.div_ceil(64) => Native::prefetch_l1(start.wrapping_add(bytes - 1 - 64 * line)));
        if const { !Self::REQUANTIZES } {
            ask(to);
        }
        if const {
            matches!(
                FUSION,
                fusion::FLOATS_PLUS_FLOATS | fusion::CODES_PLUS_CODES | fusion::CODES_JOINED
            )
        } {
            ask(other);
        }
    }

    /// Where the columns of `row` start, in the output and in the residual.
    #[inline(always)]
    fn addresses(&self, row: usize) -> [*mut u8; 2] {
        if const { FUSION == GENERAL } {
            let (Epilogue { out, residual, .. }, column) =
                (self.epilogue, self.columns.range.start);
            let row = self.first_row + row;
            return [
                out.at(row, column),
                residual.as_ref().unwrap_or(out).at(row, column),
            ];
        }
        let [(to, to_step), (other, other_step)] = self.places;
        [
            to.wrapping_offset(row as isize * to_step),
            other.wrapping_offset(row as isize * other_step),
        ]
    }

    /// The columns in unit `v`.
    #[inline(always)]
    fn lanes(&self, v: usize) -> usize {
        if v + 1 < V {
            LANES
        } else {
            self.count - v * LANES
        }
    }

    /// # Safety
    /// The columns must start at `from` in the residual, if there is one.
    #[inline(always)]
    unsafe fn add_residual(&self, x: &mut [Floats<S>; V], from: *const u8) {
        // SAFETY: the caller's contract.
        unsafe {
            if const { Self::may_be(fusion::FLOATS_PLUS_FLOATS) }
                && (FUSION != GENERAL || matches!(self.merge, Some(Merge::Floats)))
            {
                unroll!(v < V => x[v] += match &self.epilogue.residual {
                    Some(grid) if FUSION == GENERAL => {
                        grid.get::<S, f32>(self.simd, grid.along(from, v * LANES), self.lanes(v)).bitcast()
                    }
                    _ => Floats::load_array(self.simd, from.cast::<[f32; LANES]>().add(v).read()),
                });
            }
            if const { Self::may_be(fusion::CODES_PLUS_CODES) }
                && let Some(Merge::Codes(RawQParams { scale, zero })) = self.merge
            {
                unroll!(v < V => x[v] += (self.residual_codes(from, v) - zero as f32) * scale);
            }
        }
    }

    /// # Safety
    /// The columns must start at `from` in a residual of codes.
    #[inline(always)]
    unsafe fn residual_codes(&self, from: *const u8, v: usize) -> Floats<S> {
        // SAFETY: the caller's contract.
        let codes = unsafe {
            if const { FUSION == GENERAL }
                && let Some(grid) = &self.epilogue.residual
            {
                let codes =
                    grid.get::<S, u8>(self.simd, grid.along(from, v * LANES), self.lanes(v));
                codes.split().0.split().0.to_array()
            } else {
                from.cast::<[u8; LANES]>().add(v).read()
            }
        };
        u8::to_f32(self.simd, codes)
    }

    /// Writes `clamp(steps + zero)`, or its join with the residual.
    ///
    /// # Safety
    /// Each row's columns must start at its first address in an output of codes, and be this
    /// thread's to write. They must start at its second in the residual, if there is one.
    #[inline(always)]
    unsafe fn put_codes<const R: usize>(
        &self,
        mut steps: [[Ints<S>; V]; R],
        mut zero: i32,
        [mut low, mut high]: [u8; 2],
        at: [[*mut u8; 2]; R],
    ) {
        let simd = self.simd;
        // SAFETY: the caller's contract.
        unsafe {
            if const { Self::may_be(fusion::CODES_JOINED) }
                && let Some(Merge::Join(join)) = self.merge
            {
                let mut own = [self.scales; R];
                tile!(r, v =>
                    steps[r][v] += zero,
                    steps[r][v] = steps[r][v].max(i32::from(low)),
                    steps[r][v] = steps[r][v].min(i32::from(high)),
                    own[r][v] = steps[r][v].to_float());
                unroll!(r < R => {
                    let mut residual = own[r];
                    unroll!(v < V => residual[v] = self.residual_codes(at[r][1], v));
                    own[r] = join.add(own[r], residual);
                });
                tile!(r, v => steps[r][v] = round_to_i32(simd, own[r][v]));
                (zero, low, high) = (0, join.low as u8, u8::MAX);
            }
            let mut codes = [Codes::splat(simd, 0); R];
            unroll!(r < R => codes[r] = u8::saturate(simd, four!(|v| steps[r][v.min(V - 1)]), zero));
            across!(r < R => codes[r] = codes[r].max(low), codes[r] = codes[r].min(high));
            if const { FUSION == GENERAL } && !self.epilogue.out.has_runs() {
                unroll!(r < R => self.epilogue.out.put::<S, u8>(codes[r], at[r][0], self.count));
            } else {
                unroll!(r < R => partial::write::<S, V>(codes[r], at[r][0], self.count));
            }
        }
    }

    /// # Safety
    /// The columns must start at `to` in an output of 32-bit elements, and be this thread's to write.
    #[inline(always)]
    unsafe fn put_unit(&self, unit: Codes<S>, to: *mut u8, v: usize) {
        let out = self.epilogue.out;
        // SAFETY: the caller's contract.
        unsafe {
            if const { FUSION == GENERAL } {
                out.put::<S, u32>(unit, out.along(to, v * LANES), self.lanes(v));
            } else {
                partial::write::<S, 4>(unit, to.add(4 * v * LANES), 4 * self.lanes(v));
            }
        }
    }
}
