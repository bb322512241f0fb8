//! A block of rows as AMX loads them: in groups of 16, each row the same distance from the last.
//!
//! A group is read where it lies if it can be. Otherwise it is copied, as are a convolution's
//! windows where they pass from one line of the image to the next.

use super::{TMM_BYTES, TMM_ROWS};
use crate::buffer::{make_room, reserved};
use crate::error::Result;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; TMM_BYTES]);

/// Where [`TMM_ROWS`] rows lie.
#[derive(Clone, Copy)]
pub(super) struct Group {
    start: *const u8,
    /// The bytes from one row to the next.
    stride: usize,
    /// The bytes from one [`TMM_BYTES`] of a row to the next.
    step: usize,
}

impl Group {
    /// The rows themselves, if they are a whole group that loads quickly.
    #[inline(always)]
    fn in_place(rows: &[*const u8], panels: usize) -> Option<Self> {
        let rows: &[_; TMM_ROWS] = rows.try_into().ok()?;
        let (start, stride) = (rows[0], rows[1].addr().checked_sub(rows[0].addr())?);
        // A load reaches every row from `start`, so their own pointers must be exposed to it.
        let lies = |r: usize| {
            rows[r].expose_provenance() == start.wrapping_add(stride.wrapping_mul(r)).addr()
        };
        let even = (0..TMM_ROWS).fold(true, |all, r| all & lies(r));
        // A row that straddles cache lines loads slowly, so from three panels on a copy repays.
        let quick = panels <= 2 || (start.addr() | stride).is_multiple_of(TMM_BYTES);
        (even && quick).then_some(Self {
            start,
            stride,
            step: TMM_BYTES,
        })
    }

    /// The first row's codes for a step of the depth, and the bytes to the next row's.
    #[inline(always)]
    pub(super) fn at(self, step: usize) -> (*const u8, usize) {
        (self.start.wrapping_add(step * self.step), self.stride)
    }
}

/// The groups of a block. The last row fills up the last one.
#[derive(Default)]
pub(crate) struct PackedRows {
    groups: Vec<Group>,
    /// Only its spare capacity is used.
    copies: Vec<[Line; TMM_ROWS]>,
}

impl PackedRows {
    /// Replaces the groups with those of `rows`, which will meet so many `panels`. `pitch` is a
    /// multiple of [`TMM_BYTES`].
    ///
    /// # Safety
    /// Each row must have `pitch` readable bytes.
    #[inline(always)]
    pub(super) unsafe fn arrange(
        &mut self,
        op: &'static str,
        rows: &[*const u8],
        pitch: usize,
        panels: usize,
    ) -> Result<()> {
        let (steps, count) = (pitch / TMM_BYTES, rows.len().div_ceil(TMM_ROWS));
        self.groups.clear();
        make_room(op, &mut self.groups, count)?;
        if self.copies.capacity() < count * steps {
            self.copies = reserved(op, count * steps)?;
        }
        let mut free = self.copies.as_mut_ptr().cast::<Line>();
        for rows in rows.chunks(TMM_ROWS) {
            if let Some(group) = Group::in_place(rows, panels) {
                self.groups.push(group);
                continue;
            }
            self.groups.push(Group {
                start: free.cast(),
                stride: TMM_BYTES,
                step: TMM_ROWS * TMM_BYTES,
            });
            let rows: [*const Line; TMM_ROWS] =
                std::array::from_fn(|r| rows[r.min(rows.len() - 1)].cast());
            for step in 0..steps {
                for row in rows {
                    // SAFETY: the caller's contract, and there is room to copy every group.
                    unsafe {
                        free.write(row.add(step).read_unaligned());
                        free = free.add(1);
                    }
                }
            }
        }
        Ok(())
    }

    /// They last as long as the rows do, and until these are arranged again.
    pub(super) fn groups(&self) -> &[Group] {
        &self.groups
    }
}
