//! A block of rows in the order that AMX loads them.
//!
//! A load takes 16 evenly spaced lines of memory. A convolution's windows are not evenly spaced,
//! and a framework's rows seldom start on a line, which would make every load two.

use crate::buffer::reserved;
use crate::error::Result;
use crate::simd::target::amx::{HEIGHT, WIDTH};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; WIDTH]);

/// Codes as `[rows / HEIGHT][pitch / WIDTH][HEIGHT][WIDTH]`. The last row fills up its group.
#[derive(Default)]
pub(crate) struct Lines(Vec<[Line; HEIGHT]>);

impl Lines {
    /// Replaces the contents. `pitch` is a multiple of [`WIDTH`], and not 0.
    ///
    /// # Safety
    /// Each row must have `pitch` readable bytes.
    #[inline(always)]
    pub(super) unsafe fn copy(
        &mut self,
        op: &'static str,
        rows: &[*const u8],
        pitch: usize,
    ) -> Result<()> {
        let steps = pitch / WIDTH;
        let len = rows.len().div_ceil(HEIGHT) * steps;
        self.0.clear();
        if self.0.capacity() < len {
            self.0 = reserved(op, len)?;
        }
        let room = &mut self.0.spare_capacity_mut()[..len];
        for (group, rows) in room.chunks_mut(steps).zip(rows.chunks(HEIGHT)) {
            let rows: [*const Line; HEIGHT] =
                std::array::from_fn(|r| rows[r.min(rows.len() - 1)].cast());
            for (step, lines) in group.iter_mut().enumerate() {
                let lines = lines.as_mut_ptr().cast::<Line>();
                for (r, row) in rows.iter().enumerate() {
                    // SAFETY: the caller's contract, and there is a line for each row.
                    unsafe { lines.add(r).write(row.add(step).read_unaligned()) };
                }
            }
        }
        // SAFETY: the loops have written that many.
        unsafe { self.0.set_len(len) };
        Ok(())
    }

    pub(super) fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr().cast()
    }
}
