//! Runs a microkernel down a block of rows, with the epilogue on its registers.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::epilogue::OutputBlock;
use super::epilogue::fusion::{Fusion, GENERAL, by_fusion};
use super::microkernel::{Microkernel, Panel, Prefetch};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, unroll};

/// Multiplies `rows` by `panel`, into the output's rows and columns.
///
/// # Safety
/// As [`Microkernel::multiply`], for a panel as wide as the output's columns, and as
/// [`OutputBlock::finish`] for all these rows.
pub(crate) unsafe fn run<M: Microkernel>(
    kernel: M,
    rows: &[*const u8],
    panel: Panel<M::Metadata>,
    output: &OutputBlock,
) {
    // SAFETY: the caller's contract.
    unsafe {
        match output.units() {
            4 if const { M::NR >= 4 * LANES } => run_units::<M, 4>(kernel, rows, &panel, output),
            2 if const { M::NR >= 2 * LANES } => run_units::<M, 2>(kernel, rows, &panel, output),
            1 => run_units::<M, 1>(kernel, rows, &panel, output),
            units => unreachable!("no panel has {units} units"),
        }
    }
}

/// Covers the rows with the tallest tiles first. The short ones are also the path for products of
/// one or a few rows, which do no work for rows that are not there.
///
/// # Safety
/// As [`run`].
unsafe fn run_units<M: Microkernel, const V: usize>(
    kernel: M,
    rows: &[*const u8],
    panel: &Panel<M::Metadata>,
    output: &OutputBlock,
) {
    let passes = rows.len().div_ceil(M::MR);
    let mut next = Prefetch {
        start: panel.bytes.as_ptr_range().end,
        pace: (4 * V * LANES).div_ceil(passes).min(V * LANES),
    };
    let mut done = 0;
    macro_rules! heights {
        ($($height:literal)+) => {$(
            if const { M::MR >= $height } {
                let mut count = (rows.len() - done) / $height;
                // Two fours keep the multipliers busier than a six and a two.
                if $height == 6 && (rows.len() - done) % 6 == 2 {
                    count = count.saturating_sub(1);
                }
                if count > 0 {
                    let part = &rows[done..][..count * $height];
                    let pass = Pass { kernel, rows: part, first: done, panel, output };
                    // SAFETY: the caller's contract.
                    unsafe { pass.run::<$height, V>(&mut next) };
                    done += part.len();
                }
            }
        )+};
    }
    heights!(6 4 2 1);
    debug_assert_eq!(done, rows.len());
}

/// The rows that tiles of one height cover, from `first` of the output's on.
struct Pass<'a, M: Microkernel> {
    kernel: M,
    rows: &'a [*const u8],
    first: usize,
    panel: &'a Panel<'a, M::Metadata>,
    output: &'a OutputBlock<'a>,
}

impl<M: Microkernel> Pass<'_, M> {
    /// Whether the epilogue's registers can hold the sums. Cascade Lake's are half as wide as those
    /// of its products, and with only four units the epilogue itself would not fit beside them.
    const FITS: bool = M::Target::REGISTER_UNITS > 4
        && M::MR * M::NR < 32 * <<M::Target as Target>::S as Simd>::f32s::LEN;

    /// The tallest tile, which does nearly all the work, is compiled for each fusion. The others
    /// hand their sums over in memory.
    ///
    /// # Safety
    /// As [`run`].
    unsafe fn run<const R: usize, const V: usize>(&self, next: &mut Prefetch) {
        // SAFETY: the caller's contract.
        unsafe {
            if const { R == M::MR && Self::FITS } {
                by_fusion!(self.output.fusion(), FUSION => self.tiles::<R, V, FUSION>(next), self.tiles::<R, V, GENERAL>(next));
            } else {
                self.tiles::<R, V, GENERAL>(next);
            }
        }
    }

    /// # Safety
    /// As [`run`].
    unsafe fn tiles<const R: usize, const V: usize, const FUSION: Fusion>(
        &self,
        next: &mut Prefetch,
    ) {
        let Self {
            kernel,
            rows,
            first,
            panel,
            output,
        } = *self;
        let target = kernel.target();
        *next = target.vectorize(
            #[inline(always)]
            || {
                let (simd, panel, mut next) = (target.simd(), Panel { ..*panel }, *next);
                let start = output.compensation(simd, M::OFFSET);
                // With nothing aligned on the stack, the compiler would put the epilogue's
                // constants across cache lines.
                std::hint::black_box(&mut MaybeUninit::<Ints<<M::Target as Target>::S>>::uninit());
                let stages = if const { FUSION == GENERAL } {
                    None
                } else {
                    Some(output.stages::<_, V, FUSION>(simd))
                };
                for (tile, rows) in rows.as_chunks::<R>().0.iter().enumerate() {
                    let row = first + tile * R;
                    if let Some(stages) = &stages {
                        unroll!(r < R => stages.prefetch(row + R + r));
                    }
                    // SAFETY: the caller's contract.
                    unsafe {
                        let sums = kernel.multiply::<R, V>(
                            *rows,
                            Panel { ..panel },
                            next,
                            start.rows(row),
                        );
                        if const { FUSION == GENERAL } {
                            output.finish(
                                simd,
                                &std::array::from_fn::<_, R, _>(|r| row + r),
                                &sums,
                            );
                        } else if let Some(stages) = &stages {
                            stages.finish(row, sums);
                        }
                    }
                    next.start = next.start.wrapping_add(panel.depth / 4 * next.pace);
                }
                next
            },
        );
    }
}
