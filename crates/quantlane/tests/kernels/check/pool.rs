//! Pooling.

use fastrand::Rng;
use quantlane::{Pool2dOptions, Quantized};

use super::arithmetic::Byte;
use super::product::{image_tensor, images};
use crate::support::{Tensor, assert_array, contexts, pick};

/// `max_pool2d`, `avg_pool2d` and `global_avg_pool2d`.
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
    let (ceil_mode, count_padding) = (rng.bool(), rng.bool());
    let [rows, columns] = [0, 1].map(|axis| {
        let len = input[2 + axis];
        padding[axis] = padding[axis].max(kernel[axis].saturating_sub(len));
        let room = len + padding[axis] + padding[axis + 2] - kernel[axis];
        match room.div_ceil(stride[axis]) {
            last if ceil_mode && last * stride[axis] < len + padding[axis] => last + 1,
            _ => room / stride[axis] + 1,
        }
    });
    let options = Pool2dOptions::new(kernel)
        .with_stride(stride)
        .with_padding(padding)
        .with_ceil_mode(ceil_mode)
        .with_count_padding(count_padding);
    let window = |axis: usize, at: usize| {
        let taps =
            (0..kernel[axis]).map(move |tap| (at * stride[axis] + tap).wrapping_sub(padding[axis]));
        taps.filter(move |&pixel| pixel < input[2 + axis])
    };

    let counted = |axis: usize, at: usize| {
        let padded = input[2 + axis] + padding[axis] + padding[axis + 2];
        let taps = (0..kernel[axis]).filter(|tap| at * stride[axis] + tap < padded);
        (if count_padding {
            taps.count()
        } else {
            window(axis, at).count()
        }) as f64
    };

    let (mut maxima, mut averages, mut means) = (Vec::new(), Vec::new(), Vec::new());
    for plane in x.values().chunks(height * width) {
        for (y, x) in (0..rows * columns).map(|i| (i / columns, i % columns)) {
            let codes = window(0, y).flat_map(|y| window(1, x).map(move |x| plane[y * width + x]));
            maxima.push(codes.clone().max().unwrap());
            let zero = f64::from(params.zero_point());
            let sum: f64 = codes.map(|code| f64::from(code) - zero).sum();
            averages.push(((sum / (counted(0, y) * counted(1, x))).round_ties_even() + zero) as u8);
        }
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
        let averaged = quantlane::avg_pool2d(&cx, &x, options)
            .unwrap()
            .into_codes();
        assert_array(averaged, &[batch, channels, rows, columns], &averages);
        assert_array(
            quantlane::global_avg_pool2d(&cx, &x).unwrap(),
            &[batch, channels, 1, 1],
            &means,
        );
    }
}
