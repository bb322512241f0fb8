//! Runs AMX down a block of rows, a band of 32 at a time and 32 columns at a time.
//!
//! The epilogue takes about as long as the products. So the vector units finish each band's sums,
//! a few rows at a time, while the matrix unit multiplies the next band.

use std::mem::MaybeUninit;

use fearless_simd::Avx512;

use super::registers::{Extent, HEIGHT, Registers, WIDTH};
use super::rows::Group;
use crate::arch::x86::avx512_vnni::IceLake;
use crate::arch::{Arch, Native};
use crate::gemm::epilogue::loaded::Loaded;
use crate::gemm::epilogue::outlet::{Outlet, Start};
use crate::gemm::epilogue::route::{GENERAL, Route, by_route};
use crate::gemm::microkernel::Panel;
use crate::simd::target::Target;
use crate::simd::{Ints, across, unroll};

/// The rows that are multiplied at once.
pub(super) const BAND: usize = 2 * HEIGHT;

/// A block of rows by one panel.
pub(super) struct Sweep<'a> {
    pub(super) target: IceLake,
    pub(super) registers: &'a Registers,
    pub(super) codes: &'a [Group],
    pub(super) rows: usize,
    pub(super) panel: Panel<'a, ()>,
    /// Whether no panel follows, and so there is none to prefetch.
    pub(super) last: bool,
    pub(super) outlet: &'a Outlet<'a>,
}

impl Sweep<'_> {
    /// Whole panels, which do nearly all the work, are compiled for each route.
    ///
    /// # Safety
    /// The codes must hold the rows at the panel's depth, a multiple of [`WIDTH`] and not 0. The
    /// outlet must be as wide as the panel, and as [`Outlet::finish`] needs for all the rows.
    pub(super) unsafe fn run(&self) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.outlet.units() {
                4 => {
                    by_route!(self.outlet.route(), ROUTE => self.bands::<4, 2, ROUTE>(), self.bands::<4, 4, GENERAL>())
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
    unsafe fn bands<const V: usize, const R: usize, const ROUTE: Route>(&self) {
        self.target.vectorize(
            #[inline(always)]
            || {
                let (registers, rows, weights) = (self.registers, self.rows, self.panel.bytes);
                let (codes, steps) = (self.codes, self.panel.depth / WIDTH);
                let (halves, stride) = (V.div_ceil(2), V * WIDTH);
                let mut room = MaybeUninit::uninit();
                let mut queue = Queue::<V, ROUTE>::new(self.target.simd(), self.outlet, &mut room);
                // The next panel, and the band before, are each spread evenly over the turns.
                let turns = halves * steps;
                let mut ahead = weights.as_ptr_range().end;
                let wanted = if self.last { 0 } else { weights.len() / WIDTH };
                let lines = wanted.div_ceil(turns * rows.div_ceil(BAND));
                // SAFETY: the caller's contract. The lower half is read only where it has rows, and
                // the right half only if the panel has it. A band has earned the finishing of
                // `BAND` rows by its last turn, so the one before has left the queue by then.
                unsafe {
                    for first in (0..rows).step_by(BAND) {
                        let (tall, wide) = (rows - first > HEIGHT, V > 1);
                        let (extent, mut earned) = (Extent { tall, wide }, 0);
                        let upper = codes[first / HEIGHT];
                        let lower = codes[first / HEIGHT + usize::from(tall)];
                        for half in 0..halves {
                            let column = half * 2 * WIDTH;
                            registers.clear();
                            for step in 0..steps {
                                let weights = weights.as_ptr().add(step * HEIGHT * stride + column);
                                registers.multiply(
                                    extent,
                                    [upper.at(step), lower.at(step)],
                                    weights,
                                    stride,
                                );
                                for _ in 0..lines {
                                    Native::prefetch_l2(ahead);
                                    ahead = ahead.wrapping_add(WIDTH);
                                }
                                earned += BAND / R;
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
struct Queue<'a, const V: usize, const ROUTE: Route> {
    simd: Avx512,
    outlet: &'a Outlet<'a>,
    start: Start<'a, Avx512, V>,
    /// Every route's but [`GENERAL`]'s, whose code the outlet has.
    stages: Option<Loaded<'a, Avx512, V, ROUTE>>,
    ring: *mut Row<V>,
    /// The rows that have left.
    finished: usize,
}

impl<'a, const V: usize, const ROUTE: Route> Queue<'a, V, ROUTE> {
    #[inline(always)]
    fn new(
        simd: Avx512,
        outlet: &'a Outlet<'a>,
        room: &'a mut MaybeUninit<[Row<V>; 2 * BAND]>,
    ) -> Self {
        Self {
            simd,
            outlet,
            start: outlet.start(simd, 0),
            stages: if const { ROUTE == GENERAL } {
                None
            } else {
                Some(outlet.stages(simd))
            },
            ring: room.as_mut_ptr().cast(),
            finished: 0,
        }
    }

    /// Where a row of the block waits.
    #[inline(always)]
    fn row(&self, row: usize) -> *mut Row<V> {
        self.ring.wrapping_add(row % (2 * BAND))
    }

    /// Takes the next `R` rows through the epilogue.
    ///
    /// # Safety
    /// They must be stored, lie in one band, and be as [`Outlet::finish`] needs.
    #[inline(always)]
    unsafe fn finish<const R: usize>(&mut self) {
        let (first, from) = (self.finished, self.row(self.finished));
        let mut sums = self.start.rows::<R>(first);
        // SAFETY: the caller's contract.
        unsafe {
            unroll!(r < R => across!(v < V => sums[r][v] += (*from.add(r))[v]));
            if const { ROUTE == GENERAL || R == 1 } {
                let rows: [_; R] = std::array::from_fn(|r| first + r);
                self.outlet.finish(self.simd, &rows, &sums);
            } else if let Some(stages) = &self.stages {
                unroll!(r < R => stages.prefetch(first + HEIGHT / 2 + r));
                stages.finish(first, sums);
            }
        }
        self.finished += R;
    }
}
