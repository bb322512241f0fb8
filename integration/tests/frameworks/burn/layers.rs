//! What is particular to Burn's layers.

use burn::module::{Module, Param};
use burn::tensor::{DType, Device, Int, IntDType, Tensor, TensorData};
use burn_nn::conv::Conv2dConfig;
use burn_nn::{BatchNormConfig, LinearConfig, LinearLayout, PaddingConfig2d};
use quantlane_burn::{
    ErrorKind, ModelFile, Overflow, QConv2d, QLinear, QWeights, Result, widening_sub,
};

/// It takes `[0, 255]` to `[510, 1020]`.
fn linear() -> Result<QLinear> {
    QLinear::from_weights(&QWeights::new(vec![1, 2, 3, 4], &[2, 2], &[1.0], None)?)
}

fn read<const D: usize>(x: Tensor<D>) -> Vec<f32> {
    x.into_data().iter().collect()
}

#[test]
fn a_linear_layer_takes_any_rank_and_an_empty_batch() -> Result<()> {
    fn check<const D: usize>(shape: [usize; D]) -> Result<()> {
        let rows = shape.iter().product::<usize>() / 2;
        let x = Tensor::<D>::from_data(
            TensorData::new([0f32, 255.0].repeat(rows), shape),
            &Device::flex(),
        );
        let y = linear()?.forward(x)?;
        assert_eq!(y.dims(), shape);
        assert_eq!(read(y), [510.0, 1020.0].repeat(rows));
        Ok(())
    }
    check([2])?;
    check([3, 2])?;
    check([0, 2])?;
    check([2, 1, 3, 1, 2])
}

#[test]
fn both_linear_layouts_give_a_row_for_each_output() -> Result<()> {
    for layout in [LinearLayout::Row, LinearLayout::Col] {
        let float = LinearConfig::new(3, 5)
            .with_layout(layout)
            .init(&Device::flex());
        assert_eq!(QLinear::from_float(&float)?.to_weights().shape(), [5, 3]);
    }
    Ok(())
}

#[test]
fn named_padding_is_burns_or_is_refused() -> Result<()> {
    use PaddingConfig2d::{Same, Valid};
    let device = Device::flex();
    // Integers that reach 255, and weights that reach 127, quantize exactly.
    let pixels: Vec<_> = (0..42).map(|i| 255.0 - 6.0 * i as f32).collect();
    let x = Tensor::<4>::from_data(TensorData::new(pixels, [1, 1, 6, 7]), &device);
    for (padding, kernel, stride, dilation) in [
        (Valid, [3, 2], [2, 1], [1, 1]),
        (Same, [3, 3], [1, 1], [1, 1]),
        (Same, [2, 4], [1, 1], [1, 1]),
        (Same, [3, 2], [1, 1], [2, 3]),
        (Same, [1, 3], [2, 1], [1, 1]),
    ] {
        let config = Conv2dConfig::new([1, 1], kernel)
            .with_padding(padding)
            .with_stride(stride)
            .with_dilation(dilation);
        let mut float = config.with_bias(false).init(&device);
        let taps: Vec<_> = (0..kernel[0] * kernel[1])
            .map(|i| 127.0 - 9.0 * i as f32)
            .collect();
        float.weight = Param::from_tensor(Tensor::from_data(
            TensorData::new(taps, float.weight.dims()),
            &device,
        ));
        let (found, expected) = (
            QConv2d::from_float(&float)?.forward(x.clone())?,
            float.forward(x.clone()),
        );
        assert_eq!(found.dims(), expected.dims(), "{float}");
        assert_eq!(read(found), read(expected), "{float}");
    }
    let strided = Conv2dConfig::new([1, 1], [3, 3])
        .with_padding(Same)
        .with_stride([1, 2]);
    let error = QConv2d::from_float(&strided.init(&device)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument);
    assert!(error.to_string().contains("Explicit"), "{error}");
    Ok(())
}

#[test]
fn a_head_trains_on_frozen_layers_in_one_module() -> Result<()> {
    #[derive(Module, Debug)]
    struct Model {
        stem: Vec<QConv2d>,
        frozen: QLinear,
        head: Param<Tensor<1>>,
    }

    let device = Device::flex().autodiff();
    let model = Model {
        stem: vec![QConv2d::from_float(
            &Conv2dConfig::new([1, 1], [1, 1]).init(&device),
        )?],
        frozen: linear()?,
        head: Param::from_tensor(Tensor::ones([2], &device)),
    };
    assert_eq!(model.num_params(), 2);
    assert_eq!(
        model.valid().stem[0].to_weights(),
        model.stem[0].to_weights()
    );

    let x = Tensor::<1>::from_data([0.0, 255.0], &device).require_grad();
    let error = model.frozen.forward(x.clone()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gradient);
    assert!(
        error.to_string().contains("set_require_grad(false)"),
        "{error}"
    );
    let features = model.frozen.forward(x.set_require_grad(false))?;
    let gradients = (model.head.val() * features).sum().backward();
    assert_eq!(read(model.head.grad(&gradients).unwrap()), [510.0, 1020.0]);
    Ok(())
}

#[test]
fn a_folded_norm_has_its_last_training_step() -> Result<()> {
    let device = Device::flex().autodiff();
    let norm = BatchNormConfig::new(2).with_momentum(0.5).init(&device);
    let step = |mean: f32| {
        let x = [[mean - 1.0; 2], [mean + 1.0; 2]];
        drop(norm.forward(Tensor::<2>::from_data(x, &device)));
    };
    step(8.0);
    std::thread::scope(|scope| drop(scope.spawn(|| step(100.0))));

    let linear = LinearConfig::new(3, 2).with_bias(false).init(&device);
    let layer = QLinear::from_float_with_norm(&linear, &norm)?;
    let expected = read(
        norm.valid()
            .forward(Tensor::<2>::zeros([1, 2], &Device::flex())),
    );
    let found = read(layer.forward(Tensor::<2>::zeros([1, 3], &Device::flex()))?);
    assert!(expected[0] < -10.0, "{expected:?}");
    assert!(
        (found[0] - expected[0]).abs() < 1e-3,
        "{found:?} for {expected:?}"
    );
    Ok(())
}

#[test]
fn a_folded_norm_refuses_an_input_that_burn_would_normalize_on_another_axis() -> Result<()> {
    let device = Device::flex();
    let (linear, norm) = (
        LinearConfig::new(3, 2).init(&device),
        BatchNormConfig::new(2).init(&device),
    );
    let x = Tensor::<3>::ones([4, 2, 3], &device);
    let layer = QLinear::from_float_with_norm(&linear, &norm)?;
    let error = layer.forward(x.clone()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Shape && error.to_string().contains("axis 1"),
        "{error}"
    );
    assert_eq!(layer.forward(x.clone().reshape([8, 3]))?.dims(), [8, 2]);
    assert_eq!(QLinear::from_float(&linear)?.forward(x)?.dims(), [4, 2, 2]);
    Ok(())
}

#[test]
fn an_i64_tensor_is_told_to_cast() -> Result<()> {
    let x = Tensor::<1, Int>::from_data([1i64], (&Device::flex(), DType::I64));
    let message = widening_sub(x.clone(), x.clone(), Overflow::Wrap)
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("cast(IntDType::U8)") && !message.contains("from_data"),
        "{message}"
    );
    let x = x.cast(IntDType::U8);
    assert_eq!(
        widening_sub(x.clone(), x, Overflow::Wrap)?.dtype(),
        DType::I16
    );
    Ok(())
}

#[test]
fn a_stored_tensor_has_its_own_rank() -> Result<()> {
    let mut file = quantlane::ModelFile::new();
    file.insert_tensor("scalar", &quantlane::View::new(&[2.5], &[])?)?;
    let file = ModelFile::from_bytes(&file.to_bytes()?)?;
    assert_eq!(read(file.tensor::<1>("scalar")?), [2.5]);
    assert_eq!(
        file.tensor::<2>("scalar").unwrap_err().kind(),
        ErrorKind::Shape
    );
    Ok(())
}
