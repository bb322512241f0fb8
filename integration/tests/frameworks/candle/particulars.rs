//! What only candle has: shared mutable storage, ranks known at run time, and its modules.

use candle_core::{D, DType, Device::Cpu, Module, Result, Tensor, Var};
use quantlane_candle::ScatterMode::Add;
use quantlane_candle::{self as ql, Activation, ErrorKind, Overflow, QParams, Quantized};

use super::Candle;
use crate::framework::Tensor as _;
use crate::host;
use crate::layouts::Layout;
use crate::op::Op;

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    ql::error_kind(&result.err()?)
}

#[test]
fn a_write_in_place_reaches_the_parent_and_only_the_viewed_part() -> Result<()> {
    let parent = Tensor::new(&[[-1f32, -2.0, -3.0], [-4.0, 5.0, -6.0]], &Cpu)?;
    ql::relu_inplace(&parent.narrow(1, 1, 1)?)?;
    assert_eq!(
        parent.to_vec2::<f32>()?,
        [[-1.0, 0.0, -3.0], [-4.0, 5.0, -6.0]]
    );
    Ok(())
}

#[test]
fn an_overlapping_tensor_is_refused_in_place() {
    for layout in Layout::ALL.into_iter().filter(|layout| layout.overlaps()) {
        for op in [Op::Relu, Op::LeakyRelu(0.5), Op::scatter(0, &[1, 0], Add)] {
            let [mut x, updates] =
                [0, 1].map(|seed| layout.sample::<Candle>(host::DType::F32, [2, 3, 4], seed));
            let before = x.read();
            assert_eq!(
                x.ours_inplace(&op, &[updates]).unwrap_err().kind,
                ErrorKind::Shape
            );
            assert_eq!(x.read(), before, "{op:?}, {layout:?}");
        }
    }
}

#[test]
fn a_tracked_tensor_is_refused_in_place() -> Result<()> {
    let var = Var::new(&[-1f32, 2.0], &Cpu)?;
    let (plain, index) = (
        Tensor::new(&[-1f32, 2.0], &Cpu)?,
        Tensor::new(&[1u32, 0], &Cpu)?,
    );
    for tracked in [var.as_tensor().clone(), var.affine(1.0, 0.0)?] {
        for result in [
            ql::relu_inplace(&tracked),
            ql::leaky_relu_inplace(&tracked, 0.5),
            ql::scatter_inplace(&tracked, 0, &index, &plain, Add),
            ql::scatter_inplace(&plain, 0, &index, &tracked, Add),
        ] {
            assert_eq!(kind(result), Some(ErrorKind::Gradient));
        }
        assert_eq!(tracked.to_vec1::<f32>()?, [-1.0, 2.0]);
        assert_eq!(plain.to_vec1::<f32>()?, [-1.0, 2.0]);
    }
    Ok(())
}

/// candle locks storage, so a careless adapter would wait for itself here.
#[test]
fn scatter_in_place_from_its_own_storage_is_right_or_refused() -> Result<()> {
    let t = Tensor::new(&[1i64, 2, 3, 4], &Cpu)?;
    let (head, index) = (t.narrow(0, 0, 2)?, Tensor::new(&[1i64, 2], &Cpu)?);
    for (index, updates) in [(&index, &head), (&head, &index)] {
        t.slice_set(&Tensor::new(&[1i64, 2, 3, 4], &Cpu)?, 0, 0)?;
        match ql::scatter_inplace(&t, 0, index, updates, Add) {
            Ok(()) => assert_eq!(t.to_vec1::<i64>()?, [1, 3, 5, 4]),
            Err(error) => {
                assert!(ql::error_kind(&error).is_some(), "{error}");
                assert_eq!(t.to_vec1::<i64>()?, [1, 2, 3, 4]);
            }
        }
    }
    Ok(())
}

#[test]
fn an_index_may_be_a_strided_column_but_not_a_matrix() -> Result<()> {
    let (x, updates) = (
        Tensor::new(&[0f32; 3], &Cpu)?,
        Tensor::new(&[1f32, 2.0], &Cpu)?,
    );
    let matrix = Tensor::new(&[[9u32, 2], [9, 0]], &Cpu)?;
    let y = ql::scatter(&x, D::Minus1, &matrix.narrow(1, 1, 1)?, &updates, Add)?;
    assert_eq!(y.to_vec1::<f32>()?, [2.0, 0.0, 1.0]);
    assert_eq!(
        kind(ql::scatter(&x, 0, &matrix, &updates, Add)),
        Some(ErrorKind::Shape)
    );
    Ok(())
}

#[test]
fn types_that_burn_refuses_at_compile_time_are_errors() -> Result<()> {
    let (floats, ints) = (Tensor::new(&[0f32], &Cpu)?, Tensor::new(&[0i32], &Cpu)?);
    for result in [
        ql::leaky_relu(&ints, 0.5),
        ql::widening_sub(&floats, &floats, Overflow::Wrap),
        ql::scatter(&floats, 0, &floats, &floats, Add),
        ql::quantize(&floats, QParams::i8(1.0, 0).unwrap()).map(Quantized::into_codes),
    ] {
        assert_eq!(kind(result), Some(ErrorKind::DType));
    }
    Ok(())
}

#[test]
fn a_kind_survives_added_context() -> Result<()> {
    let error = ql::interleave_4x4(&Tensor::new(&[0u8], &Cpu)?).unwrap_err();
    assert_eq!(
        ql::error_kind(&error.context("in a layer").bt()),
        Some(ErrorKind::Shape)
    );
    assert_eq!(ql::error_kind(&candle_core::Error::msg("not ours")), None);
    Ok(())
}

#[test]
fn channels_last_images_add_as_row_major_ones_do() -> Result<()> {
    let image = Tensor::arange(0u8, 120, &Cpu)?
        .reshape((2, 4, 5, 3))?
        .permute((0, 3, 1, 2))?;
    let codes = Quantized::new(image.clone(), QParams::u8(1.0, 0).unwrap());
    let sum = ql::quantized_add(&codes, &codes, *codes.params(), Activation::None)?;
    let expected = (&image + &image)?;
    assert_eq!(sum.codes().dims(), expected.dims());
    assert_eq!(
        sum.codes().flatten_all()?.to_vec1::<u8>()?,
        expected.flatten_all()?.to_vec1::<u8>()?
    );
    Ok(())
}

#[test]
fn the_modules_drop_into_a_sequential() -> Result<()> {
    let linear = candle_nn::Linear::new((Tensor::eye(3, DType::F32, &Cpu)? - 0.5)?, None);
    let ours = candle_nn::seq()
        .add(ql::LeakyRelu::new(0.25))
        .add(linear.clone())
        .add(ql::Relu::new());
    let twin = candle_nn::seq()
        .add(candle_nn::Activation::LeakyRelu(0.25))
        .add(linear)
        .add(candle_nn::Activation::Relu);
    let x = Tensor::new(&[[-4f32, 1.0, 3.0], [2.0, -8.0, -1.0]], &Cpu)?;
    assert_eq!(
        ours.forward(&x)?.to_vec2::<f32>()?,
        twin.forward(&x)?.to_vec2::<f32>()?
    );
    Ok(())
}
