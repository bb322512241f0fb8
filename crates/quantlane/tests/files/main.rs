//! What turns a float model into a stored quantized one: calibration and model files.

mod adapter;
mod calibration;
mod checksum;
mod disk;
mod fixture;
mod norm;
mod onnx;
mod outliers;
mod refusals;
mod round_trips;

use quantlane::{Context, ErrorKind, Isa, Result};

fn contexts() -> impl Iterator<Item = Context<'static>> {
    Isa::available().map(|isa| Context::for_isa(isa).unwrap())
}

fn bits(values: Vec<f32>) -> Vec<u32> {
    values.into_iter().map(f32::to_bits).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.expect_err(words);
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "{error:?} lacks {words:?}"
    );
}
