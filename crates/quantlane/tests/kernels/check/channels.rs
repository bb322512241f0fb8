//! The norms of channels: close to an f64 reference, and the same bits in every context and order.

use fastrand::Rng;
use quantlane::{Activation, Array, BatchNorm, Context, View};

use super::transformer::{assert_close_everywhere, moderate, wide};
use crate::support::{Tensor, assert_same, pick};

/// `shape`, with a batch and channels.
fn with_channels(shape: &[usize]) -> Vec<usize> {
    [&[2, 3][shape.len().min(2)..], shape].concat()
}

/// `norm` gives the same bits in any layout, and fuses an activation as if it came after.
fn check_forms(
    rng: &mut Rng,
    x: &Tensor<f32>,
    norm: impl Fn(&Context, &View<f32>, Activation) -> quantlane::Result<Array<f32>>,
) {
    let (cx, other) = (
        Context::new().unwrap(),
        Tensor::holding(rng, &x.shape, &x.values()),
    );
    let activation = pick(rng, &[Activation::Relu, Activation::Silu, Activation::Gelu]);
    let apart = quantlane::activate(
        &cx,
        &norm(&cx, &x.view(), Activation::None).unwrap().view(),
        activation,
    );
    assert_same(
        &norm(&cx, &other.view(), activation).unwrap().into_vec(),
        &apart.unwrap().into_vec(),
    );
}

pub fn group_norm(rng: &mut Rng, shape: &[usize]) {
    let shape = with_channels(shape);
    let (channels, pixels) = (shape[1], shape[2..].iter().product::<usize>());
    let groups = pick(
        rng,
        &Vec::from_iter((1..=channels.max(1)).filter(|groups| channels % groups == 0)),
    );
    let (x, weight, bias) = (
        moderate(rng, &shape, 4.0),
        moderate(rng, &[channels], 1.0),
        moderate(rng, &[channels], 1.0),
    );
    let (weights, biases, mut expected) = (wide(&weight), wide(&bias), wide(&x));
    let len = channels / groups * pixels;
    for (number, group) in expected.chunks_mut(len.max(1)).enumerate() {
        let mean = group.iter().sum::<f64>() / len as f64;
        let variance = group.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
        for (i, x) in group.iter_mut().enumerate() {
            let channel = (number * len + i) / pixels % channels;
            *x = (*x - mean) / (variance + 0.01).sqrt() * weights[channel] + biases[channel];
        }
    }
    let norm = |cx: &Context, x: &View<f32>, activation| {
        quantlane::group_norm(
            cx,
            x,
            groups,
            &weight.view(),
            &bias.view(),
            0.01,
            activation,
        )
    };
    // As a layer norm's.
    let tolerance = 2e-5 + len as f64 / 32.0 * 40.0 * f64::from(f32::EPSILON);
    assert_close_everywhere(&shape, &expected, tolerance, |cx| {
        norm(cx, &x.view(), Activation::None)
    });
    check_forms(rng, &x, norm);
}

pub fn batch_norm(rng: &mut Rng, shape: &[usize]) {
    let shape = with_channels(shape);
    let (channels, pixels) = (shape[1], shape[2..].iter().product::<usize>());
    let x = moderate(rng, &shape, 4.0);
    let [mean, variance, weight, bias] = [-0.5, 0.2, -0.5, -0.5]
        .map(|least| Vec::from_iter((0..channels).map(|_| least + rng.f32())));
    let expected = Vec::from_iter(wide(&x).into_iter().enumerate().map(|(i, x)| {
        let [mean, variance, weight, bias] =
            [&mean, &variance, &weight, &bias].map(|all| f64::from(all[i / pixels % channels]));
        (x - mean) / (variance + 0.01).sqrt() * weight + bias
    }));
    let statistics = BatchNorm::new(&mean, &variance, 0.01).with_affine(&weight, &bias);
    let norm = |cx: &Context, x: &View<f32>, activation| {
        quantlane::batch_norm(cx, x, statistics, activation)
    };
    assert_close_everywhere(&shape, &expected, 2e-6, |cx| {
        norm(cx, &x.view(), Activation::None)
    });
    check_forms(rng, &x, norm);
}
