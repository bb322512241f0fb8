//! Where we knowingly differ from candle. If one of these fails, the docs' table is out of date.

use candle_core::{DType, Device::Cpu, Result, Tensor, Var};
use quantlane_candle::{self as ql, QParams, ScatterMode::Add};

#[test]
fn relu_of_nan() -> Result<()> {
    let x = Tensor::new(f32::NAN, &Cpu)?;
    assert!(ql::relu(&x)?.to_scalar::<f32>()?.is_nan());
    assert_eq!(x.relu()?.to_scalar::<f32>()?, 0.0);
    Ok(())
}

/// candle calls `f32::max`, which may return either zero: on x86-64 it gives `+0` when optimized and
/// `-0` when not. Ours is `-0` in every build.
#[test]
fn relu_of_negative_zero() -> Result<()> {
    let x = Tensor::new(-0f32, &Cpu)?;
    assert_eq!(
        ql::relu(&x)?.to_scalar::<f32>()?.to_bits(),
        (-0f32).to_bits()
    );
    assert_eq!(x.relu()?.to_scalar::<f32>()?, 0.0);
    Ok(())
}

#[test]
fn relus_gradient_at_zero() -> Result<()> {
    let x = Var::new(0f32, &Cpu)?;
    let gradient = |y: Tensor| y.backward()?.get(&x).unwrap().to_scalar::<f32>();
    assert_eq!(gradient(ql::relu(&x)?)?, 0.0);
    assert_eq!(gradient(x.relu()?)?, 1.0);
    Ok(())
}

#[test]
fn rounding_of_ties() -> Result<()> {
    let x = Tensor::new(&[0.5f32, 1.5, 2.5], &Cpu)?;
    let ours = ql::quantize(&x, QParams::u8(1.0, 0).unwrap())?;
    assert_eq!(ours.codes().to_vec1::<u8>()?, [0, 2, 2]);
    assert_eq!(x.round()?.to_vec1::<f32>()?, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_negative_index() -> Result<()> {
    let (x, update) = (
        Tensor::new(&[1f32, 2.0], &Cpu)?,
        Tensor::new(&[5f32], &Cpu)?,
    );
    let index = Tensor::new(&[-1i64], &Cpu)?;
    assert_eq!(
        ql::scatter(&x, 0, &index, &update, Add)?.to_vec1::<f32>()?,
        [1.0, 7.0]
    );
    assert!(x.index_add(&index, &update, 0).is_err());
    Ok(())
}

#[test]
fn an_index_at_its_types_maximum() -> Result<()> {
    let (x, update) = (
        Tensor::zeros(256, DType::F32, &Cpu)?,
        Tensor::new(&[5f32], &Cpu)?,
    );
    let index = Tensor::new(&[u8::MAX], &Cpu)?;
    assert_eq!(
        ql::scatter(&x, 0, &index, &update, Add)?.to_vec1::<f32>()?[255],
        5.0
    );
    assert_eq!(
        x.index_add(&index, &update, 0)?.to_vec1::<f32>()?,
        [0.0; 256]
    );
    Ok(())
}
