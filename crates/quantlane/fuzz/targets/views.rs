//! View construction against brute force, and a kernel on each view that is accepted.

#![no_main]

use std::collections::HashSet;

use arbitrary::Arbitrary;
use quantlane::{Overflow, View, ViewMut};
use quantlane_fuzz::support::{assert_array, contexts};

/// Mostly small, since few views with large numbers are valid.
#[derive(Clone, Copy, Debug, Arbitrary)]
enum Number {
    Tiny(u8),
    Small(i8),
    Any(isize),
}

impl Number {
    fn get(self) -> isize {
        match self {
            Self::Tiny(n) => isize::from(n % 8),
            Self::Small(n) => n.into(),
            Self::Any(n) => n,
        }
    }
}

#[derive(Debug, Arbitrary)]
struct Input {
    len: u16,
    offset: Number,
    axes: Vec<(Number, Number)>,
}

/// Where the elements lie. With `corners`, only those at the ends of each axis.
fn positions(offset: usize, shape: &[usize], strides: &[isize], corners: bool) -> Vec<i128> {
    if shape.contains(&0) {
        return Vec::new();
    }
    let axes = shape.iter().zip(strides);
    axes.fold(vec![offset as i128], |outer, (&len, &stride)| {
        let steps = (0..len).step_by(if corners { (len - 1).max(1) } else { 1 });
        let along = |at: i128| steps.clone().map(move |i| at + i as i128 * stride as i128);
        outer.into_iter().flat_map(along).collect()
    })
}

libfuzzer_sys::fuzz_target!(|input: Input| check(&input));

fn check(input: &Input) {
    let axes = input.axes.iter().take(9);
    let (shape, strides): (Vec<_>, Vec<_>) = axes
        .map(|(len, stride)| (len.get() as usize, stride.get()))
        .unzip();
    let (len, offset) = (usize::from(input.len % 4096), input.offset.get() as usize);
    let data = Vec::from_iter(1..=len as i16);
    let mut target = data.clone();

    let addressable = shape.iter().try_fold(1isize, |count, &len| {
        count.checked_mul(len.max(1).try_into().ok()?)
    });
    let count = addressable.map(|_| shape.iter().product::<usize>());
    assert_eq!(View::new(&data, &shape).is_ok(), count == Some(len));
    assert_eq!(
        ViewMut::new(&mut target, &shape).is_ok(),
        count == Some(len)
    );

    let many = count.is_some_and(|count| count > 8192);
    let positions = count.map(|_| positions(offset, &shape, &strides, many));
    let positions = positions.filter(|all| all.iter().all(|at| (0..len as i128).contains(at)));
    let view = View::strided(&data, offset, &shape, &strides);
    let writable = ViewMut::strided(&mut target, offset, &shape, &strides).is_ok();
    assert_eq!(view.is_ok(), positions.is_some());
    let (Ok(view), Some(positions), false) = (view, positions, many) else {
        // Out of bounds, or with more elements than the buffer has.
        return assert!(!writable);
    };
    assert!(!writable || HashSet::<_>::from_iter(&positions).len() == positions.len());

    let negated = Vec::from_iter(positions.iter().map(|&at| -data[at as usize]));
    let zero = View::new(&[0u8], &[]).unwrap();
    for cx in contexts() {
        let result = quantlane::widening_sub(&cx, &zero, &view, Overflow::Wrap);
        assert_array(result.unwrap(), &shape, &negated);
        if writable {
            let (mut target, mut expected) = (data.clone(), data.clone());
            let mut out = ViewMut::strided(&mut target, offset, &shape, &strides).unwrap();
            quantlane::widening_sub_into(&cx, &zero, &view, Overflow::Wrap, &mut out).unwrap();
            positions.iter().for_each(|&at| expected[at as usize] *= -1);
            assert_eq!(target, expected);
        }
    }
}
