//! The stages themselves, on one row of sums.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::route::{self, GENERAL, Route};
use super::{Epilogue, Merge, Requantizer};
use crate::activation::gelu;
use crate::input::Coding;
use crate::simd::{Byte, Codes, Floats, Ints, LANES, across, four, load, partial, unroll};

/// How a block's activations were quantized.
#[derive(Clone, Copy)]
pub(crate) enum Codings<'a> {
    Same(Coding),
    ByRow(&'a [Coding]),
}

impl Codings<'_> {
    #[inline(always)]
    pub(crate) fn get(self, row: usize) -> Coding {
        match self {
            Self::Same(coding) => coding,
            Self::ByRow(codings) => codings[row],
        }
    }
}

/// Some columns of the output, and what takes the zero points out of their sums.
pub(crate) struct Columns<'a> {
    pub(crate) range: Range<usize>,
    /// The sum of each column's weights, padded to whole units.
    pub(crate) sums: &'a [i32],
    /// The weights' zero points, padded likewise, and each row's sum of `code - zero`.
    pub(crate) zeros: Option<(&'a [i32], &'a [i32])>,
}

/// The stages for `V` units of columns, by value, so that no store makes the compiler read them again.
///
/// Every route but [`GENERAL`] knows its stages, that rows are evenly spaced runs, and that a
/// residual's are whole units.
pub(crate) struct Loaded<'a, S: Simd, const V: usize, const ROUTE: Route> {
    simd: S,
    epilogue: &'a Epilogue<'a>,
    codings: Codings<'a>,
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

impl<'a, S: Simd, const V: usize, const ROUTE: Route> Loaded<'a, S, V, ROUTE> {
    #[inline(always)]
    pub(super) fn new(
        simd: S,
        epilogue: &'a Epilogue<'a>,
        first_row: usize,
        codings: Codings<'a>,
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
        match ROUTE {
            route::CODES_PLUS_CODES => assert!(matches!(merge, Some(Merge::Codes(_)))),
            route::CODES_JOINED => assert!(matches!(merge, Some(Merge::Join(_)))),
            _ => {}
        }
        assert!(!Self::TAME_CODES || epilogue.requantizer.is_some());
        let other = residual.as_ref().unwrap_or(out);
        Self {
            simd,
            epilogue,
            codings,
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

    const TAME_CODES: bool = matches!(
        ROUTE,
        route::CODES | route::CODES_PLUS_CODES | route::CODES_JOINED
    );

    /// Whether the route is `route`, or else [`GENERAL`] and so may have its stage.
    const fn may_be(route: Route) -> bool {
        ROUTE == route || ROUTE == GENERAL
    }

    /// Takes the sums of `row` of the block through every stage.
    ///
    /// # Safety
    /// The output must have that row and the columns, and no other thread may write them.
    #[inline(always)]
    pub(crate) unsafe fn finish(&self, row: usize, mut sums: [Ints<S>; V]) {
        let (simd, stages) = (self.simd, &self.epilogue.stages);
        let [to, other] = self.addresses(row);
        if const { ROUTE == GENERAL }
            && let Some((zeros, row_sums)) = self.columns.zeros
        {
            across!(v < V => sums[v] -= load::<S, Ints<S>>(simd, zeros, v) * row_sums[row]);
        }
        // SAFETY: the caller's contract. `Epilogue::write` has checked the residual's shape, and
        // the element types.
        unsafe {
            if const { ROUTE == route::INTEGERS }
                || const { ROUTE == GENERAL } && stages.affine.is_none()
            {
                return unroll!(v < V => self.put_unit(sums[v].bitcast(), to, v));
            }
            let (mut x, input_scale) = (self.scales, self.codings.get(row).scale);
            across!(v < V =>
                x[v] = sums[v].to_float(),
                x[v] *= self.scales[v],
                x[v] *= input_scale,
                x[v] += self.bias[v]);
            self.add_residual(&mut x, other);
            if const { ROUTE == GENERAL } {
                x = stages.activation.apply(simd, x);
            } else if const { ROUTE == route::FLOATS_THROUGH_GELU } {
                x = gelu(simd, x);
            }
            if const { Self::TAME_CODES }
                && let Some(Requantizer {
                    divisor,
                    zero,
                    clamp,
                    ..
                }) = self.requantizer
            {
                self.put_codes(divisor.round(simd, x), zero, clamp, [to, other]);
            } else if const { ROUTE == GENERAL }
                && let Some(output) = stages.output
            {
                across!(v < V => sums[v] = u8::round(simd, x[v] / output.scale()));
                self.put_codes(sums, output.zero_point(), [0, u8::MAX], [to, other]);
            } else if const { !Self::TAME_CODES } {
                unroll!(v < V => self.put_unit(x[v].bitcast(), to, v));
            }
        }
    }

    /// Where the columns of `row` start, in the output and in the residual.
    #[inline(always)]
    fn addresses(&self, row: usize) -> [*mut u8; 2] {
        if const { ROUTE == GENERAL } {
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
            if const { Self::may_be(route::FLOATS_PLUS_FLOATS) }
                && (ROUTE != GENERAL || matches!(self.merge, Some(Merge::Floats)))
            {
                unroll!(v < V => x[v] += match &self.epilogue.residual {
                    Some(grid) if ROUTE == GENERAL => {
                        grid.get::<S, f32>(self.simd, grid.along(from, v * LANES), self.lanes(v)).bitcast()
                    }
                    _ => Floats::load_array(self.simd, from.cast::<[f32; LANES]>().add(v).read()),
                });
            }
            if const { Self::may_be(route::CODES_PLUS_CODES) }
                && let Some(Merge::Codes(Coding { scale, zero })) = self.merge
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
            if const { ROUTE == GENERAL }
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
    /// The columns must start at `to` in an output of codes, and be this thread's to write. They
    /// must start at `other` in the residual, if there is one.
    #[inline(always)]
    unsafe fn put_codes(
        &self,
        mut steps: [Ints<S>; V],
        mut zero: i32,
        [mut low, mut high]: [u8; 2],
        [to, other]: [*mut u8; 2],
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            if const { Self::may_be(route::CODES_JOINED) }
                && let Some(Merge::Join(join)) = self.merge
            {
                across!(v < V => steps[v] = (steps[v] + zero).max(i32::from(low)).min(i32::from(high)));
                unroll!(v < V => steps[v] = join.add(self.simd, steps[v].to_float(), self.residual_codes(other, v)));
                (zero, low, high) = (0, join.low as u8, u8::MAX);
            }
            let codes = u8::saturate(self.simd, four!(|v| steps[v.min(V - 1)]), zero)
                .max(low)
                .min(high);
            if const { ROUTE == GENERAL } && !self.epilogue.out.has_runs() {
                self.epilogue.out.put::<S, u8>(codes, to, self.count);
            } else {
                partial::write::<S, V>(codes, to, self.count);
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
            if const { ROUTE == GENERAL } {
                out.put::<S, u32>(unit, out.along(to, v * LANES), self.lanes(v));
            } else {
                partial::write::<S, 4>(unit, to.add(4 * v * LANES), 4 * self.lanes(v));
            }
        }
    }
}
