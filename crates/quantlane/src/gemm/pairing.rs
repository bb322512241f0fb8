//! Makes AVX2's saturating multiply exact, by choosing which weights it adds together.
//!
//! `vpmaddubsw` computes `a0 * w0 + a1 * w1` in i16, and saturates. With u8 activations it cannot,
//! if `|w0 + w1| <= 128`. Most pairs of trained weights pass that, and the order of a sum is free.
//! So within each window of 16 rows, packing looks for an order in which every pair passes in all
//! the panel's columns, and stores it as a `vpshufb` control for the tile to apply to the
//! activations. That costs one shuffle for 48 other instructions, and 1/16 of a byte a weight.
//!
//! Where no such order is found, one row of a failing pair is zeroed and moved to a [`Spill`]: an
//! extra step, in which it is paired with zeros. Any weights are exact; bad ones are only slower.

use fearless_simd::i16x16;
use fearless_simd::prelude::*;

use super::tile::{CHUNK, PANEL};
use crate::simd::{Level, dispatch};

/// The rows that one 128-bit lane of a shuffle can reorder.
const WINDOW: usize = 16;

/// The bytes of one chunk: its control, then its weights interleaved by four.
pub(super) const CHUNK_BYTES: usize = CHUNK + CHUNK * PANEL;

/// Weights that could not be paired, for the four rows from `row` on in their original order.
#[derive(Clone, Copy)]
pub(crate) struct Spill {
    pub(super) row: u32,
    pub(super) weights: [[i8; 4]; PANEL],
}

type Row = [i8; PANEL];

/// Packs one panel's rows, a whole number of chunks.
pub(super) fn pack(level: Level, rows: &[Row], packed: &mut [u8], spills: &mut Vec<Spill>) {
    let first_spill = spills.len();
    for (index, window) in rows.as_chunks::<WINDOW>().0.iter().enumerate() {
        let (order, spilled) = arrange(dispatch!(level, simd => partners(simd, window)));
        let (control, weights) =
            packed[index / 2 * CHUNK_BYTES..][..CHUNK_BYTES].split_at_mut(CHUNK);
        control[index % 2 * WINDOW..][..WINDOW].copy_from_slice(&order);

        let quads = weights[index % 2 * WINDOW * PANEL..]
            .as_chunks_mut::<4>()
            .0
            .chunks_mut(PANEL);
        for (quad, rows) in quads.zip(order.as_chunks::<4>().0) {
            let rows = rows.map(|row| {
                if spilled >> row & 1 == 1 {
                    &[0; PANEL]
                } else {
                    &window[row as usize]
                }
            });
            for (column, four) in quad.iter_mut().enumerate() {
                *four = rows.map(|row| row[column] as u8);
            }
        }

        for row in members(spilled) {
            let quad = (index * WINDOW + row / 4 * 4) as u32;
            if spills[first_spill..]
                .last()
                .is_none_or(|spill| spill.row != quad)
            {
                spills.push(Spill {
                    row: quad,
                    weights: [[0; 4]; PANEL],
                });
            }
            let last = spills.len() - 1;
            for (four, weight) in spills[last].weights.iter_mut().zip(window[row]) {
                four[row % 4] = weight;
            }
        }
    }
}

/// The inverse of [`pack`].
pub(super) fn unpack(packed: &[u8], spills: &[Spill], rows: &mut [Row]) {
    for (chunk, rows) in packed.chunks(CHUNK_BYTES).zip(rows.chunks_mut(CHUNK)) {
        let (control, weights) = chunk.split_at(CHUNK);
        for (slot, &row) in control.iter().enumerate() {
            let weight = |column| weights[(slot / 4 * PANEL + column) * 4 + slot % 4] as i8;
            rows[slot / WINDOW * WINDOW + row as usize] = std::array::from_fn(weight);
        }
    }
    for spill in spills {
        for (column, four) in spill.weights.iter().enumerate() {
            for (row, weight) in rows[spill.row as usize..].iter_mut().zip(four) {
                row[column] += weight;
            }
        }
    }
}

/// For each row, the set of rows that it can pair with.
#[inline(always)]
fn partners<S: Simd>(simd: S, window: &[Row; WINDOW]) -> [u16; WINDOW] {
    let mut partners = [0; WINDOW];
    // One vector for each column, with a lane for each row, so that a lane collects one verdict.
    let mut columns = [[0i16; WINDOW]; PANEL];
    for (row, weights) in window.iter().enumerate() {
        for (column, &weight) in columns.iter_mut().zip(weights) {
            column[row] = weight.into();
        }
    }
    for (row, partners) in partners.iter_mut().enumerate() {
        let mut worst = i16x16::splat(simd, 0);
        for column in &columns {
            worst = worst.max((i16x16::load_array_ref(simd, column) + column[row]).abs());
        }
        *partners = worst.simd_le(128).to_bitmask() as u16 & !(1 << row);
    }
    partners
}

/// An order for a window's rows, and the set of rows to spill so that its pairs are safe.
fn arrange(partners: [u16; WINDOW]) -> ([u8; WINDOW], u16) {
    let (mut order, mut placed) = ([0; WINDOW], 0);
    let (mut free, mut unpaired) = (u16::MAX, 0u16);
    // Greedy, hardest rows first, which on graphs this dense seldom misses a perfect matching.
    let hardest =
        |set: u16, free: u16| members(set).min_by_key(|&row| (partners[row] & free).count_ones());
    while let Some(row) = hardest(free, free) {
        free &= !(1 << row);
        match hardest(partners[row] & free, free) {
            Some(partner) => {
                free &= !(1 << partner);
                order[placed..][..2].copy_from_slice(&[row as u8, partner as u8]);
                placed += 2;
            }
            None => unpaired |= 1 << row,
        }
    }
    // Every second one of the rest is spilled. No two of those are neighbours, so in its spill
    // each is paired with a zero.
    let mut spilled = 0;
    for (i, row) in members(unpaired).enumerate() {
        order[placed + i] = row as u8;
        spilled |= (i as u16 % 2) << row;
    }
    (order, spilled)
}

fn members(mut set: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
