//! The exact operations against the built-ins in f64, which holds every sum.

use quantlane::{Conv2dOptions, Pool2dOptions, QParams};

use super::{Image, Spec};
use crate::host::DType::{F64, I8, I32, U8};
use crate::host::Host;

in_both_frameworks!(images: products, convolutions, sums_do_not_saturate, padding_is_the_zero_point, pooling);

/// Full-range codes in the shape of `spec`, their zero points (none, one, or one for each channel),
/// and the f64 layer of their difference.
fn integer_weights(spec: &Spec) -> [(Vec<i8>, Vec<i8>, Spec); 3] {
    let codes = |len, seed| -> Vec<i8> {
        Host::sample(I8, [1, 1, len], seed)
            .values
            .iter()
            .map(|&code| code as i8)
            .collect()
    };
    [0, 1, spec.shape[0]].map(|count| {
        let (w, zeros) = (codes(spec.weight.len(), 20), codes(count, 21));
        let zero = |i: usize| {
            zeros
                .get(i / spec.depth() % count.max(1))
                .copied()
                .unwrap_or(0)
        };
        let weight = w
            .iter()
            .enumerate()
            .map(|(i, &w)| f64::from(w) - f64::from(zero(i)))
            .collect();
        (
            w,
            zeros,
            Spec {
                weight,
                dtype: F64,
                bias: None,
                ..spec.clone()
            },
        )
    })
}

#[track_caller]
fn assert_exact<I: Image>(found: &I, x: &I, zero: u8, wide: &Spec) {
    let expected = x.centred(zero, F64).builtin(wide);
    let case = (wide.shape, wide.conv, x.strides());
    assert_eq!(found.shape(), expected.shape(), "{case:?}");
    assert_eq!(found.read(), expected.read().with_dtype(I32), "{case:?}");
}

fn products<I: Image>() {
    for (k, n) in [(1, 1), (7, 3), (67, 35)] {
        let spec = Spec::linear(k, n);
        for ((w, zeros, wide), zero) in integer_weights(&spec).into_iter().zip([0, 255, 131]) {
            let b: Vec<_> = (0..k * n).map(|i| w[i % n * k + i / n]).collect();
            for a in
                I::layouts(U8, spec.input())
                    .into_iter()
                    .chain([I::sample(U8, [1, 1, 1, k], 0)])
            {
                assert_exact(
                    &a.matmul_integer(zero, &b, [k, n], &zeros).unwrap(),
                    &a,
                    zero,
                    &wide,
                );
            }
        }
    }
}

fn convolutions<I: Image>() {
    for spec in Spec::convolutions::<I>() {
        let images = I::layouts(U8, spec.input());
        for ((w, zeros, wide), zero) in integer_weights(&spec).into_iter().zip([0, 255, 131]) {
            for x in &images {
                let y = x
                    .conv2d_integer(zero, &w, spec.shape, &zeros, spec.conv.unwrap())
                    .unwrap();
                assert!(y.is_channels_last(), "{:?}", y.strides());
                assert_exact(&y, x, zero, &wide);
            }
        }
    }
}

fn sums_do_not_saturate<I: Image>() {
    let a = I::new(&Host::row(U8, [255; 4]), [1, 1, 1, 4]);
    let y = a
        .matmul_integer(0, &[127, -128].repeat(4), [4, 2], &[])
        .unwrap();
    assert_eq!(y.read(), Host::row(I32, [129_540, -130_560]));
}

fn padding_is_the_zero_point<I: Image>() {
    let x = I::new(&Host::row(U8, 101..=104), [1, 1, 2, 2]);
    let options = Conv2dOptions::new().with_padding([1; 4]);
    let y = x
        .conv2d_integer(100, &[1; 9], [1, 1, 3, 3], &[], options)
        .unwrap();
    assert_eq!(y.read(), Host::row(I32, [10; 4]));
}

fn pooling<I: Image>() {
    // A power of two for the scale and the pixel count makes the mean exact.
    let params = QParams::u8(0.25, 77).unwrap();
    for codes in I::layouts(U8, [2, 35, 4, 8]) {
        let x = codes.clone().with_params(params);
        for (kernel, stride) in [([2, 2], [2, 2]), ([3, 2], [1, 3])] {
            let y = x
                .max_pool(Pool2dOptions::new(kernel).with_stride(stride))
                .unwrap();
            let expected = codes.centred(0, F64).builtin_max_pool(kernel, stride);
            assert_eq!((y.shape(), y.params()), (expected.shape(), Some(params)));
            assert_eq!(y.read(), expected.read().with_dtype(U8));
        }
        let values = x.dequantize().unwrap().read();
        let means = values
            .values
            .chunks(32)
            .map(|pixels| pixels.iter().sum::<f64>() / 32.0);
        let y = x.average_pool().unwrap();
        assert_eq!(y.shape(), [2, 35, 1, 1]);
        assert_eq!(y.read(), Host::new(values.dtype, [2, 35, 1], means));
    }
}
