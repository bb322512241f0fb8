//! No operation reaches outside its views, and each writes the whole of a new output.
//!
//! A stray access to a guard page crashes the test; a stray write elsewhere fails `expect_write`.

use fastrand::Rng;
use quantlane::{View, ViewMut};

use crate::buffer::Placement;
use crate::support::{Setting, assert_same, contexts};
use crate::{check, properties};

/// The elements that a kernel takes at once, and the bytes in the widest vector.
const BLOCK: usize = 64;

/// Kernels align their stores in runs longer than this.
const LONG: usize = 4 * BLOCK;

/// These choose shapes of their own, whose rows fall at every alignment anyway.
const SELF_SHAPED: [&str; 7] = [
    "embedding",
    "integer_attention",
    "batched_attention",
    "cells",
    "conv_transpose",
    "rope_with_tables",
    "sequences",
];

/// Runs every check on row-major tensors that lie `skew` elements from a guard page, on each side.
fn beside_guards(shape: &[usize], skew: usize, every_type: bool, rng: &mut Rng) {
    for placement in [Placement::AfterGuard, Placement::BeforeGuard] {
        let setting = Setting {
            placement: Some(placement),
            skew: Some(skew),
            every_type,
            ..Setting::DEFAULT
        };
        let checks = check::ALL
            .iter()
            .filter(|(name, _)| skew == 0 || !SELF_SHAPED.contains(name));
        setting.apply(|| checks.for_each(|(_, check)| check(rng, shape)));
    }
}

#[test]
fn every_length_against_a_guard_page() {
    let rng = &mut Rng::with_seed(1);
    for len in 0..=LONG + 2 * BLOCK {
        beside_guards(&[len], 0, true, rng);
    }
}

/// Rows of each short length, which scatter and interleave move in pieces.
#[test]
fn every_short_row_against_a_guard_page() {
    let rng = &mut Rng::with_seed(2);
    for len in 1..=BLOCK + 1 {
        for other in 1..=5 {
            beside_guards(&[other, len], 0, true, rng);
            beside_guards(&[len, other], 0, true, rng);
        }
    }
}

#[test]
fn every_alignment_with_every_tail() {
    let rng = &mut Rng::with_seed(3);
    for len in (1..=BLOCK + 1).chain(LONG + 1..=LONG + BLOCK) {
        for skew in 1..BLOCK {
            beside_guards(&[len], skew, false, rng);
        }
    }
}

/// From 12 MiB on it stores around the caches, where the output is aligned for that.
#[test]
fn a_very_large_interleave() {
    const COLUMNS: usize = (400 << 10) + 5;
    let x = Vec::from_iter(0..8 * COLUMNS as u32);
    let element = |i: usize| x[(i / 4 / COLUMNS * 4 + i % 4) * COLUMNS + i / 4 % COLUMNS];
    let (view, expected) = (
        View::new(&x, &[8, COLUMNS]).unwrap(),
        Vec::from_iter((0..x.len()).map(element)),
    );
    for cx in contexts() {
        for offset in [0, 1] {
            let mut y = vec![0; offset + x.len()];
            let mut out = ViewMut::new(&mut y[offset..], &[2, 4 * COLUMNS]).unwrap();
            quantlane::interleave_4x4_into(&cx, &view, &mut out).unwrap();
            assert_same(&y[offset..], &expected);
        }
    }
}

/// The checks compare each element of each new output, so Valgrind sees any that was not written.
#[test]
#[ignore = "adds nothing outside Valgrind: run scripts/check/memory"]
fn under_valgrind() {
    let setting = Setting {
        placement: Some(Placement::Heap),
        ..Setting::DEFAULT
    };
    setting.apply(|| {
        for (_, check) in check::ALL {
            properties::run(150, properties::small(), |rng, shape| check(rng, shape));
            properties::run(2, properties::large(), |rng, shape| check(rng, shape));
        }
    });
}

/// The checks that walk views of any layout, at sizes that an interpreter can afford.
#[test]
#[ignore = "adds nothing outside Miri: docs/architecture.md has the command"]
fn under_miri() {
    let setting = Setting {
        placement: Some(Placement::Heap),
        ..Setting::DEFAULT
    };
    let checks: [check::Check; 7] = [
        check::rectify::relu,
        check::rectify::leaky_relu,
        check::arithmetic::widening_sub,
        check::arithmetic::quantized_add,
        check::arithmetic::quantize,
        check::movement::scatter,
        check::movement::interleave,
    ];
    let shapes: [&[usize]; 7] = [&[], &[2, 0], &[3, 5], &[70], &[2, 3, 4], &[17, 4], &[9, 18]];
    let rng = &mut Rng::with_seed(4);
    for shape in shapes {
        setting.apply(|| checks.iter().for_each(|check| check(rng, shape)));
    }
}
