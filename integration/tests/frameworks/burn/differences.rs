//! Where we knowingly differ from Burn. If one of these fails, the docs' table is out of date.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::tensor::quantization::{QuantScheme, QuantValue};
use burn::tensor::{Device, IndexingUpdateOp, Int, Tensor, activation};
use quantlane_burn::{self as ql, QParams, Result, ScatterMode};

fn floats<const N: usize>(values: [f32; N]) -> Tensor<1> {
    Tensor::from_data(values, &Device::flex())
}

fn read(x: Tensor<1>) -> Vec<f32> {
    x.into_data().iter().collect()
}

#[test]
fn relu_of_nan_is_no_different() -> Result<()> {
    assert!(read(ql::relu(floats([f32::NAN]))?)[0].is_nan());
    assert!(read(activation::relu(floats([f32::NAN])))[0].is_nan());
    Ok(())
}

#[test]
fn relu_of_negative_zero() -> Result<()> {
    assert_eq!(
        read(ql::relu(floats([-0.0]))?)[0].to_bits(),
        (-0f32).to_bits()
    );
    assert_eq!(read(activation::relu(floats([-0.0])))[0].to_bits(), 0);
    Ok(())
}

#[test]
fn the_gradient_at_zero_differs_only_with_a_slope() -> Result<()> {
    let leaf = || Tensor::<1>::from_data([0f32], &Device::flex().autodiff()).require_grad();
    let gradient = |f: fn(Tensor<1>) -> Tensor<1>| {
        let x = leaf();
        read(x.grad(&f(x.clone()).backward()).unwrap())[0]
    };
    assert_eq!(gradient(|x| ql::relu(x).unwrap()), 0.0);
    assert_eq!(gradient(activation::relu), 0.0);
    assert_eq!(gradient(|x| ql::leaky_relu(x, 0.25).unwrap()), 0.25);
    assert_eq!(gradient(|x| activation::leaky_relu(x, 0.25)), 1.0);
    Ok(())
}

#[test]
fn rounding_of_ties() -> Result<()> {
    // The last value gives Burn's quantizer a scale of 1.
    let x = floats([0.5, 1.5, 2.5, -2.5, 127.0]);
    let even = [0.0, 2.0, 2.0, -2.0, 127.0];
    assert_eq!(
        read(ql::dequantize(ql::quantize(
            x.clone(),
            QParams::i8(1.0, 0)?
        )?)?),
        even
    );
    assert_eq!(read(x.clone().round()), even);
    let theirs = x.quantize_dynamic(&QuantScheme::default().with_value(QuantValue::Q8S));
    assert_eq!(read(theirs.dequantize()), [1.0, 2.0, 3.0, -3.0, 127.0]);
    Ok(())
}

#[test]
fn a_negative_index() -> Result<()> {
    let (x, update) = (floats([1.0, 2.0]), floats([5.0]));
    let index = Tensor::<1, Int>::from_data([-1], &Device::flex());
    let ours = ql::scatter(
        x.clone(),
        0,
        index.clone(),
        update.clone(),
        ScatterMode::Add,
    )?;
    assert_eq!(read(ours), [1.0, 7.0]);
    let theirs = || x.select_assign(0, index, update, IndexingUpdateOp::Add);
    assert!(catch_unwind(AssertUnwindSafe(theirs)).is_err());
    Ok(())
}
