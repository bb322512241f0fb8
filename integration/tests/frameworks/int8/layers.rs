//! The layers against the built-in f32 ones, and what they promise about batches and threads.

use quantlane::{Activation, Conv2dOptions, LayerOptions, QParams};

use super::{Image, Spec, assert_identical};
use crate::framework::Tensor;
use crate::host::DType::{self, F32};
use crate::host::Host;

in_both_frameworks!(images:
    linear_layers_are_within_the_bound,
    convolutions_are_within_the_bound,
    every_float_type_gives_the_same_weights,
    fused_steps_equal_separate_ones,
    a_fused_residual_equals_separate_steps,
    a_batch_axis_of_stride_zero,
    a_row_does_not_depend_on_its_batch,
    an_image_does_not_depend_on_its_batch,
    threads_share_a_layer,
    calibration,
);

fn both_kinds() -> [Spec; 2] {
    [
        Spec::linear(33, 19),
        Spec::conv([17, 5, 3, 3], Conv2dOptions::new().with_padding([1; 4])),
    ]
}

/// Checks `spec`, with and without its bias and a batch norm, against [`Spec::error_bound`].
fn assert_within_bound<I: Image>(spec: &Spec) {
    // Dynamic quantization spans one row or image, which lies within the range of all samples.
    let (low, high) = F32.range();
    let params = QParams::u8_spanning(low as f32, high as f32).unwrap();
    let unbiased = Spec {
        bias: None,
        ..spec.clone()
    };
    let images = I::layouts(F32, spec.input());
    for spec in [
        spec.clone(),
        spec.clone().with_norm(),
        unbiased.clone().with_norm(),
        unbiased,
    ] {
        let layers = [LayerOptions::new(), LayerOptions::new().with_input(params)]
            .map(|options| I::layer(&spec, options).unwrap());
        let bounds: Vec<_> = (0..spec.shape[0])
            .map(|channel| spec.error_bound(channel, high, params.scale().into()))
            .collect();
        for x in &images {
            let case = (spec.shape, spec.conv, spec.norm.is_some(), x.strides());
            let expected = x.centred(0, F32).builtin(&spec);
            let (shape, values) = (expected.shape(), expected.read().values);
            let run = if spec.conv.is_some() {
                shape[2] * shape[3]
            } else {
                1
            };
            let bound = |i: usize| bounds[i / run % bounds.len()];
            let telling = values
                .iter()
                .enumerate()
                .filter(|&(i, y)| y.abs() > 2.0 * bound(i));
            assert!(
                telling.count() > values.len() / 4,
                "{case:?}: the bound is too loose to fail"
            );
            for layer in &layers {
                let y = x.forward(layer).unwrap();
                assert_eq!((y.shape(), y.rows().dtype()), (shape, F32), "{case:?}");
                for (i, (found, expected)) in y.read().values.iter().zip(&values).enumerate() {
                    assert!(
                        (found - expected).abs() <= bound(i),
                        "{case:?}: [{i}] is {found}, not {expected} ± {}",
                        bound(i)
                    );
                }
            }
        }
    }
}

fn linear_layers_are_within_the_bound<I: Image>() {
    // The square one would pass with its weights transposed if only shapes were checked.
    for (inputs, outputs) in [(3, 2), (16, 16), (67, 35)] {
        assert_within_bound::<I>(&Spec::linear(inputs, outputs));
    }
}

fn convolutions_are_within_the_bound<I: Image>() {
    Spec::convolutions::<I>()
        .iter()
        .for_each(assert_within_bound::<I>);
}

fn every_float_type_gives_the_same_weights<I: Image>() {
    for spec in both_kinds().map(Spec::with_norm) {
        let weights = |dtype| {
            I::weights(
                &I::layer(
                    &Spec {
                        dtype,
                        ..spec.clone()
                    },
                    LayerOptions::new(),
                )
                .unwrap(),
            )
        };
        for dtype in DType::FLOATS {
            assert_eq!(weights(dtype), weights(F32), "{dtype:?}");
        }
    }
}

fn fused_steps_equal_separate_ones<I: Image>() {
    let (input, output) = (
        QParams::u8(0.25, 128).unwrap(),
        QParams::u8(0.75, 9).unwrap(),
    );
    let options = LayerOptions::new()
        .with_input(input)
        .with_output(output)
        .with_activation(Activation::Relu);
    for spec in both_kinds() {
        let (plain, fused) = (
            I::layer(&spec, LayerOptions::new()).unwrap(),
            I::layer(&spec, options).unwrap(),
        );
        for x in I::layouts(F32, spec.input()) {
            let codes = x.quantize(input).unwrap();
            let y = codes.forward(&plain).unwrap().relu().unwrap();
            for x in [&x, &codes] {
                assert_eq!(x.forward(&fused).unwrap().read(), y.read());
                assert_identical(
                    &x.forward_quantized(&fused).unwrap(),
                    &y.quantize(output).unwrap(),
                );
            }
        }
    }
}

fn a_fused_residual_equals_separate_steps<I: Image>() {
    let [output, sum, coarse] =
        [(0.75, 90), (1.5, 100), (0.5, 128)].map(|(scale, zero)| QParams::u8(scale, zero).unwrap());
    let options = LayerOptions::new()
        .with_output(output)
        .with_activation(Activation::Relu);
    for spec in both_kinds() {
        let (plain, fused) = (
            I::layer(&spec, LayerOptions::new()).unwrap(),
            I::layer(&spec, options).unwrap(),
        );
        let x = I::sample(F32, spec.input(), 0);
        let y = x.forward(&plain).unwrap();
        for floats in I::layouts(F32, y.shape()) {
            let codes = floats.quantize(coarse).unwrap();
            for (residual, values) in [
                (&floats, floats.clone()),
                (&codes, codes.dequantize().unwrap()),
            ] {
                let (host, values) = (y.read(), values.read().values);
                let sums = std::iter::zip(&host.values, values).map(|(&y, r)| y as f32 + r as f32);
                let expected = I::new(&Host::new(F32, host.shape, sums), y.shape())
                    .relu()
                    .unwrap();
                assert_identical(&x.forward_residual(&fused, residual).unwrap(), &expected);
                assert_identical(
                    &x.forward_residual_quantized(&fused, residual).unwrap(),
                    &expected.quantize(output).unwrap(),
                );
            }
            let separate = x
                .forward_quantized(&fused)
                .unwrap()
                .add(&codes, sum)
                .unwrap();
            assert_identical(&x.forward_add(&fused, &codes, sum).unwrap(), &separate);
        }
    }
}

fn a_batch_axis_of_stride_zero<I: Image>() {
    let rows = I::Rows::new(&Host::new(F32, [1, 2, 2], 1..=4));
    let batch = I::repeat(&rows, 2);
    assert_eq!(batch.strides()[0], 0);
    for spec in [
        Spec::linear(2, 3),
        Spec::conv([3, 1, 2, 1], Conv2dOptions::new()),
    ] {
        let layer = I::layer(&spec, LayerOptions::new()).unwrap();
        let (y, alone) = (
            batch.forward(&layer).unwrap(),
            I::repeat(&rows, 1).forward(&layer).unwrap(),
        );
        for half in 0..2 {
            assert_identical(&y.narrow(0, half, 1), &alone);
        }
    }
}

fn assert_ignores_its_neighbour<I: Image>(spec: &Spec) {
    let layer = I::layer(spec, LayerOptions::new()).unwrap();
    let alone = I::new(&Host::row(F32, [0.25, 1.0, 2.55]), [1, 1, 1, 3]);
    let batch = I::new(
        &Host::row(F32, [0.25, 1.0, 2.55, 0.0, 0.0, 255.0]),
        [2, 1, 1, 3],
    );
    assert_identical(
        &batch.forward(&layer).unwrap().narrow(0, 0, 1),
        &alone.forward(&layer).unwrap(),
    );
}

fn a_row_does_not_depend_on_its_batch<I: Image>() {
    assert_ignores_its_neighbour::<I>(&Spec::linear(3, 5));
}

fn an_image_does_not_depend_on_its_batch<I: Image>() {
    assert_ignores_its_neighbour::<I>(&Spec::conv([5, 1, 1, 2], Conv2dOptions::new()));
}

fn threads_share_a_layer<I: Image>() {
    // The inputs are large enough for each call to use the pool as well.
    for (spec, shape) in both_kinds()
        .into_iter()
        .zip([[2, 32, 32, 33], [2, 5, 32, 32]])
    {
        let layer = I::layer(&spec, LayerOptions::new()).unwrap();
        let inputs = [0, 1, 2, 3].map(|seed| I::sample(F32, shape, seed));
        let start = std::sync::Barrier::new(inputs.len());
        std::thread::scope(|scope| {
            for x in &inputs {
                let (expected, clone) = (x.forward(&layer).unwrap(), layer.clone());
                let (start, shared) = (&start, &layer);
                scope.spawn(move || {
                    start.wait();
                    for layer in [shared, &clone].repeat(2) {
                        assert_identical(&x.forward(layer).unwrap(), &expected);
                    }
                });
            }
        });
    }
}

fn calibration<I: Image>() {
    let image = |values: Vec<f64>| I::new(&Host::row(F32, values.clone()), [1, 1, 1, values.len()]);
    let batches = [image(vec![-5.0, 1.0]), image(vec![122.5, 3.0]).tracked()];
    assert_eq!(
        I::calibrate(&batches, None).unwrap(),
        QParams::u8(0.5, 10).unwrap()
    );

    let outlier = [image(vec![1.0; 999]), image(vec![1000.0])];
    let top = I::calibrate(&outlier, Some(99.0)).unwrap().scale() * 255.0;
    assert!((0.999..1.01).contains(&top), "{top}");

    for x in I::layouts(F32, [2, 3, 4, 5]) {
        let packed = x.centred(0, F32);
        assert_eq!(
            I::calibrate(&[x], Some(70.0)).unwrap(),
            I::calibrate(&[packed], Some(70.0)).unwrap()
        );
    }
}
