//! Scatter with any indices: it adds them all, or refuses and writes nothing.

#![no_main]

use quantlane::{ErrorKind, ScatterMode, View, ViewMut};
use quantlane_fuzz::support::contexts;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Vec<Result<i8, i64>>)| {
    let (len, width) = (usize::from(input.0), usize::from(input.1 % 40));
    let widen = |index: &Result<i8, i64>| index.map_or_else(|any| any, i64::from);
    let index = Vec::from_iter(input.2.iter().map(widen));
    let updates = Vec::from_iter(1..=(index.len() * width) as i32);

    let valid = index
        .iter()
        .all(|i| (-(len as i64)..len as i64).contains(i));
    let mut expected = vec![0; len * width];
    for (i, update) in updates.iter().enumerate().filter(|_| valid) {
        let slice = index[i / width].rem_euclid(len as i64) as usize;
        expected[slice * width + i % width] += update;
    }

    let updates = View::new(&updates, &[index.len(), width]).unwrap();
    let index = View::from(&index[..]);
    for cx in contexts() {
        let mut data = vec![0; len * width];
        let mut x = ViewMut::new(&mut data, &[len, width]).unwrap();
        let status = quantlane::scatter_inplace(&cx, &mut x, 0, &index, &updates, ScatterMode::Add);
        assert_eq!(
            status.err().map(|error| error.kind()),
            (!valid).then_some(ErrorKind::Index)
        );
        assert_eq!(data, expected);
    }
});
