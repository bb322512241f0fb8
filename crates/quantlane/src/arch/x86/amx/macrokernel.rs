//! Runs AMX down a block of rows, a band of 32 at a time and 32 columns at a time.
//!
//! The epilogue takes about as long as the products. So the vector units finish each band's sums,
//! a few rows at a time, while the matrix unit multiplies the next band.

use std::mem::MaybeUninit;

use fearless_simd::Avx512;

use super::registers::Registers;
use super::rows::Group;
use super::{Extent, TMM_BYTES, TMM_ROWS};
use crate::arch::x86::avx512_vnni::IceLake;
use crate::arch::{Arch, Native};
use crate::gemm::epilogue::fusion::{Fusion, GENERAL, by_fusion};
use crate::gemm::epilogue::output::{Compensation, OutputBlock};
use crate::gemm::epilogue::post_ops::PostOps;
use crate::gemm::microkernel::Panel;
use crate::simd::target::Target;
use crate::simd::{Ints, across, unroll};

/// The rows that are multiplied at once.
pub(super) const MR: usize = 2 * TMM_ROWS;

/// A block of rows by one panel.
pub(super) struct Macrokernel<'a> {
    pub(super) target: IceLake,
    pub(super) registers: &'a Registers,
    pub(super) codes: &'a [Group],
    pub(super) rows: usize,
    pub(super) panel: Panel<'a, ()>,
    /// Whether no panel follows, and so there is none to prefetch.
    pub(super) last: bool,
    pub(super) output: &'a OutputBlock<'a>,
}

impl Macrokernel<'_> {
    /// Whole panels, which do nearly all the work, are compiled for each fusion.
    ///
    /// # Safety
    /// The codes must hold the rows at the panel's depth, a multiple of [`TMM_BYTES`] and not 0. The
    /// output must be as wide as the panel, and as [`OutputBlock::finish`] needs for all the rows.
    pub(super) unsafe fn run(&self) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.output.units() {
                4 => {
                    by_fusion!(self.output.fusion(), FUSION => self.bands::<4, 2, FUSION>(), self.bands::<4, 4, GENERAL>())
                }
                2 => self.bands::<2, 8, GENERAL>(),
                1 => self.bands::<1, 8, GENERAL>(),
                units => unreachable!("no panel has {units} units"),
            }
        }
    }

    /// For a panel of `V` units, finishing `R` rows at a time.
    ///
    /// # Safety
    /// As [`run`](Self::run).
    unsafe fn bands<const V: usize, const R: usize, const FUSION: Fusion>(&self) {
        self.target.vectorize(
            #[inline(always)]
            || {
                let (registers, rows, weights) = (self.registers, self.rows, self.panel.bytes);
                let (codes, steps) = (self.codes, self.panel.depth / TMM_BYTES);
                let (halves, stride) = (V.div_ceil(2), V * TMM_BYTES);
                let mut room = MaybeUninit::uninit();
                let mut queue = Queue::<V, FUSION>::new(self.target.simd(), self.output, &mut room);
                // The next panel, and the band before, are each spread evenly over the turns.
                let turns = halves * steps;
                let mut next = weights.as_ptr_range().end;
                let wanted = if self.last {
                    0
                } else {
                    weights.len() / TMM_BYTES
                };
                let lines = wanted.div_ceil(turns * rows.div_ceil(MR));
                // SAFETY: the caller's contract. The lower half is read only where it has rows, and
                // the right half only if the panel has it. A band has earned the finishing of
                // `MR` rows by its last turn, so the one before has left the queue by then.
                unsafe {
                    for first in (0..rows).step_by(MR) {
                        let (tall, wide) = (rows - first > TMM_ROWS, V > 1);
                        let (extent, mut earned) = (Extent { tall, wide }, 0);
                        let upper = codes[first / TMM_ROWS];
                        let lower = codes[first / TMM_ROWS + usize::from(tall)];
                        for half in 0..halves {
                            let column = half * 2 * TMM_BYTES;
                            registers.clear();
                            for step in 0..steps {
                                let weights =
                                    weights.as_ptr().add(step * TMM_ROWS * stride + column);
                                registers.multiply(
                                    extent,
                                    [upper.at(step), lower.at(step)],
                                    weights,
                                    stride,
                                );
                                for _ in 0..lines {
                                    Native::prefetch_l2(next);
                                    next = next.wrapping_add(TMM_BYTES);
                                }
                                earned += MR / R;
                                while earned >= turns && queue.finished < first {
                                    queue.finish::<R>();
                                    earned -= turns;
                                }
                            }
                            registers.store(
                                extent,
                                queue.row(first).cast::<u8>().add(column),
                                stride,
                            );
                        }
                    }
                    while queue.finished + R <= rows {
                        queue.finish::<R>();
                    }
                    while queue.finished < rows {
                        queue.finish::<1>();
                    }
                }
            },
        );
    }
}

type Row<const V: usize> = [Ints<Avx512>; V];

/// Sums that wait for the epilogue, in a ring of two bands.
struct Queue<'a, const V: usize, const FUSION: Fusion> {
    simd: Avx512,
    output: &'a OutputBlock<'a>,
    start: Compensation<'a, Avx512, V>,
    /// Every fusion's but [`GENERAL`]'s, whose code the output has.
    stages: Option<PostOps<'a, Avx512, V, FUSION>>,
    ring: *mut Row<V>,
    /// The rows that have left.
    finished: usize,
}

impl<'a, const V: usize, const FUSION: Fusion> Queue<'a, V, FUSION> {
    #[inline(always)]
    fn new(
        simd: Avx512,
        output: &'a OutputBlock<'a>,
        room: &'a mut MaybeUninit<[Row<V>; 2 * MR]>,
    ) -> Self {
        Self {
            simd,
            output,
            start: output.compensation(simd, 0),
            stages: if const { FUSION == GENERAL } {
                None
            } else {
                Some(output.stages(simd))
            },
            ring: room.as_mut_ptr().cast(),
            finished: 0,
        }
    }

    /// Where a row of the block waits.
    #[inline(always)]
    fn row(&self, row: usize) -> *mut Row<V> {
        self.ring.wrapping_add(row % (2 * MR))
    }

    /// Takes the next `R` rows through the epilogue.
    ///
    /// # Safety
    /// They must be stored, lie in one band, and be as [`OutputBlock::finish`] needs.
    #[inline(always)]
    unsafe fn finish<const R: usize>(&mut self) {
        let (first, from) = (self.finished, self.row(self.finished));
        let mut sums = self.start.rows::<R>(first);
        // SAFETY: the caller's contract.
        unsafe {
            unroll!(r < R => across!(v < V => sums[r][v] += (*from.add(r))[v]));
            if const { FUSION == GENERAL || R == 1 } {
                let rows: [_; R] = std::array::from_fn(|r| first + r);
                self.output.finish(self.simd, &rows, &sums);
            } else if let Some(stages) = &self.stages {
                unroll!(r < R => stages.prefetch(first + TMM_ROWS / 2 + r));
                stages.finish(first, sums);
            }
        }
        self.finished += R;
    }
}
