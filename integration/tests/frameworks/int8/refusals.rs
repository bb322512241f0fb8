//! Gradients and bad input are errors of the right kind that say what was wrong.

use quantlane::ErrorKind::{self, Argument, DType, Gradient, Quantization, Shape};
use quantlane::{Activation, Conv2dOptions, LayerOptions, Pool2dOptions, QParams};

use super::{Image, Outcome, Spec};
use crate::host::DType::{F32, F64, I32, U8};

in_both_frameworks!(images: gradients, dtypes, shapes, parameters, residuals);

const PLAIN: Conv2dOptions = Conv2dOptions::new();
const SHAPE: [usize; 4] = [1, 3, 2, 3];

fn unit() -> QParams {
    QParams::u8(1.0, 0).unwrap()
}

/// Both take [`SHAPE`].
fn specs() -> [(&'static str, Spec); 2] {
    [
        ("QLinear", Spec::linear(3, 2)),
        ("QConv2d", Spec::conv([2, 3, 2, 2], PLAIN)),
    ]
}

fn layers<I: Image>() -> [(&'static str, I::Layer); 2] {
    specs().map(|(name, spec)| {
        (
            name,
            I::layer(&spec, LayerOptions::new().with_output(unit())).unwrap(),
        )
    })
}

#[track_caller]
fn assert_refused<T>(outcome: Outcome<T>, kind: ErrorKind, words: &[&str]) {
    let refusal = outcome.err().expect("the call was accepted");
    assert_eq!(refusal.kind, kind, "{}", refusal.message);
    for word in words {
        assert!(
            refusal.message.contains(word),
            "{:?} does not name {word}",
            refusal.message
        );
    }
}

fn gradients<I: Image>() {
    let x = I::sample(F32, SHAPE, 0).tracked();
    for (name, layer) in layers::<I>() {
        assert_refused(
            x.forward(&layer).and_then(|y| y.backward()),
            Gradient,
            &[name],
        );
        assert_refused(x.forward_quantized(&layer), Gradient, &[name]);
    }
    // Nothing after it could tell that the codes came from a tracked tensor.
    assert_refused(x.quantize(unit()), Gradient, &["quantize"]);
}

fn dtypes<I: Image>() {
    let wide = I::sample(I32, SHAPE, 0);
    let mislabelled = I::sample(U8, SHAPE, 0).with_params(QParams::i8(1.0, 0).unwrap());
    let codes = [
        (wide.clone().with_params(unit()), "i32"),
        (mislabelled, "i8"),
    ];
    let floats = [(I::sample(F64, SHAPE, 0), "f64")];
    for (name, layer) in layers::<I>() {
        for (x, dtype) in codes.iter().chain(&floats) {
            assert_refused(x.forward(&layer), DType, &[name, dtype]);
            assert_refused(x.forward_quantized(&layer), DType, &[name, dtype]);
        }
    }
    for (x, dtype) in codes {
        assert_refused(
            x.max_pool(Pool2dOptions::new([1, 1])),
            DType,
            &["max_pool2d", dtype],
        );
        assert_refused(x.average_pool(), DType, &["global_avg_pool2d", dtype]);
    }
    for (x, dtype) in floats {
        assert_refused(I::calibrate(&[x], None), DType, &["Calibrator", dtype]);
    }
    assert_refused(
        wide.matmul_integer(0, &[1; 3], [3, 1], &[]),
        DType,
        &["matmul_integer", "i32"],
    );
    assert_refused(
        wide.conv2d_integer(0, &[1; 3], [1, 3, 1, 1], &[], PLAIN),
        DType,
        &["conv2d_integer", "i32"],
    );
}

fn shapes<I: Image>() {
    for (name, layer) in layers::<I>() {
        for shape in [[1, 4, 2, 4], [1, 3, 2, 1]] {
            let culprit = format!("{shape:?}");
            assert_refused(
                I::sample(F32, shape, 0).forward(&layer),
                Shape,
                &[name, &culprit],
            );
        }
    }
    let x = I::sample(U8, SHAPE, 0);
    assert_refused(
        x.matmul_integer(0, &[1; 4], [4, 1], &[]),
        Shape,
        &["matmul_integer"],
    );
    assert_refused(
        x.matmul_integer(0, &[1; 5], [3, 2], &[]),
        Shape,
        &["[3, 2]"],
    );
    assert_refused(
        x.matmul_integer(0, &[1; 6], [3, 2], &[0; 3]),
        Shape,
        &["PackedMatrix"],
    );
    assert_refused(
        x.conv2d_integer(0, &[1; 2], [1, 2, 1, 1], &[], PLAIN),
        Shape,
        &["conv2d_integer"],
    );
    assert_refused(
        x.with_params(unit()).max_pool(Pool2dOptions::new([3, 3])),
        Shape,
        &["max_pool2d"],
    );

    let build = |spec: Spec| I::layer(&spec, LayerOptions::new());
    assert_refused(build(Spec::linear(32_769, 1)), Shape, &["QLinear"]);
    assert_refused(
        build(Spec::conv([3, 1, 1, 1], PLAIN.with_groups(2))),
        Shape,
        &["groups"],
    );
    assert_refused(
        build(Spec::conv([3, 1, 1, 1], PLAIN.with_stride([0, 0]))),
        Shape,
        &["stride"],
    );
    for (_, spec) in specs() {
        assert_refused(
            build(Spec {
                bias: Some(vec![0.0; 5]),
                ..spec.clone()
            }),
            Shape,
            &["bias"],
        );
        let norm = Spec::linear(1, 5).with_norm().norm;
        assert_refused(build(Spec { norm, ..spec }), Shape, &["batch norm"]);
    }
}

fn parameters<I: Image>() {
    let options = LayerOptions::new();
    for (name, mut spec) in specs() {
        let layer = I::layer(&spec, options).unwrap();
        assert_refused(
            I::sample(F32, SHAPE, 0).forward_quantized(&layer),
            Quantization,
            &[name, "with_output"],
        );
        assert_refused(
            I::layer(&spec, options.with_input(QParams::i8(1.0, 0).unwrap())),
            DType,
            &[name],
        );
        assert_refused(
            I::layer(
                &spec,
                options.with_activation(Activation::LeakyRelu(f32::NAN)),
            ),
            Argument,
            &[name],
        );
        *spec.weight.last_mut().unwrap() = f64::NAN;
        assert_refused(
            I::layer(&spec, options),
            Quantization,
            &["channel 1", "NaN"],
        );
    }
    assert_refused(I::calibrate(&[], None), Quantization, &[]);
    assert_refused(I::calibrate(&[], Some(101.0)), Argument, &["101"]);
}

fn residuals<I: Image>() {
    for (name, layer) in layers::<I>() {
        let x = I::sample(F32, SHAPE, 0);
        let shape = x.forward(&layer).unwrap().shape();
        for (residual, kind) in [
            (I::sample(F32, SHAPE, 1), Shape),
            (I::sample(F64, shape, 1), DType),
            (I::sample(F32, shape, 1).tracked(), Gradient),
        ] {
            assert_refused(
                x.forward_residual(&layer, &residual),
                kind,
                &[name, "residual"],
            );
            assert_refused(
                x.forward_residual_quantized(&layer, &residual),
                kind,
                &[name, "residual"],
            );
        }
        let coarse = I::sample(U8, shape, 1).with_params(QParams::u8(2000.0, 0).unwrap());
        assert_refused(
            x.forward_add(&layer, &coarse, unit()),
            Quantization,
            &[name, "residual", "2000"],
        );
    }
}
