//! What a microkernel is, and what it is handed.

use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::arch::{Arch, Native};
use crate::simd::target::Target;
use crate::simd::{Ints, LANES, across, unroll};

/// The sums of `R` rows by `V` units of columns.
pub(crate) type Sums<M, const R: usize, const V: usize> =
    [[Ints<<<M as Microkernel>::Target as Target>::S>; V]; R];

/// The innermost loop of a product: a few rows by one panel, over the whole depth, in registers.
pub(crate) trait Microkernel:
    Copy + Send + Sync + UnwindSafe + RefUnwindSafe + 'static
{
    type Target: Target;
    /// What it needs to know of a panel, beside its bytes.
    type Metadata: Default + Send + Sync + UnwindSafe + RefUnwindSafe;
    /// The most rows at once: 1, 2, 4 or 6.
    const MR: usize;
    /// The most columns at once: 1, 2 or 4 units.
    const NR: usize;
    /// What it subtracts from every code, for instructions that need them signed.
    const OFFSET: u8 = 0;

    fn target(self) -> Self::Target;

    /// Adds each row times the panel to `sums`. Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The panel must be `V` units wide and in this microkernel's format, and each row must be
    /// readable for as far as the panel's depth takes it. A tile gets the rows that it has arranged.
    unsafe fn multiply<const R: usize, const V: usize>(
        self,
        rows: [*const u8; R],
        panel: Panel<Self::Metadata>,
        next: Prefetch,
        sums: Sums<Self, R, V>,
    ) -> Sums<Self, R, V>;
}

/// The packed weights of some columns.
pub(crate) struct Panel<'a, Metadata> {
    pub(crate) bytes: &'a [u8],
    /// The padded length of a row, in bytes.
    pub(crate) depth: usize,
    #[allow(dead_code, reason = "not every architecture has a tile that needs any")]
    pub(crate) metadata: &'a Metadata,
}

/// One pass's part of the next panel, to prefetch while this one is multiplied. Spread over all the
/// passes, weights come from memory at no cost.
#[derive(Clone, Copy)]
pub(crate) struct Prefetch {
    pub(super) start: *const u8,
    /// The bytes to move on for each four bytes of the rows.
    pub(super) pace: usize,
}

impl Prefetch {
    /// For a loop in assembly: the first address, and the bytes to move on for so many `quads`.
    #[allow(dead_code, reason = "not every architecture has such a loop")]
    pub(crate) fn every(self, quads: usize) -> (*const u8, usize) {
        (self.start, quads * self.pace)
    }

    /// A tile of `R` rows calls this at least once for each line that the pace covers. One row
    /// reads as fast as memory gives, and so has no time to spare.
    #[inline(always)]
    pub(crate) fn prefetch<const R: usize>(self, quad: usize) {
        if R > 1 {
            Native::prefetch_l2(self.start.wrapping_add(quad * self.pace));
        }
    }
}

/// The widths of the panels that cover `columns`, as ranges. A ragged edge gets narrower panels, so
/// that no whole unit is wasted.
pub(crate) fn panels(columns: usize, nr: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let units = (columns - done).min(nr).div_ceil(LANES);
        let start = done;
        done = columns.min(done + (LANES << units.checked_ilog2()?));
        Some(start..done)
    })
}

/// Sums in the registers of a target's dot products.
#[inline(always)]
pub(crate) fn to_units<T: Target, const R: usize, const V: usize>(
    target: T,
    sums: [[Ints<T::S>; V]; R],
) -> [[T::Unit; V]; R] {
    let mut units = [[target.splat(0); V]; R];
    unroll!(r < R => across!(v < V => units[r][v] = target.unit(sums[r][v])));
    units
}

/// The inverse of [`to_units`].
#[inline(always)]
pub(crate) fn from_units<T: Target, const R: usize, const V: usize>(
    target: T,
    units: [[T::Unit; V]; R],
) -> [[Ints<T::S>; V]; R] {
    let mut sums = [[target.ints(units[0][0]); V]; R];
    unroll!(r < R => across!(v < V => sums[r][v] = target.ints(units[r][v])));
    sums
}
