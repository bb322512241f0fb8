//! Searches one window of weights for an order and signs that [`grouping`](super::grouping) can use.

use fearless_simd::Avx2;
use fearless_simd::prelude::*;
use fearless_simd::{i8x32, i16x16};

use crate::simd::{LANES, dispatch, four};

/// The rows that one 128-bit lane of a shuffle can reorder.
pub(super) const WINDOW: usize = 16;

/// Marks a negated row in a control byte, in a bit that `vpshufb` ignores.
pub(super) const NEGATED: u8 = 64;

pub(super) type WeightRow = [i8; LANES];
pub(super) type Window = [WeightRow; WINDOW];

/// A window's control bytes, and the set of its rows that are spilled.
pub(super) type Arrangement = ([u8; WINDOW], u16);

/// Arranges `window` so that the first `fours` of its two halves have safe fours, and the rest
/// safe pairs. See [`Grouping::fours`](super::grouping::Grouping::fours). A search for fours ends after so many `swaps`.
pub(super) fn arrange(token: Avx2, window: &Window, fours: usize, swaps: usize) -> Arrangement {
    if fours == 0 {
        return match dispatch!(@with token, simd => first_fit(simd, window)) {
            Some(order) => (order, 0),
            None => in_pairs(dispatch!(@with token, simd => partners(simd, window))),
        };
    }
    dispatch!(@with token, simd => Search::new(window, fours).run(simd, swaps))
}

/// A local search, which swaps rows out of an unsafe group until none is left.
struct Search {
    rows: [[i16; LANES]; WINDOW],
    /// The rows that hold -128, which cannot be negated.
    fixed: u16,
    /// Each is a four, or else two pairs. The fours come first.
    groups: [[u8; 4]; 4],
    fours: usize,
}

/// In how many bytes of its i16 sums a group is unsafe, at best, and which members to negate for that.
#[derive(Clone, Copy, Default)]
struct Verdict {
    faults: u32,
    negated: u8,
}

impl Search {
    #[inline(always)]
    fn new(window: &Window, halves: usize) -> Self {
        let (mut rows, mut fixed, mut keys) = ([[0; LANES]; WINDOW], 0, [0; WINDOW]);
        for (i, row) in window.iter().enumerate() {
            let mut energy = 0;
            for (wide, &weight) in rows[i].iter_mut().zip(row) {
                *wide = weight.into();
                energy += i32::from(weight).pow(2);
            }
            fixed |=
                u16::from(row.iter().fold(0, |least, &weight| weight.min(least)) == i8::MIN) << i;
            keys[i] = energy << 4 | i as i32;
        }
        // Start with the light rows in the fours, and each kind of group evenly loaded.
        let mut by_weight = [0; WINDOW];
        for (row, key) in (0..).zip(keys) {
            // Counting has no branches, where a sort's are random.
            by_weight[keys
                .iter()
                .map(|&other| u32::from(other < key))
                .sum::<u32>() as usize
                % WINDOW] = row;
        }
        let ranks: [[usize; 4]; 4] = match halves {
            1 => [[0, 3, 4, 7], [1, 2, 5, 6], [8, 15, 9, 14], [10, 13, 11, 12]],
            _ => [[0, 7, 8, 15], [1, 6, 9, 14], [2, 5, 10, 13], [3, 4, 11, 12]],
        };
        let groups = four!(|group| four!(|member| by_weight[ranks[group][member]]));
        Self {
            rows,
            fixed,
            groups,
            fours: 2 * halves,
        }
    }

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S, swaps: usize) -> Arrangement {
        let mut verdicts = [Verdict::default(); 4];
        for (group, verdict) in verdicts.iter_mut().enumerate() {
            *verdict = self.judge(simd, group);
        }
        // A fixed sequence, so that the same weights always pack alike.
        let mut random = 1u32;
        for _ in 0..swaps {
            let Some(bad) = verdicts.iter().position(|verdict| verdict.faults > 0) else {
                break;
            };
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let draw = |shift: u32| (random >> shift) as usize;
            let (other, i, j) = ((bad + 1 + draw(20) % 3) % 4, draw(18) % 4, draw(16) % 4);
            let before = (self.groups[bad][i], self.groups[other][j]);
            (self.groups[other][j], self.groups[bad][i]) = before;
            // Swaps that only move the fault are kept too: they lead out of dead ends.
            let first = self.judge(simd, bad);
            if first.faults <= verdicts[bad].faults {
                let second = self.judge(simd, other);
                if first.faults + second.faults <= verdicts[bad].faults + verdicts[other].faults {
                    (verdicts[bad], verdicts[other]) = (first, second);
                    continue;
                }
            }
            (self.groups[bad][i], self.groups[other][j]) = before;
        }

        let (mut control, mut spilled) = ([0; WINDOW], 0);
        for (group, mut verdict) in verdicts.into_iter().enumerate() {
            while verdict.faults > 0 {
                let row = self.worst(simd, group);
                (self.rows[row], spilled) = ([0; LANES], spilled | 1 << row);
                verdict = self.judge(simd, group);
            }
            for (member, row) in self.groups[group].into_iter().enumerate() {
                let slot = group / 2 * 8 + group % 2 * 2 + member / 2 * 4 + member % 2;
                control[slot] = row | ((verdict.negated >> member & 1) * NEGATED);
            }
        }
        (control, spilled)
    }

    /// The row of an unsafe group that it is safest without.
    #[inline(always)]
    fn worst<S: Simd>(&mut self, simd: S, group: usize) -> usize {
        let mut best = (u32::MAX, 0);
        for row in self.groups[group].map(usize::from) {
            let weights = std::mem::take(&mut self.rows[row]);
            if weights != [0; LANES] {
                best = best.min((self.judge(simd, group).faults, row));
            }
            self.rows[row] = weights;
        }
        best.1
    }

    #[inline(always)]
    fn judge<S: Simd>(&self, simd: S, group: usize) -> Verdict {
        let members = self.groups[group];
        let [a, b, c, d] =
            four!(|i| i16x16::load_array_ref(simd, &self.rows[usize::from(members[i]) % WINDOW]));
        let fixed = four!(|i| (self.fixed >> members[i] & 1) << i)
            .into_iter()
            .sum::<u16>() as u32;
        // Faults in the high bits, so that the least key is the best.
        macro_rules! key {
            ($sum:expr, $room:expr, $negated:expr) => {{
                // As bytes, which AVX2 gathers into a mask in one instruction.
                let over: i8x32<S> = $sum.abs().simd_gt($room).to_vector().bitcast();
                let faults = over.simd_lt(0).to_bitmask().count_ones();
                let negated: u32 = $negated;
                if negated & fixed == 0 {
                    faults << 4 | negated
                } else {
                    u32::MAX
                }
            }};
        }
        let key = if group < self.fours {
            // The greater of the positive and the negative total is `(sum of |w| + |sum of w|) / 2`.
            let room = i16x16::splat(simd, 256) - (a.abs() + b.abs() + c.abs() + d.abs());
            let (firsts, seconds) = ([a + b, a - b], [c + d, d - c, c - d, -c - d]);
            let keys = four!(
                |i| key!(firsts[0] + seconds[i], room, 4 * i as u32).min(key!(
                    firsts[1] + seconds[i],
                    room,
                    4 * i as u32 + 2
                ))
            );
            keys[0].min(keys[1]).min(keys[2].min(keys[3]))
        } else {
            key!(a + b, 128, 0).min(key!(a - b, 128, 2))
                + key!(c + d, 128, 0).min(key!(c - d, 128, 8))
        };
        Verdict {
            faults: key >> 4,
            negated: key as u8 % 16,
        }
    }
}

/// Safe pairs with no spill, if they are easy to find, as they are in most trained weights. It tries a tenth of the
/// pairs that [`partners`] does.
#[inline(always)]
fn first_fit<S: Simd>(simd: S, window: &Window) -> Option<[u8; WINDOW]> {
    let mut rows = [[0i16; LANES]; WINDOW];
    for (wide, &weight) in rows
        .as_flattened_mut()
        .iter_mut()
        .zip(window.as_flattened())
    {
        *wide = weight.into();
    }
    let mut order: [u8; WINDOW] = std::array::from_fn(|row| row as u8);
    macro_rules! is_safe {
        ($a:expr, $b:expr) => {{
            let [a, b] = [order[$a], order[$b]].map(|row| &rows[usize::from(row) % WINDOW]);
            let sum = i16x16::load_array_ref(simd, a) + i16x16::load_array_ref(simd, b);
            !sum.abs().simd_gt(128).any_true()
        }};
    }
    'rows: for first in (0..WINDOW).step_by(2) {
        for other in first + 1..WINDOW {
            if is_safe!(first, other) {
                order.swap(first + 1, other);
                continue 'rows;
            }
        }
        // Take a partner from an earlier pair, which gets this row's neighbour.
        for other in 0..first {
            if is_safe!(first, other) && is_safe!(other ^ 1, first + 1) {
                order.swap(first + 1, other);
                continue 'rows;
            }
        }
        return None;
    }
    Some(order)
}

/// For each row, the set of rows that it can pair with.
#[inline(always)]
fn partners<S: Simd>(simd: S, window: &Window) -> [u16; WINDOW] {
    let mut partners = [0; WINDOW];
    // One vector for each column, with a lane for each row, so that a lane collects one verdict.
    let mut columns = [[0i16; WINDOW]; LANES];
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

/// Safe pairs, with as many spills as it takes.
fn in_pairs(partners: [u16; WINDOW]) -> Arrangement {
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
    // Every second one of the rest is spilled. No two of those are neighbours, so they share spills.
    let mut spilled = 0;
    for (i, row) in members(unpaired).enumerate() {
        order[placed + i] = row as u8;
        spilled |= (i as u16 % 2) << row;
    }
    (order, spilled)
}

pub(super) fn members(mut set: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
