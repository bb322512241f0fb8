//! Bad and absurd arguments give errors: no panic, no hang and no abort.

use quantlane::ErrorKind::{Allocation, Argument, DType, Quantization, Shape};
use quantlane::{
    Activation, BatchNorm, Conv2dOptions, Element, LayerOptions, PackedFilters, PackedMatrix,
    Pool2dOptions, QConv2d, QLinear, QParams, QWeights, Quantized, View, ViewMut, conv2d_integer,
    conv2d_integer_into, global_avg_pool2d, matmul_integer, matmul_integer_into, max_pool2d,
};

use super::gaussian;
use crate::refusals::{cx, refused};
use crate::support::contexts;

/// More elements than any 64-bit machine has room for.
const VAST: usize = isize::MAX as usize / 64;

/// One element, broadcast.
fn all<'a, T: Element>(value: &'a T, shape: &[usize]) -> View<'a, T> {
    View::strided(std::slice::from_ref(value), 0, shape, &vec![0; shape.len()]).unwrap()
}

fn codes(shape: &[usize]) -> Quantized<View<'static, u8>> {
    Quantized::new(all(&1, shape), QParams::u8(1.0, 0).unwrap())
}

fn filters(shape: &[usize], options: Conv2dOptions) -> quantlane::Result<PackedFilters> {
    PackedFilters::new(&cx(), &all(&1, shape), &[], options)
}

#[test]
fn reductions_that_could_overflow() {
    let plain = Conv2dOptions::new();
    refused(
        PackedMatrix::new(&cx(), &all(&1, &[32_769, 1]), &[]),
        Shape,
        "32769",
    );
    refused(filters(&[2, 3641, 3, 3], plain), Shape, "32769");
    refused(filters(&[1, 1, 32_769, 1], plain), Shape, "32769");
    refused(QLinear::new(&cx(), &gaussian(&[1, 32_769])), Shape, "32769");
    refused(
        QConv2d::new(&cx(), &gaussian(&[1, 32_769, 1, 1]), plain),
        Shape,
        "32769",
    );
}

#[test]
fn matrices_that_do_not_fit() {
    let cx = cx();
    refused(PackedMatrix::new(&cx, &all(&1, &[4]), &[]), Shape, "[4]");
    refused(
        PackedMatrix::new(&cx, &all(&1, &[4, 3]), &[0, 0]),
        Shape,
        "2 zero points",
    );
    let b = PackedMatrix::new(&cx, &all(&1, &[4, 3]), &[]).unwrap();
    refused(matmul_integer(&cx, &all(&1, &[]), 0, &b), Shape, "[]");
    refused(
        matmul_integer(&cx, &all(&1, &[4, 5]), 0, &b),
        Shape,
        "[4, 5]",
    );
    let mut data = [7; 6];
    let mut out = ViewMut::new(&mut data, &[3, 2]).unwrap();
    refused(
        matmul_integer_into(&cx, &all(&1, &[2, 4]), 0, &b, &mut out),
        Shape,
        "[3, 2]",
    );
    assert_eq!(data, [7; 6]);
}

#[test]
fn convolutions_that_do_not_fit() {
    let (cx, plain) = (cx(), Conv2dOptions::new());
    for (shape, options, words) in [
        (&[2, 2, 3][..], plain, "[2, 2, 3]"),
        (&[0, 2, 3, 3], plain, "no channels"),
        (&[2, 0, 3, 3], plain, "no channels"),
        (&[2, 2, 0, 3], plain, "kernel"),
        (&[2, 2, 3, 3], plain.with_stride([1, 0]), "stride"),
        (&[2, 2, 3, 3], plain.with_dilation([0, 1]), "dilation"),
        (&[2, 2, 3, 3], plain.with_groups(0), "0 groups"),
        (&[2, 2, 3, 3], plain.with_groups(usize::MAX), "groups"),
    ] {
        refused(filters(shape, options), Shape, words);
    }
    refused(
        PackedFilters::new(&cx, &all(&1, &[3, 1, 1, 1]), &[1, 2], plain),
        Shape,
        "2 zero points",
    );
    let w = filters(&[2, 2, 3, 3], plain).unwrap();
    for shape in [&[2, 3, 3][..], &[1, 3, 3, 3], &[1, 2, 2, 3], &[1, 2, 3, 0]] {
        refused(
            conv2d_integer(&cx, &all(&1, shape), 0, &w),
            Shape,
            &format!("{shape:?}"),
        );
    }
    let mut data = [7; 2];
    let mut out = ViewMut::new(&mut data, &[2, 1, 1, 1]).unwrap();
    refused(
        conv2d_integer_into(&cx, &all(&1, &[1, 2, 3, 3]), 0, &w, &mut out),
        Shape,
        "[2, 1, 1, 1]",
    );
    assert_eq!(data, [7; 2]);
}

#[test]
fn pools_that_do_not_fit() {
    let (cx, x, two) = (cx(), codes(&[1, 1, 4, 4]), Pool2dOptions::new([2, 2]));
    for (options, words) in [
        (Pool2dOptions::new([0, 2]), "kernel"),
        (Pool2dOptions::new([5, 2]), "does not fit"),
        (two.with_stride([0, 1]), "stride"),
        (two.with_padding([0, 0, 0, 2]), "padding"),
        (two.with_padding([usize::MAX; 4]), "padding"),
    ] {
        refused(max_pool2d(&cx, &x, options), Shape, words);
    }
    for shape in [&[4, 4][..], &[1, 1, 0, 4]] {
        refused(max_pool2d(&cx, &codes(shape), two), Shape, "pixels");
        refused(global_avg_pool2d(&cx, &codes(shape)), Shape, "pixels");
    }
}

#[test]
#[cfg_attr(target_pointer_width = "32", ignore = "VAST is not vast")]
fn absurd_broadcasts() {
    let (plain, longest) = (Conv2dOptions::new(), isize::MAX as usize);
    for cx in contexts() {
        for shape in [[1, longest], [0, longest], [32, VAST]] {
            for zeros in [&[][..], &[1]] {
                refused(
                    PackedMatrix::new(&cx, &all(&1, &shape), zeros),
                    Allocation,
                    "",
                );
            }
        }
        refused(
            PackedFilters::new(&cx, &all(&1, &[VAST, 1, 3, 3]), &[], plain),
            Allocation,
            "",
        );
        refused(
            QWeights::from_float(&cx, &all(&1.0, &[VAST, 2]), None, None),
            Allocation,
            "",
        );

        let linear = QLinear::new(&cx, &gaussian(&[2, 2])).unwrap();
        refused(linear.forward(&cx, &all(&1.0, &[VAST, 2])), Allocation, "");
        let nothing = PackedMatrix::new(&cx, &all(&1, &[2, 0]), &[]).unwrap();
        assert_eq!(
            matmul_integer(&cx, &all(&1, &[VAST, 2]), 0, &nothing)
                .unwrap()
                .shape(),
            [VAST, 0]
        );

        let conv = QConv2d::new(&cx, &gaussian(&[2, 1, 1, 1]), plain).unwrap();
        for shape in [[VAST, 1, 1, 1], [1, 1, VAST, 1], [1, 1, 1, longest]] {
            refused(conv.forward(&cx, &all(&1.0, &shape)), Allocation, "");
            refused(conv.forward(&cx, &codes(&shape)), Allocation, "");
            refused(
                max_pool2d(&cx, &codes(&shape), Pool2dOptions::new([1, 1])),
                Allocation,
                "",
            );
            refused(global_avg_pool2d(&cx, &codes(&shape)), Allocation, "");
        }
        let (none, empty) = (codes(&[0, 1, VAST, 2]), codes(&[VAST, 0, 2, 2]));
        assert_eq!(conv.forward(&cx, &none).unwrap().shape(), [0, 2, VAST, 2]);
        for x in [none, empty] {
            assert!(global_avg_pool2d(&cx, &x).unwrap().into_vec().is_empty());
            let pooled = max_pool2d(&cx, &x, Pool2dOptions::new([1, 1])).unwrap();
            assert!(pooled.into_codes().into_vec().is_empty());
        }
    }
}

#[test]
#[cfg_attr(target_pointer_width = "32", ignore = "VAST is not vast")]
fn absurd_windows() {
    let plain = Conv2dOptions::new();
    // Depthwise, a product, and Winograd's.
    for (cx, channels) in contexts().flat_map(|cx| [1, 2, 16].map(|channels| (cx, channels))) {
        let run = |options| {
            let w = PackedFilters::new(&cx, &all(&1, &[channels, channels, 3, 3]), &[], options)?;
            conv2d_integer(&cx, &all(&1, &[1, channels, 3, 3]), 0, &w).map(|sums| sums.into_vec())
        };
        for huge in [usize::MAX, usize::MAX / 2 + 1, usize::MAX / 2] {
            refused(run(plain.with_padding([huge; 4])), Shape, "padding");
            refused(run(plain.with_dilation([1, huge])), Shape, "dilation");
            assert_eq!(
                run(plain.with_stride([huge; 2])).unwrap(),
                vec![9 * channels as i32; channels]
            );
        }
        let padded = plain.with_padding([VAST; 4]);
        let kind = run(padded).unwrap_err().kind();
        assert!(matches!(kind, Shape | Allocation), "{kind:?}");
        refused(run(plain.with_padding([VAST, 0, 0, 0])), Allocation, "");
        // Only the middle tap of each window meets the image.
        assert_eq!(
            run(padded.with_dilation([VAST; 2])).unwrap(),
            vec![channels as i32; 9 * channels]
        );

        let window = Pool2dOptions::new([VAST; 2]).with_padding([VAST - 1; 4]);
        let pooled = max_pool2d(&cx, &codes(&[1, channels, 3, 3]), window).unwrap();
        assert_eq!(pooled.into_codes().into_vec(), vec![1; 4 * channels]);
    }
}

/// Their elements can be counted, and their bytes cannot.
#[test]
fn outputs_past_the_address_space() {
    let many = isize::MAX as usize / 4;
    for cx in contexts() {
        let linear = QLinear::new(&cx, &gaussian(&[2, 2])).unwrap();
        refused(linear.forward(&cx, &all(&1.0, &[many, 2])), Allocation, "");
        let conv = QConv2d::new(&cx, &gaussian(&[2, 1, 1, 1]), Conv2dOptions::new()).unwrap();
        for shape in [[many, 1, 1, 1], [1, 1, many, 1], [1, 1, 1, many]] {
            refused(conv.forward(&cx, &codes(&shape)), Allocation, "");
        }
    }
}

#[test]
fn bad_weights() {
    let new = |scales: &[f32], bias| QWeights::new(vec![1; 4], &[2, 2], scales, bias);
    for scale in [0.0, -1.0, 1e-40, f32::NAN, f32::INFINITY] {
        refused(new(&[1.0, scale], None), Quantization, "scales[1]");
    }
    refused(new(&[1.0], Some(&[0.0, f32::NAN])), Quantization, "bias[1]");
    refused(new(&[], None), Shape, "scales");
    refused(new(&[1.0], Some(&[0.0])), Shape, "bias");
    for shape in [&[4][..], &[0, 4], &[3, 2], &[usize::MAX, 2]] {
        refused(
            QWeights::new(vec![1; 4], shape, &[1.0], None),
            Shape,
            &format!("{shape:?}"),
        );
    }
    let fold = |weight, norm| QWeights::from_float(&cx(), &all(&weight, &[1, 2]), None, norm);
    refused(fold(f32::NAN, None), Quantization, "channel 0");
    refused(fold(f32::NEG_INFINITY, None), Quantization, "channel 0");
    for variance in [&[0.0], &[-1.0]] {
        refused(
            fold(1.0, Some(BatchNorm::new(&[0.0], variance, 0.0))),
            Quantization,
            "channel 0",
        );
    }
    refused(
        fold(1.0, Some(BatchNorm::new(&[0.0], &[], 0.1))),
        Shape,
        "variance",
    );
    refused(
        QLinear::new(&cx(), &gaussian(&[2, 2, 1, 1])),
        Shape,
        "[2, 2, 1, 1]",
    );
    refused(
        QConv2d::new(&cx(), &gaussian(&[2, 2]), Conv2dOptions::new()),
        Shape,
        "[2, 2]",
    );
}

#[test]
fn bad_options_and_parameters() {
    let (cx, signed) = (cx(), QParams::i8(1.0, 0).unwrap());
    let layer = QLinear::new(&cx, &gaussian(&[2, 2])).unwrap();
    let (plain, with) = (LayerOptions::new(), |options| {
        layer.clone().with_options(options)
    });
    refused(with(plain.with_input(signed)), DType, "input");
    refused(with(plain.with_output(signed)), DType, "output");
    refused(
        with(plain.with_activation(Activation::LeakyRelu(f32::NAN))),
        Argument,
        "slope",
    );
    refused(
        layer.forward_quantized(&cx, &codes(&[2])),
        Quantization,
        "with_output",
    );
    let x = Quantized::new(all(&1u8, &[1, 1, 2, 2]), signed);
    refused(layer.forward(&cx, &x), DType, "x");
    refused(max_pool2d(&cx, &x, Pool2dOptions::new([1, 1])), DType, "x");
    refused(global_avg_pool2d(&cx, &x), DType, "x");
    for (min, max) in [(1.0, 0.0), (f32::NAN, 1.0), (0.0, f32::INFINITY)] {
        refused(QParams::u8_spanning(min, max), Quantization, "range");
    }
}
