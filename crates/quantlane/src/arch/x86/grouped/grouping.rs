//! Makes AVX2's saturating multiply exact, by choosing which weights it adds together.
//!
//! `vpmaddubsw` computes `a0 * w0 + a1 * w1` in i16, and saturates. With u8 activations, a sum of
//! any length fits i16 if its positive weights total at most 128, and so do its negative ones. Two
//! freedoms let packing arrange that for trained weights:
//!
//! - **Order.** Rows may be summed in any order. Each window of 16 is reordered, and the tile
//!   applies the same order to the activations with one `vpshufb`.
//! - **Sign.** `a * w` is `(255 - a) * -w + 255 * w`. So a row may be negated, if the tile inverts
//!   its activation's bits and starts from a constant.
//!
//! That yields groups of four that are safe in all the panel's columns, for all or half of the rows.
//! The tile adds two `vpmaddubsw` results of such a group before widening them, and needs five
//! instructions where the saturating kernel needs six. The other rows make groups of two.
//!
//! A row that fits no group is zeroed and moved to a [`Spill`]: an extra step, in which it is paired
//! with zeros. So any weights are exact, and bad ones are only slower; a matrix that is mostly spills
//! goes to another tile.

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, i8x16};

use super::arrange::{Arrangement, NEGATED, WINDOW, WeightRow, Window, arrange, members};
use crate::buffer::{copied, make_room, reserved};
use crate::error::Result;
use crate::simd::{LANES, dispatch, four, interleave};

/// The rows that one shuffle reorders: two windows.
pub(crate) const CHUNK: usize = 2 * WINDOW;

/// The bytes of one chunk: a control byte for each slot, then the weights interleaved by four.
pub(super) const CHUNK_BYTES: usize = CHUNK + CHUNK * LANES;

/// What a tile needs to know of a panel, beside its chunks.
#[derive(Default)]
pub(crate) struct Grouping {
    /// In how many of each window's two halves slots 0, 1, 4 and 5 are safe together, and so are 2,
    /// 3, 6 and 7. Elsewhere only neighbouring pairs are. If this is 0, no row is negated.
    pub(super) fours: usize,
    /// What the negated rows leave out of each column's sum.
    pub(super) start: [i32; LANES],
    pub(super) spills: Vec<Spill>,
}

/// Weights that fit no group, for the four rows from `row` on in their original order.
#[derive(Clone, Copy)]
pub(super) struct Spill {
    pub(super) row: u32,
    pub(super) weights: [[i8; 4]; LANES],
}

impl Grouping {
    /// Packs one panel's rows, a whole number of chunks, with the most [`fours`](Self::fours) that pay.
    pub(super) fn pack(
        simd: Avx2,
        rows: &[WeightRow],
        half_fours: bool,
        packed: &mut [u8],
    ) -> Result<Self> {
        let windows = rows.as_chunks::<WINDOW>().0;
        let mut arrangements = reserved("pack", windows.len())?;
        let mut total = 0;
        dispatch!(@with simd, _simd => for window in windows {
            let sizes = window.as_flattened().iter().map(|weight| u16::from(weight.unsigned_abs()));
            total += usize::from(sizes.sum::<u16>());
        });
        let mut succeeds = |&fours: &usize| {
            // Bell-shaped weights that are this large on average seldom make that many fours.
            let heavy = total >= [0, 35, 29][fours] * rows.len() * LANES;
            // Most windows that can be solved take a few tens of swaps.
            let (mut spills, (grace, swaps)) = (0, if heavy { (0, 25) } else { (12, 250) });
            arrangements.clear();
            windows.iter().enumerate().all(|(done, window)| {
                arrangements.push(arrange(simd, window, fours, swaps));
                spills += arrangements[done].1.count_ones() as usize;
                // A half in fours saves two instructions a window, and a spill costs over six. Give
                // up early on a panel that is clearly losing, since failed searches are the slow ones.
                fours == 0 || 4 * spills <= windows.len().min(done + grace)
            })
        };
        let mut choices = [2, 1, 0]
            .into_iter()
            .filter(|&fours| fours != 1 || half_fours);
        let fours = choices.find(&mut succeeds).unwrap_or(0);
        let mut grouping = Self {
            fours,
            ..Self::default()
        };
        let spills = arrangements
            .iter()
            .map(|(_, spilled)| spilled.count_ones() as usize);
        make_room("pack", &mut grouping.spills, spills.sum())?;
        dispatch!(@with simd, _simd => {
            for (index, (window, &arrangement)) in windows.iter().zip(&arrangements).enumerate() {
                let chunk = &mut packed[index / 2 * CHUNK_BYTES..][..CHUNK_BYTES];
                grouping.write(simd, index, window, arrangement, chunk);
            }
        });
        // Some rows have shared a spill, and left room unused.
        grouping.spills = copied("pack", &grouping.spills)?;
        Ok(grouping)
    }

    #[inline(always)]
    fn write(
        &mut self,
        simd: Avx2,
        index: usize,
        window: &Window,
        (control, spilled): Arrangement,
        chunk: &mut [u8],
    ) {
        let (controls, weights) = chunk.split_at_mut(CHUNK);
        controls[index % 2 * WINDOW..][..WINDOW].copy_from_slice(&control);
        let mut slots = [[0; LANES]; WINDOW];
        // A window's rows cannot take this past i16.
        let mut negated = [0i16; LANES];
        for (slot, byte) in slots.iter_mut().zip(control) {
            let row = usize::from(byte) % WINDOW;
            // Masks, since a branch on the sign could not be predicted.
            let (kept, flip) = (
                (spilled >> row & 1) as i8 - 1,
                -i8::from(byte & NEGATED != 0),
            );
            for ((slot, negated), weight) in slot.iter_mut().zip(&mut negated).zip(window[row]) {
                *negated += i16::from(weight & kept & flip);
                *slot = ((weight & kept) ^ flip).wrapping_sub(flip);
            }
        }
        for (start, negated) in self.start.iter_mut().zip(negated) {
            *start += 255 * i32::from(negated);
        }
        let quads = weights[index % 2 * WINDOW * LANES..]
            .as_chunks_mut::<{ 4 * LANES }>()
            .0;
        for (quad, rows) in quads.iter_mut().zip(slots.as_chunks::<4>().0) {
            let columns = interleave(four!(|row| i8x16::load_array(simd, rows[row])));
            *quad = bytemuck::cast(four!(|i| columns[i].to_array()));
        }

        for row in members(spilled) {
            let quad = (index * WINDOW + row / 4 * 4) as u32;
            // Rows share a spill only if they are in different pairs.
            let has_room = |spill: &Spill| {
                spill.row == quad && spill.weights.iter().all(|four| four[(row % 4) ^ 1] == 0)
            };
            if !self.spills.last().is_some_and(has_room) {
                self.spills.push(Spill {
                    row: quad,
                    weights: [[0; 4]; LANES],
                });
            }
            let last = self.spills.len() - 1;
            for (four, weight) in self.spills[last].weights.iter_mut().zip(window[row]) {
                four[row % 4] = weight;
            }
        }
    }

    /// The inverse of [`pack`](Self::pack).
    pub(super) fn unpack(&self, packed: &[u8], rows: &mut [WeightRow]) {
        for (chunk, rows) in packed.chunks(CHUNK_BYTES).zip(rows.chunks_mut(CHUNK)) {
            let (control, weights) = chunk.split_at(CHUNK);
            for (slot, &byte) in control.iter().enumerate() {
                let sign = if byte & NEGATED == 0 { 1 } else { -1 };
                let weight =
                    |column| sign * weights[(slot / 4 * LANES + column) * 4 + slot % 4] as i8;
                rows[slot / WINDOW * WINDOW + usize::from(byte & !NEGATED)] =
                    std::array::from_fn(weight);
            }
        }
        for spill in &self.spills {
            for (column, four) in spill.weights.iter().enumerate() {
                for (row, weight) in rows[spill.row as usize..].iter_mut().zip(four) {
                    row[column] += weight;
                }
            }
        }
    }
}
