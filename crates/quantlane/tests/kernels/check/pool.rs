//! Pooling.

use fastrand::Rng;
use quantlane::{Pool2dOptions, Quantized};

use super::Byte;
use super::product::{image_tensor, images};
use crate::support::{Tensor, assert_array, contexts, pick};

/// `max_pool2d` and `global_avg_pool2d`.
pub fn pool(rng: &mut Rng, shape: &[usize]) {
    let most = pick(rng, &[4, 70]);
    let channels = rng.usize(1..=most);
    let mut input = images(rng, shape, channels);
    if shape.contains(&0) {
        input[rng.usize(..2)] = 0;
    }
    let [batch, channels, height, width] = input;
    let (x, params) = (
        image_tensor::<u8>(rng, &input, Tensor::readable),
        u8::params(rng),
    );

    let kernel = [height, width].map(|len| rng.usize(1..=4.min(len + 1)));
    let stride = [(); 2].map(|()| rng.usize(1..=3));
    let mut padding = [0, 1, 0, 1].map(|axis| rng.usize(..kernel[axis]));
    let [rows, columns] = [0, 1].map(|axis| {
        let len = input[2 + axis];
        padding[axis] = padding[axis].max(kernel[axis].saturating_sub(len));
        (len + padding[axis] + padding[axis + 2] - kernel[axis]) / stride[axis] + 1
    });
    let options = Pool2dOptions::new(kernel)
        .with_stride(stride)
        .with_padding(padding);
    let window = |axis: usize, at: usize| {
        let taps =
            (0..kernel[axis]).map(move |tap| (at * stride[axis] + tap).wrapping_sub(padding[axis]));
        taps.filter(move |&pixel| pixel < input[2 + axis])
    };

    let (mut maxima, mut means) = (Vec::new(), Vec::new());
    for plane in x.values().chunks(height * width) {
        maxima.extend((0..rows * columns).map(|i| {
            let pixels = window(0, i / columns)
                .flat_map(|y| window(1, i % columns).map(move |x| y * width + x));
            pixels.map(|pixel| plane[pixel]).max().unwrap()
        }));
        let sum: f64 = plane
            .iter()
            .map(|&code| f64::from(i32::from(code) - params.zero_point()))
            .sum();
        means.push((sum * f64::from(params.scale()) / plane.len() as f64) as f32);
    }
    for cx in contexts() {
        let x = Quantized::new(x.view(), params);
        let pooled = quantlane::max_pool2d(&cx, &x, options).unwrap();
        assert_eq!(pooled.params(), &params);
        assert_array(
            pooled.into_codes(),
            &[batch, channels, rows, columns],
            &maxima,
        );
        assert_array(
            quantlane::global_avg_pool2d(&cx, &x).unwrap(),
            &[batch, channels, 1, 1],
            &means,
        );
    }
}
