//! The innermost loops of the product: one for each instruction set, all with the same sums.
//!
//! A tile multiplies a few rows by one panel. It neither allocates nor schedules.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx2_wide;
mod portable;
#[cfg(target_arch = "x86_64")]
mod vnni;

use super::grouping::{CHUNK_BYTES, Grouping};
use crate::simd::{BLOCK, Block};
use crate::{Context, Isa};

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2_wide::add_pairs;

/// The columns of a panel.
pub(crate) const PANEL: usize = BLOCK / 2;

/// A tile reads rows in whole chunks of this many bytes.
pub(crate) const CHUNK: usize = 32;

/// How a panel's weights are laid out.
#[derive(Clone, Copy)]
pub(super) enum Format {
    /// `[depth / height][column][height]`.
    Interleaved(usize),
    /// See [`grouping`](super::grouping).
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Grouped,
}

impl Format {
    pub(super) fn panel_len(self, pitch: usize) -> usize {
        pitch / CHUNK * self.chunk_len()
    }

    fn chunk_len(self) -> usize {
        match self {
            Self::Interleaved(_) => CHUNK * PANEL,
            Self::Grouped => CHUNK_BYTES,
        }
    }
}

/// A tile that this CPU can run.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    format: Format,
    /// What the tile subtracts from every activation, for instructions that need them signed.
    activation_offset: i32,
    /// Safe to call on this CPU, with operands that [`Panel::multiply`] has checked.
    run: unsafe fn(Operands),
}

impl Tile {
    /// The tile of the context's instruction set, which the context proves that the CPU has.
    pub(crate) fn of(cx: &Context) -> Self {
        match cx.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::TILE,
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni => vnni::VEX,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => vnni::EVEX,
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => arm::NEON,
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDotprod => arm::DOTPROD,
            #[cfg(target_arch = "aarch64")]
            Isa::NeonI8mm => arm::I8MM,
            Isa::Portable => portable::TILE,
            other => unreachable!("{other} is not available on this target"),
        }
    }

    /// The tile to use instead, if grouping the weights for this one takes too many spills.
    pub(super) fn ungrouped(self) -> Option<Self> {
        match self.format {
            #[cfg(target_arch = "x86_64")]
            Format::Grouped => Some(avx2_wide::TILE),
            _ => None,
        }
    }

    pub(super) fn format(self) -> Format {
        self.format
    }

    pub(super) fn activation_offset(self) -> i32 {
        self.activation_offset
    }
}

/// [`PANEL`] columns of packed weights.
pub(super) struct Panel<'a> {
    pub(super) tile: Tile,
    pub(super) bytes: &'a [u8],
    pub(super) grouping: &'a Grouping,
}

impl Panel<'_> {
    /// Sets one `half` of each row of `sums` to its row of `a` times the panel.
    pub(super) fn multiply(&self, a: &[u8], stride: usize, sums: &mut [Block<i32>], half: usize) {
        let (rows, chunks) = (sums.len(), self.bytes.len() / self.tile.format.chunk_len());
        assert!(rows > 0 && half < 2 && (rows - 1) * stride + chunks * CHUNK <= a.len());
        assert!(
            self.grouping
                .spills
                .iter()
                .all(|spill| spill.row as usize + 4 <= chunks * CHUNK)
        );
        let operands = Operands {
            a: a.as_ptr(),
            stride,
            rows,
            panel: self.bytes.as_ptr(),
            chunks,
            grouping: self.grouping,
            sums: sums.as_flattened_mut()[half * PANEL..].as_mut_ptr(),
        };
        // SAFETY: a `Tile` exists only where it can run, and the assertions are `Operands`' terms.
        unsafe { (self.tile.run)(operands) }
    }
}

/// A tile's arguments. Each of `rows` has `chunks * CHUNK` readable bytes, `stride` after the one
/// before, and [`PANEL`] writable sums, [`BLOCK`] after the ones before. The panel has `chunks`
/// chunks in the tile's format, and the spills name rows within them.
#[derive(Clone, Copy)]
struct Operands<'a> {
    a: *const u8,
    stride: usize,
    rows: usize,
    panel: *const u8,
    chunks: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    grouping: &'a Grouping,
    sums: *mut i32,
}

impl Operands<'_> {
    /// # Safety
    /// `row` must have a `T` at `offset`.
    #[inline(always)]
    unsafe fn activations<T>(&self, row: usize, offset: usize) -> T {
        // SAFETY: the caller's contract.
        unsafe {
            self.a
                .add(row * self.stride + offset)
                .cast::<T>()
                .read_unaligned()
        }
    }

    /// # Safety
    /// The panel must have a `T` at `offset`.
    #[inline(always)]
    unsafe fn weights<T>(&self, offset: usize) -> T {
        // SAFETY: the caller's contract.
        unsafe { self.panel.add(offset).cast::<T>().read_unaligned() }
    }

    /// Stores the sums of the next `R` rows, and moves past them.
    ///
    /// # Safety
    /// There must be that many rows.
    #[inline(always)]
    unsafe fn finish<T: Copy, const R: usize>(&mut self, sums: [T; R]) {
        const { assert!(size_of::<T>() == PANEL * size_of::<i32>()) };
        for (row, sums) in sums.into_iter().enumerate() {
            // SAFETY: the row exists, and `T` is as large as its sums.
            unsafe { self.sums.add(row * BLOCK).cast::<T>().write_unaligned(sums) };
        }
        self.a = self.a.wrapping_add(R * self.stride);
        self.sums = self.sums.wrapping_add(R * BLOCK);
        self.rows -= R;
    }
}

/// Covers all the rows with `$tile::<R>`, the tallest that fits first. The short ones are the path
/// for products of one or a few rows, which do no work for rows that are not there.
macro_rules! sweep {
    ($operands:ident, $tile:ident $(::<$first:tt>)?, [$height:literal $(, $rest:literal)*]) => {
        while $operands.rows >= $height {
            // SAFETY: the operands are valid and have this many rows, and the CPU runs the tile.
            unsafe {
                let sums = $tile::<$($first,)? $height>(&$operands);
                $operands.finish(sums);
            }
        }
        sweep!($operands, $tile $(::<$first>)?, [$($rest),*]);
    };
    ($operands:ident, $tile:ident $(::<$first:tt>)?, []) => {};
}
use sweep;
