//! A block of rows, copied into the order and the type that a tile multiplies.
//!
//! The copy is made once, and serves every panel. It leaves the tile's loop only loads and products.

use crate::buffer::{Buffer, make_room};
use crate::error::Result;

/// The rows of a group. A tile takes all of them, or two or one from an even row on.
pub(super) const GROUP: usize = 4;

/// `[group][step][row][the bytes of a step]`.
#[derive(Default)]
pub(crate) struct PackedRows {
    bytes: Buffer<u8>,
    starts: Vec<*const u8>,
}

impl PackedRows {
    /// Holds `convert` of each step of the rows.
    ///
    /// # Safety
    /// Each row must have `pitch` readable bytes.
    #[inline(always)]
    pub(super) unsafe fn fill<const IN: usize, const OUT: usize>(
        &mut self,
        op: &'static str,
        (rows, pitch): (&[*const u8], usize),
        convert: impl Fn([u8; IN]) -> [u8; OUT],
    ) -> Result<()> {
        let steps = pitch / IN;
        self.bytes
            .grow(op, rows.len().div_ceil(GROUP) * steps * GROUP * OUT)?;
        self.starts.clear();
        make_room(op, &mut self.starts, rows.len())?;
        let groups = self
            .bytes
            .as_chunks_mut::<OUT>()
            .0
            .as_chunks_mut::<GROUP>()
            .0;
        for (number, row) in rows.iter().enumerate() {
            for (step, to) in groups[number / GROUP * steps..][..steps]
                .iter_mut()
                .enumerate()
            {
                // SAFETY: the caller's contract.
                to[number % GROUP] = convert(unsafe { row.cast::<[u8; IN]>().add(step).read() });
            }
        }
        let start = |row: usize| {
            self.bytes
                .as_ptr()
                .wrapping_add((row / GROUP * steps * GROUP + row % GROUP) * OUT)
        };
        self.starts.extend((0..rows.len()).map(start));
        Ok(())
    }

    /// Each row's first step.
    pub(super) fn starts(&self) -> &[*const u8] {
        &self.starts
    }
}

/// The items of a `Tile` whose rows are packed by `$convert`, from `$step` bytes to `$bytes`.
macro_rules! packs_rows {
    ($step:literal => $bytes:literal, $convert:expr) => {
        const ROW_COPY: usize = $bytes / $step;

        unsafe fn arrange(
            op: &'static str,
            rows: (&[*const u8], usize),
            packed: &mut $crate::arch::Scratch,
        ) -> $crate::error::Result<()> {
            // SAFETY: the caller's contract.
            unsafe { packed.fill::<$step, $bytes>(op, rows, $convert) }
        }

        fn arranged<'a>(_: &'a [*const u8], packed: &'a $crate::arch::Scratch) -> &'a [*const u8] {
            packed.starts()
        }
    };
}
pub(super) use packs_rows;

/// Each code less 128, for products that are signed on both sides.
#[cfg(not(target_arch = "wasm32"))]
#[inline(always)]
pub(super) fn to_signed(codes: [u8; 16]) -> [u8; 16] {
    bytemuck::cast(bytemuck::cast::<_, [u32; 4]>(codes).map(|four| four ^ 0x8080_8080))
}
