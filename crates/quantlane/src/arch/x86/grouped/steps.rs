//! The inner loop of the grouped tile, at either width.

use std::panic::{RefUnwindSafe, UnwindSafe};

use super::chunks::{Chunks, Shuffled};
use super::grouping::Grouping;
use crate::gemm::microkernel::{Panel, Prefetch};
use crate::simd::target::{Dot, Target};
use crate::simd::{LANES, unroll};

/// The bytes of four rows of a panel.
pub(crate) const QUAD: usize = 4 * LANES;

/// A target's products. They are in assembly: from intrinsics, the compiler regroups the additions
/// and runs out of registers.
pub(crate) trait Steps: Dot<2> {
    const NAME: &str;
    const MR: usize;
    /// As much of two quads' weights as there are registers for. Any bytes are one.
    type Held: Copy;

    /// Adds four activations times four weights to each of 16 sums. They are quad `Q` of chunk `ROW`
    /// from `quads` on: as constants, those cost no instruction for the address.
    ///
    /// # Safety
    /// The CPU must have the target, and that quad must be readable.
    unsafe fn one_quad<const ROW: usize, const Q: usize>(
        sums: &mut Self::Unit,
        quads: *const i32,
        weights: Self::Unit,
    );

    /// The same for quads `Q` and `Q + 1`, with their products added in i16 first.
    ///
    /// # Safety
    /// As `one_quad`, for both quads. `weights` must hold a chunk's, of which `held` is the start of
    /// these two quads.
    unsafe fn two_quads<const ROW: usize, const Q: usize>(
        sums: &mut Self::Unit,
        quads: *const i32,
        held: Self::Held,
        weights: *const u8,
    );
}

/// A loop over a grouped panel.
pub(crate) trait Loop: Copy + Send + Sync + UnwindSafe + RefUnwindSafe + 'static {
    type Target: Steps;
    const NAME: &str;
    const MR: usize;
    /// Whether it takes panels whose [`Grouping::fours`] is 1.
    const HALF_FOURS: bool;

    fn target(self) -> Self::Target;

    /// Adds each row times the panel to `sums`. They are exact if `FOURS` is the grouping's.
    ///
    /// # Safety
    /// The CPU must have the target, and each row must be as long as the panel is deep.
    unsafe fn multiply<const FOURS: usize, const R: usize, const V: usize>(
        rows: [*const u8; R],
        panel: Panel<Grouping>,
        next: Prefetch,
        sums: [[<Self::Target as Target>::Unit; V]; R],
    ) -> [[<Self::Target as Target>::Unit; V]; R];
}

impl<T: Steps> Loop for T {
    type Target = T;
    const NAME: &str = <T as Steps>::NAME;
    const MR: usize = <T as Steps>::MR;
    const HALF_FOURS: bool = true;

    #[inline(always)]
    fn target(self) -> T {
        self
    }

    #[inline(always)]
    unsafe fn multiply<const FOURS: usize, const R: usize, const V: usize>(
        rows: [*const u8; R],
        panel: Panel<Grouping>,
        next: Prefetch,
        mut sums: [[T::Unit; V]; R],
    ) -> [[T::Unit; V]; R] {
        let mut shuffled = Shuffled::uninit();
        // SAFETY: the caller's contract, and the chunks are taken in order.
        unsafe {
            let mut chunks = Chunks::<FOURS, R>::new(rows, &panel, &mut shuffled);
            for chunk in 0..chunks.count {
                let (quads, weights) = chunks.take(chunk, next);
                macro_rules! steps {
                ($($quad:literal)+) => {$(
                    if const { FOURS > $quad / 2 % 2 } {
                        two_quads_of_each_row::<T, R, V, $quad>(&mut sums, quads, weights);
                    } else {
                        quad_of_each_row::<T, R, V, $quad>(&mut sums, quads, weights);
                        quad_of_each_row::<T, R, V, { $quad + 1 }>(&mut sums, quads, weights);
                    }
                )+};
            }
                steps!(0 2 4 6);
            }
            add_spills::<T, R, V>(rows, panel.metadata, sums)
        }
    }
}

/// # Safety
/// As [`Loop::multiply`].
#[inline(always)]
pub(super) unsafe fn add_spills<T: Steps, const R: usize, const V: usize>(
    rows: [*const u8; R],
    grouping: &Grouping,
    mut sums: [[T::Unit; V]; R],
) -> [[T::Unit; V]; R] {
    for spill in &grouping.spills {
        // SAFETY: a spill names four bytes within the depth, and has a unit of weights.
        unsafe {
            let (row, weights) = (
                spill.row as usize,
                spill.weights.as_ptr().cast::<T::Unit>().read_unaligned(),
            );
            unroll!(r < R => T::one_quad::<0, 0>(&mut sums[r][0], rows[r].add(row).cast(), weights));
        }
    }
    sums
}

/// Runs `$step` on each row's unit of `$sums`, with the row's index as the constant `$row`.
macro_rules! each_row {
    ($sums:ident, |$unit:ident, $row:ident| $step:expr) => {{
        const { assert!(R <= 6) };
        each_row!([0 1 2 3 4 5] $sums, |$unit, $row| $step);
    }};
    ([$($index:literal)+] $sums:ident, |$unit:ident, $row:ident| $step:expr) => {$(
        if let Some($unit) = $sums.get_mut($index).map(|units| &mut units[0]) {
            const $row: usize = $index;
            $step;
        }
    )+};
}

/// # Safety
/// The CPU must have the target. `quads` must hold a chunk of each row, and `weights` a chunk's.
#[inline(always)]
unsafe fn quad_of_each_row<T: Steps, const R: usize, const V: usize, const Q: usize>(
    sums: &mut [[T::Unit; V]; R],
    quads: *const i32,
    weights: *const u8,
) {
    // SAFETY: the caller's contract.
    unsafe {
        let held = weights.add(Q * QUAD).cast::<T::Unit>().read_unaligned();
        each_row!(sums, |unit, ROW| T::one_quad::<ROW, Q>(unit, quads, held));
    }
}

/// # Safety
/// As [`quad_of_each_row`].
#[inline(always)]
unsafe fn two_quads_of_each_row<T: Steps, const R: usize, const V: usize, const Q: usize>(
    sums: &mut [[T::Unit; V]; R],
    quads: *const i32,
    weights: *const u8,
) {
    const { assert!(size_of::<T::Held>() <= 2 * QUAD) };
    // SAFETY: the caller's contract, and `held` lies within the two quads.
    unsafe {
        let held = weights.add(Q * QUAD).cast::<T::Held>().read_unaligned();
        each_row!(sums, |unit, ROW| T::two_quads::<ROW, Q>(
            unit, quads, held, weights
        ));
    }
}
