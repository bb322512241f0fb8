//! What is particular to candle's layers.

use candle_core::Device::Cpu;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::{BatchNorm, Linear};
use quantlane_candle::{
    self as ql, Conv2dOptions, ErrorKind, QConv2d, QLinear, QParams, QWeights, Quantized,
};

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    ql::error_kind(&result.err()?)
}

/// It takes ones to `[3, 7]`.
fn linear() -> Result<QLinear> {
    QLinear::from_weights(&QWeights::new(vec![1, 2, 3, 4], &[2, 2], &[1.0], None).unwrap())
}

fn conv() -> Result<QConv2d> {
    let weights = QWeights::new(vec![1, 2], &[2, 1, 1, 1], &[1.0], None).unwrap();
    QConv2d::from_weights(&weights, Conv2dOptions::new())
}

#[test]
fn a_linear_layer_takes_any_rank_and_an_empty_batch() -> Result<()> {
    for shape in [&[2][..], &[3, 2], &[0, 2], &[2, 3, 2], &[2, 1, 3, 1, 2]] {
        let codes = Tensor::ones(shape, DType::U8, &Cpu)?;
        let y = linear()?.forward(&Quantized::new(codes, QParams::u8(1.0, 0).unwrap()))?;
        assert_eq!(y.dims(), shape);
        assert_eq!(
            y.flatten_all()?.to_vec1::<f32>()?,
            [3.0, 7.0].repeat(y.elem_count() / 2)
        );
    }
    assert_eq!(
        kind(linear()?.forward(&Tensor::new(1f32, &Cpu)?)),
        Some(ErrorKind::Shape)
    );
    assert_eq!(
        kind(conv()?.forward(&Tensor::new(&[[[1f32]]], &Cpu)?)),
        Some(ErrorKind::Shape)
    );
    Ok(())
}

#[test]
fn layers_are_modules_that_run_on_tracked_input() -> Result<()> {
    let model = candle_nn::seq().add(conv()?).add(linear()?);
    let x = Var::new(&[[[[0f32, 255.0]]]], &Cpu)?;
    let y = x.apply(&model)?;
    assert_eq!(
        y.flatten_all()?.to_vec1::<f32>()?,
        [510.0, 1020.0, 1020.0, 2040.0]
    );
    // Another path to `x` must not hide the one that is cut.
    assert_eq!(
        kind(y.broadcast_add(&x)?.sum_all()?.backward()),
        Some(ErrorKind::Gradient)
    );
    Ok(())
}

#[test]
fn a_tracked_input_gives_the_same_layout() -> Result<()> {
    let x = Var::ones((1, 1, 3, 4), DType::F32, &Cpu)?;
    for x in [x.as_tensor(), &x.detach()] {
        let y = conv()?.forward(x)?;
        assert_eq!(y.track_op(), x.track_op());
        assert!(y.permute((0, 2, 3, 1))?.is_contiguous());
    }
    Ok(())
}

#[test]
fn codes_cast_from_a_tracked_tensor_are_refused() -> Result<()> {
    let codes = Var::new(&[1f32, 2.0], &Cpu)?.to_dtype(DType::U8)?;
    let x = Quantized::new(codes, QParams::u8(1.0, 0).unwrap());
    assert_eq!(kind(linear()?.forward(&x)), Some(ErrorKind::Gradient));
    Ok(())
}

#[test]
fn a_head_trains_on_a_frozen_layer() -> Result<()> {
    let features = linear()?.forward(&Tensor::new(&[0f32, 255.0], &Cpu)?)?;
    let head = Var::ones(2, DType::F32, &Cpu)?;
    let gradients = head.mul(&features)?.sum_all()?.backward()?;
    assert_eq!(
        gradients.get(&head).unwrap().to_vec1::<f32>()?,
        [510.0, 1020.0]
    );
    Ok(())
}

#[test]
fn relu_of_a_channels_last_image_keeps_its_gradient() -> Result<()> {
    let x = Var::new(&[[[[-1f32, 2.0], [3.0, -4.0], [5.0, 6.0]]]], &Cpu)?;
    let weights = Tensor::arange(1f32, 7.0, &Cpu)?.reshape((1, 2, 1, 3))?;
    let y = ql::leaky_relu(&x.permute((0, 3, 1, 2))?, 0.5)?;
    let gradients = (y * weights)?.sum_all()?.backward()?;
    assert_eq!(
        gradients.get(&x).unwrap().flatten_all()?.to_vec1::<f32>()?,
        [0.5, 4.0, 2.0, 2.5, 3.0, 6.0]
    );
    Ok(())
}

#[test]
fn a_folded_norm_refuses_an_input_that_candle_would_normalize_on_another_axis() -> Result<()> {
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Cpu);
    let norm = BatchNorm::new_no_bias(2, ones(&[2])?, ones(&[2])?, 0.0)?;
    let layer = QLinear::from_float_with_norm(&Linear::new(ones(&[2, 3])?, None), &norm)?;
    assert_eq!(
        kind(layer.forward(&ones(&[4, 2, 3])?)),
        Some(ErrorKind::Shape)
    );
    assert_eq!(layer.forward(&ones(&[8, 3])?)?.dims(), [8, 2]);
    Ok(())
}

#[test]
fn parameters_that_only_candle_allows() -> Result<()> {
    let (weight, bias) = (
        Tensor::new(&[[127f32], [254.0]], &Cpu)?,
        Tensor::new(&[[3f32, 5.0]], &Cpu)?,
    );
    let (mean, variance) = (
        Tensor::new(&[1f32, 1.0], &Cpu)?,
        Tensor::new(&[4f32, 16.0], &Cpu)?,
    );
    let norm = BatchNorm::new_no_bias(2, mean, variance, 0.0)?;
    let folded =
        QLinear::from_float_with_norm(&Linear::new(weight.clone(), Some(bias.clone())), &norm)?
            .to_weights();
    assert_eq!(
        (folded.scales(), folded.bias()),
        (&[0.5; 2][..], &[1.0; 2][..])
    );

    let refusal = |weight, bias| kind(QLinear::from_float(&Linear::new(weight, bias)));
    assert_eq!(
        refusal(weight.clone(), Some(bias.t()?)),
        Some(ErrorKind::Shape)
    );
    assert_eq!(refusal(weight.unsqueeze(0)?, None), Some(ErrorKind::Shape));
    assert_eq!(
        refusal(weight.to_dtype(DType::U8)?, None),
        Some(ErrorKind::DType)
    );
    assert_eq!(
        refusal(weight, Some(bias.to_dtype(DType::U8)?)),
        Some(ErrorKind::DType)
    );
    Ok(())
}
