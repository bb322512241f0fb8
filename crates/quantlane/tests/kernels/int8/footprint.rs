//! The memory of packed weights, and of a call's scratch space.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use quantlane::{
    Array, Conv2dOptions, LayerOptions, ModelFile, QConv2d, QLinear, QParams, QWeights, View,
};

use super::gaussian;
// The allocations of other threads would go uncounted.
use crate::support::unthreaded;

thread_local! {
    /// The bytes that this thread has allocated and not freed.
    static LIVE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        let block = unsafe { System.alloc(layout) };
        if !block.is_null() {
            LIVE.set(LIVE.get() + layout.size() as isize);
            PEAK.set(PEAK.get().max(LIVE.get()));
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as isize);
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn packed_linear_weights_take_little_over_a_byte_each() {
    for shape in [[1536, 384], [384, 1536], [1024, 1024], [3072, 768]] {
        let weights = gaussian(&shape);
        for cx in unthreaded() {
            let before = LIVE.get();
            let layer = QLinear::new(&cx, &weights).unwrap();
            let (held, reported) = ((LIVE.get() - before) as usize, layer.size_in_bytes());
            let each = held as f64 / weights.codes().len() as f64;
            assert!(
                each <= 1.25,
                "{each} bytes a weight for {shape:?} on {cx:?}"
            );
            assert!(
                held.abs_diff(reported) < held / 100,
                "{held} bytes, reported as {reported}"
            );
        }
    }
}

/// Checks that `forward` needs no more scratch for eight times the batch of `shape`.
#[track_caller]
fn assert_flat(shape: &[usize], forward: impl Fn(&View<f32>) -> quantlane::Result<Array<f32>>) {
    let [small, large] = [1, 8].map(|times| {
        let shape = [&[times * shape[0]], &shape[1..]].concat();
        let x = vec![1.0; shape.iter().product()];
        let x = View::new(&x, &shape).unwrap();
        PEAK.set(LIVE.get());
        let _output = forward(&x).unwrap();
        PEAK.get() - LIVE.get()
    });
    assert!(
        0 < large && large <= small,
        "scratch went from {small} to {large} bytes"
    );
}

#[test]
fn scratch_does_not_grow_with_the_batch() {
    let fixed = LayerOptions::new().with_input(QParams::u8(0.1, 3).unwrap());
    for cx in unthreaded() {
        for options in [LayerOptions::new(), fixed] {
            let layer = QLinear::new(&cx, &gaussian(&[20, 50]))
                .unwrap()
                .with_options(options)
                .unwrap();
            assert_flat(&[384, 50], |x| layer.forward(&cx, x));
            for filters in [
                [16, 16, 3, 3],
                [32, 1, 3, 3],
                [8, 16, 1, 1],
                [16, 1, 3, 3],
                [4, 8, 2, 2],
            ] {
                let groups = Conv2dOptions::new().with_groups(16 / filters[1]);
                let layer = QConv2d::new(&cx, &gaussian(&filters), groups)
                    .unwrap()
                    .with_options(options)
                    .unwrap();
                assert_flat(&[1, 16, 9, 9], |x| layer.forward(&cx, x));
            }
        }
    }
}

/// What `call` gives, and the most memory that it held at once.
fn peak_of<T>(call: impl FnOnce() -> T) -> (T, usize) {
    let before = LIVE.get();
    PEAK.set(before);
    (call(), (PEAK.get() - before) as usize)
}

#[test]
fn quantizing_holds_no_copy_of_the_floats() {
    let (channels, depth) = (3001, 1024);
    let value = |i: usize| ((i % 255) as f32 - 127.0) * (1 << (i / depth % 7)) as f32;
    let floats = Vec::from_iter((0..channels * depth).map(value));
    let last = (channels - 1) * depth;
    let flipped =
        View::strided(&floats, last, &[channels, depth], &[-(depth as isize), 1]).unwrap();
    let cx = unthreaded().next().unwrap();
    let (weights, peak) = peak_of(|| QWeights::from_float(&cx, &flipped, None, None).unwrap());
    assert!(peak < floats.len() * 3 / 2, "{peak} bytes");
    let rows = weights.codes().chunks(depth).zip(weights.scales());
    for ((codes, scale), floats) in rows.zip(floats.chunks(depth).rev()) {
        assert!(
            codes
                .iter()
                .map(|&code| f32::from(code) * scale)
                .eq(floats.iter().copied())
        );
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "WASI has no temporary folder")]
fn saving_and_loading_hold_no_copy_of_the_file() {
    let (mut file, table) = (ModelFile::new(), vec![0.5; 1 << 20]);
    file.insert_tensor("table", &table[..].into()).unwrap();
    let (size, folder) = (size_of_val(&table[..]), tempfile::tempdir().unwrap());
    let path = folder.path().join("model");
    let ((), peak) = peak_of(|| file.save(&path).unwrap());
    assert!(peak < size / 20, "{peak} bytes to save");
    let (loaded, peak) = peak_of(|| ModelFile::load(&path).unwrap());
    assert!(peak < size + size / 20, "{peak} bytes to load");
    assert!(loaded.tensor("table").unwrap().into_vec() == table);
}
