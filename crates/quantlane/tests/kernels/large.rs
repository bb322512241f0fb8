//! Offsets past 2^32, and tensors of up to 1 GiB.

use std::time::Instant;

use quantlane::{
    Activation, Array, Context, Overflow, QParams, Quantized, ScatterMode, View, ViewMut,
};

use crate::buffer::Pages;
use crate::support::{Pool, Value, assert_array, contexts};

#[test]
fn offsets_that_pass_two_to_the_32() {
    const SHAPE: [usize; 2] = [4, 70];
    // Cut to 32 bits, this would be a small step to bytes that are zero.
    const FAR: isize = (1 << 32) + 1000;
    let layouts = [
        (0, [FAR, 1]),
        (3 * FAR as usize, [-FAR, 2]),
        (FAR as usize, [1, FAR / 64]),
    ];
    let values = Vec::from_iter((0..280).map(|i| (i % 251 + 1) as u8));
    let dense = View::new(&values, &SHAPE).unwrap();
    for (cx, (offset, strides)) in contexts().flat_map(|cx| layouts.map(|layout| (cx, layout))) {
        let mut pages = Pages::new(3 * FAR as usize + 200);
        let position =
            |i: isize| offset.wrapping_add_signed(i / 70 * strides[0] + i % 70 * strides[1]);
        let read = |pages: &Pages| Vec::from_iter((0..280).map(|i| pages[position(i)]));

        let packed = quantlane::interleave_4x4(&cx, &dense).unwrap();
        let mut far = ViewMut::strided(&mut pages, offset, &SHAPE, &strides).unwrap();
        quantlane::deinterleave_4x4_into(&cx, &packed.view(), 4, &mut far).unwrap();
        assert_eq!(read(&pages), values);

        let mut far = ViewMut::strided(&mut pages, offset, &SHAPE, &strides).unwrap();
        let repacked = quantlane::interleave_4x4(&cx, &far.view()).unwrap();
        assert_array(repacked, &[1, 280], &packed.into_vec());
        let difference = quantlane::widening_sub(&cx, &far.view(), &dense, Overflow::Wrap);
        assert_array(difference.unwrap(), &SHAPE, &[0; 280]);

        let index = View::from(&[3u8, 2, 1, 0]);
        quantlane::scatter_inplace(&cx, &mut far, 0, &index, &dense, ScatterMode::Overwrite)
            .unwrap();
        let mut far = Quantized::new(far, QParams::u8(1.0, 100).unwrap());
        quantlane::quantized_relu_inplace(&cx, &mut far).unwrap();
        let expected = values.chunks(70).rev().flatten().map(|&code| code.max(100));
        assert_eq!(read(&pages), Vec::from_iter(expected));
    }
}

/// Checks each element of what `op` returns, and prints the time that `op` took for one.
fn measure<T: Value>(
    name: &str,
    len: usize,
    op: impl FnOnce() -> Array<T>,
    expected: impl Fn(usize) -> T,
) {
    let start = Instant::now();
    let result = op();
    let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / len as f64;
    println!(
        "{name:>16} {:>5} MiB {nanoseconds:>7.3} ns per element",
        len >> 20
    );
    let result = result.into_vec();
    assert_eq!(result.len(), len);
    let wrong = (0..len).find(|&i| result[i] != expected(i));
    assert_eq!(wrong, None, "{name} is wrong at this position");
}

#[test]
#[ignore = "slow, and needs 3 GiB: run scripts/check/memory --large"]
fn up_to_a_gibibyte() {
    const WIDTH: usize = 1 << 13;
    let cx = Context::new().unwrap().with_threads(&Pool);
    // A hash, so that no misplaced tile holds the right values.
    let hash = |i: usize| (i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    let all = Vec::from_iter((0..1 << 30).map(hash));
    for len in (26..=30).map(|power| 1usize << power) {
        let (data, rows) = (&all[..len], len / WIDTH);
        let x = View::new(data, &[rows, WIDTH]).unwrap();

        let signed = View::<i8>::from(bytemuck::cast_slice(data));
        let relu = || quantlane::relu(&cx, &signed).unwrap();
        measure("relu", len, relu, |i| (hash(i) as i8).max(0));

        let transposed = View::strided(data, 0, &[rows, WIDTH], &[1, rows as isize]).unwrap();
        let sub = || quantlane::widening_sub(&cx, &x, &transposed, Overflow::Wrap).unwrap();
        measure("transposed sub", len, sub, |i| {
            i16::from(hash(i)) - i16::from(hash(i % WIDTH * rows + i / WIDTH))
        });

        let unit = QParams::u8(1.0, 0).unwrap();
        let q = Quantized::new(x.clone(), unit);
        let add = || {
            quantlane::quantized_add(&cx, &q, &q, unit, Activation::None)
                .unwrap()
                .into_codes()
        };
        measure("quantized_add", len, add, |i| hash(i).saturating_mul(2));

        let reversed = Vec::from_iter((0..rows as u32).rev());
        let index = View::from(&reversed[..]);
        let scatter = || quantlane::scatter(&cx, &x, 0, &index, &x, ScatterMode::Add).unwrap();
        measure("scatter", len, scatter, |i| {
            hash(i).wrapping_add(hash((rows - 1 - i / WIDTH) * WIDTH + i % WIDTH))
        });

        let interleave = || quantlane::interleave_4x4(&cx, &x).unwrap();
        measure("interleave_4x4", len, interleave, |i| {
            hash((i / (4 * WIDTH) * 4 + i % 4) * WIDTH + i / 4 % WIDTH)
        });
    }
}
