//! The runner must fail when it should.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use quantlane::{Context, ErrorKind, Isa};
use safetensors::tensor::TensorView;

use crate::value::Value;
use crate::{case, kernels};

const RELU: &str = r#"{"op": "leaky_relu", "slope": 0}"#;

/// Writes a folder of one case and runs it.
fn run(attributes: &str, x: f32, expected: f32) -> Result<()> {
    let values = [("only/x", x), ("only/expected", expected)]
        .map(|(name, v)| (name, Value::new(&[v], &[1])));
    let mut views = Vec::new();
    for (name, value) in &values {
        views.push((
            *name,
            TensorView::new(value.dtype, value.shape.clone(), &value.bytes)?,
        ));
    }
    let metadata = HashMap::from([("only".to_owned(), attributes.to_owned())]);
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("one.safetensors"),
        safetensors::serialize(views, Some(metadata))?,
    )?;
    let cx = Context::for_isa(Isa::Portable)?;
    case::load(folder.path())?
        .iter()
        .try_for_each(|case| kernels::run(&cx, case))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = format!("{:#}", result.unwrap_err());
    assert!(message.contains(words), "{message}");
}

#[test]
fn floats_compare_by_bits_but_for_nan() -> Result<()> {
    assert_fails(run(RELU, -1.0, -0.0), "element 0");
    assert_fails(run(RELU, 1.0, f32::NAN), "element 0");
    run(RELU, f32::NAN, -f32::NAN)
}

#[test]
fn an_unknown_operation_fails() {
    assert_fails(run(r#"{"op": "softmax"}"#, 1.0, 1.0), "softmax");
}

#[test]
fn a_missing_or_different_error_fails() {
    let relu = r#"{"op": "leaky_relu", "slope": 0, "error": "shape"}"#;
    assert_fails(run(relu, 1.0, 1.0), "an answer, not a Shape error");
    let interleave = r#"{"op": "interleave_4x4", "error": "index"}"#;
    assert_fails(run(interleave, 1.0, 1.0), "a Shape error, not Index");
}

#[test]
fn a_write_before_an_error_fails() {
    let case = case::Case {
        name: String::new(),
        op: case::Op::Interleave,
        operands: Default::default(),
        expected: Err(ErrorKind::Shape),
    };
    let [before, after] = [1u8, 2].map(|element| Value::new(&[element], &[1]));
    assert_fails(
        case.check_write("into", Err(ErrorKind::Shape), &before, after),
        "wrote",
    );
}

#[test]
fn an_empty_folder_fails() -> Result<()> {
    assert_fails(case::load(tempfile::tempdir()?.path()), "holds no vectors");
    Ok(())
}

#[test]
fn an_expected_instruction_set_must_have_run() -> Result<()> {
    let ran = [Isa::Portable, Isa::Avx2];
    assert_fails(crate::require("portable,neon", &ran), "NEON");
    assert_fails(crate::require("avx3", &ran), "avx3");
    crate::require("portable, avx2", &ran)
}
