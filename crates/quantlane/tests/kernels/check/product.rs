//! The integer product and convolution, and the geometry that the layers' checks share with them.

use fastrand::Rng;
use quantlane::{Conv2dOptions, PackedFilters, PackedMatrix};

use super::weights::{Kind, zero_points};
use crate::support::{Setting, Tensor, Value, assert_array, packed, pick};

/// The multiplications of a drawn case: enough for threads, and few enough for an emulator.
const WORK: usize = 4_000_000;

/// The most channels worth drawing. Sweeps over lengths and alignments are long, so they get few.
fn most_channels() -> usize {
    if Setting::current().skew.is_some() {
        18
    } else {
        70
    }
}

/// Each output's weights, less its zero point.
fn centred(weights: &[i8], zeros: &[i8], depth: usize) -> Vec<i32> {
    let zero = |i: usize| {
        if zeros.is_empty() {
            0
        } else {
            zeros[i / depth % zeros.len()]
        }
    };
    let each = weights.iter().enumerate();
    each.map(|(i, &weight)| i32::from(weight) - i32::from(zero(i)))
        .collect()
}

fn dot(a: &[i32], b: &[i32]) -> i32 {
    let sum: i64 = a
        .iter()
        .zip(b)
        .map(|(&a, &b)| i64::from(a.wrapping_mul(b)))
        .sum();
    sum.try_into().unwrap()
}

fn less(codes: &[u8], zero: u8) -> Vec<i32> {
    codes
        .iter()
        .map(|&code| i32::from(code) - i32::from(zero))
        .collect()
}

/// The shapes of a matrix product.
#[derive(Clone, Debug)]
pub struct Matmul {
    pub batch: Vec<usize>,
    pub depth: usize,
    pub outputs: usize,
}

impl Matmul {
    /// A product whose input has `shape`, unless that is too deep.
    pub fn draw(rng: &mut Rng, shape: &[usize]) -> Self {
        let mut batch = shape.to_vec();
        let mut depth = batch.pop().unwrap_or(1);
        if depth > 32_768 {
            batch.push(depth / 1000);
            depth = 1000 + depth % 32;
        }
        let rows: usize = batch.iter().product();
        let most = WORK / (rows.max(16) * depth.max(16));
        let outputs = rng.usize(1..=most.clamp(1, most_channels()));
        Self {
            batch,
            depth,
            outputs,
        }
    }

    pub fn input(&self) -> Vec<usize> {
        [&self.batch[..], &[self.depth]].concat()
    }

    pub fn output(&self) -> Vec<usize> {
        [&self.batch[..], &[self.outputs]].concat()
    }

    /// `weights` is `[outputs][depth]`, and `x` has no zero point left.
    pub fn naive(&self, x: &[i32], weights: &[i8], zeros: &[i8]) -> Vec<i32> {
        let (depth, weights) = (self.depth, centred(weights, zeros, self.depth));
        let sum = |i: usize| {
            let (row, output) = (i / self.outputs, i % self.outputs);
            dot(&x[row * depth..][..depth], &weights[output * depth..])
        };
        (0..self.output().iter().product()).map(sum).collect()
    }

    /// Checks both forms of `matmul_integer`, and returns the answer.
    pub fn check(
        &self,
        rng: &mut Rng,
        (a, zero): (&Tensor<u8>, u8),
        weights: &[i8],
        zeros: &[i8],
    ) -> Vec<i32> {
        let expected = self.naive(&less(&a.values(), zero), weights, zeros);
        let mut b = Tensor::holding(rng, &[self.outputs, self.depth], weights);
        b.shape.reverse();
        b.strides.reverse();
        let out = Tensor::writable(rng, &self.output());
        for (cx, b) in packed(|cx| PackedMatrix::new(cx, &b.view(), zeros)) {
            let product = quantlane::matmul_integer(&cx, &a.view(), zero, &b).unwrap();
            assert_array(product, &self.output(), &expected);
            out.expect_write(&expected, |mut out| {
                quantlane::matmul_integer_into(&cx, &a.view(), zero, &b, &mut out)
            });
        }
        expected
    }
}

pub fn matmul_integer(rng: &mut Rng, shape: &[usize]) {
    let mut matmul = Matmul::draw(rng, shape);
    if rng.u8(..40) == 0 {
        matmul.outputs = 0;
    }
    let (a, zero) = (Tensor::readable(rng, &matmul.input()), u8::draw(rng));
    let weights = Kind::draw(rng).weights(rng, matmul.outputs, matmul.depth);
    let zeros = zero_points(rng, matmul.outputs);
    matmul.check(rng, (&a, zero), &weights, &zeros);
}

/// A batch of images with `channels`, and about as many elements as `shape`.
pub fn images(rng: &mut Rng, shape: &[usize], channels: usize) -> [usize; 4] {
    let pixels = shape.iter().product::<usize>().div_ceil(channels).max(1);
    let batch = pick(rng, &[1, 1, 2, 3]).min(pixels);
    let side = rng.usize(1..=(pixels / batch).isqrt());
    let mut sides = [side, pixels / batch / side];
    rng.shuffle(&mut sides);
    [batch, channels, sides[0], sides[1]]
}

/// The shapes and options of a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub input: [usize; 4],
    pub filters: [usize; 4],
    pub options: Conv2dOptions,
}

impl Conv {
    /// A convolution for any one of the kernels, whose input is about as large as `shape`.
    pub fn draw(rng: &mut Rng, shape: &[usize]) -> Self {
        let most = most_channels();
        let mut options = Conv2dOptions::new();
        if rng.bool() {
            options.padding = [(); 4].map(|()| rng.usize(..4));
        }
        let mut pair = |most: usize| [(); 2].map(|()| rng.usize(1..=most));
        let (any, stride, dilation) = (pair(4), pair(3), pair(3));
        let kind = rng.u8(..7);
        let (groups, inputs, outputs, kernel) = match kind {
            // Winograd's.
            0 => (
                1,
                rng.usize(16..=most + 18),
                rng.usize(16..=most + 18),
                [3, 3],
            ),
            // Pointwise, which reads whole chunks of channels where they lie.
            1 => (
                rng.usize(1..=2),
                pick(rng, &[32, 32, 64, 7, 33]),
                rng.usize(1..=most),
                [1, 1],
            ),
            // Depthwise.
            2 => (rng.usize(1..=2 * most), 1, 1, any),
            3 => (
                rng.usize(2..=4),
                rng.usize(1..=most / 2),
                rng.usize(1..=most / 2),
                any,
            ),
            // Depthwise with a multiplier, and groups narrow enough to bundle.
            4 => (
                rng.usize(1..=most / 2),
                pick(rng, &[1, 1, 2, 4]),
                rng.usize(2..=6),
                any,
            ),
            // A first layer, and depthwise kernels that are taller than a lane.
            5 => pick(
                rng,
                &[
                    (1, 3, most, [7, 5]),
                    (most, 1, 1, [5, 5]),
                    (most, 1, 1, [9, 2]),
                ],
            ),
            _ => (1, rng.usize(1..=most / 2), rng.usize(1..=most), any),
        };
        options.groups = groups;
        if kind > 0 && rng.bool() {
            options.stride = stride;
        }
        if kind > 0 && rng.bool() {
            options.dilation = dilation;
        }
        let room = WORK / (outputs * kernel[0] * kernel[1]);
        let len = shape.iter().product::<usize>().min(room);
        let mut input = images(rng, &[len], groups * inputs);
        if len == 0 {
            input[pick(rng, &[0, 2, 3])] = 0;
        }
        for axis in 0..2 {
            let span = (kernel[axis] - 1) * options.dilation[axis] + 1;
            let padded = input[2 + axis] + options.padding[axis] + options.padding[axis + 2];
            options.padding[axis + pick(rng, &[0, 2])] += span.saturating_sub(padded);
        }
        let filters = [groups * outputs, inputs, kernel[0], kernel[1]];
        Self {
            input,
            filters,
            options,
        }
    }

    /// The weights of one filter.
    pub fn depth(&self) -> usize {
        self.filters[1..].iter().product()
    }

    pub fn output(&self) -> [usize; 4] {
        let Conv2dOptions {
            stride,
            padding,
            dilation,
            ..
        } = self.options;
        let [height, width] = [0, 1].map(|axis| {
            let padded = self.input[2 + axis] + padding[axis] + padding[axis + 2];
            (padded - (self.filters[2 + axis] - 1) * dilation[axis] - 1) / stride[axis] + 1
        });
        [self.input[0], self.filters[0], height, width]
    }

    /// `x` has no zero point left.
    pub fn naive(&self, x: &[i32], weights: &[i8], zeros: &[i8]) -> Vec<i32> {
        let Conv2dOptions {
            stride,
            padding,
            dilation,
            groups,
            ..
        } = self.options;
        let ([_, _, height, width], [_, inputs, kernel_height, kernel_width]) =
            (self.input, self.filters);
        let [batch, outputs, rows, columns] = self.output();
        let (weights, pixels) = (centred(weights, zeros, self.depth()), rows * columns);
        let (mut sums, mut window) = (vec![0; batch * outputs * pixels], Vec::new());
        // One group of one image is a slab.
        for (slab, pixel) in
            (0..batch * groups).flat_map(|slab| (0..pixels).map(move |pixel| (slab, pixel)))
        {
            window.clear();
            for plane in slab * inputs..(slab + 1) * inputs {
                for i in 0..kernel_height {
                    for j in 0..kernel_width {
                        let row = (pixel / columns * stride[0] + i * dilation[0])
                            .wrapping_sub(padding[0]);
                        let column = (pixel % columns * stride[1] + j * dilation[1])
                            .wrapping_sub(padding[1]);
                        let inside = row < height && column < width;
                        window.push(if inside {
                            x[(plane * height + row) * width + column]
                        } else {
                            0
                        });
                    }
                }
            }
            for plane in slab * outputs / groups..(slab + 1) * outputs / groups {
                sums[plane * pixels + pixel] =
                    dot(&window, &weights[plane % outputs * window.len()..]);
            }
        }
        sums
    }

    /// Checks both forms of `conv2d_integer`, and returns the answer.
    pub fn check(
        &self,
        rng: &mut Rng,
        (x, zero): (&Tensor<u8>, u8),
        weights: &[i8],
        zeros: &[i8],
    ) -> Vec<i32> {
        let expected = self.naive(&less(&x.values(), zero), weights, zeros);
        let w = Tensor::holding(rng, &self.filters, weights);
        let out = image_tensor(rng, &self.output(), Tensor::writable);
        for (cx, w) in packed(|cx| PackedFilters::new(cx, &w.view(), zeros, self.options)) {
            let sums = quantlane::conv2d_integer(&cx, &x.view(), zero, &w).unwrap();
            let [_, channels, height, width] = self.output();
            // Otherwise the two orders are the same.
            if !expected.is_empty() && channels > 1 && height * width > 1 {
                assert!(sums.is_channels_last());
            }
            assert_array(sums, &self.output(), &expected);
            out.expect_write(&expected, |mut out| {
                quantlane::conv2d_integer_into(&cx, &x.view(), zero, &w, &mut out)
            });
        }
        expected
    }
}

/// What `draw` gives, with channels last half the time, since kernels use such images in place.
pub fn image_tensor<T: Value>(
    rng: &mut Rng,
    shape: &[usize],
    draw: fn(&mut Rng, &[usize]) -> Tensor<T>,
) -> Tensor<T> {
    match *shape {
        [n, c, h, w] if rng.bool() => {
            let mut tensor = draw(rng, &[n, h, w, c]);
            tensor.shape[1..].rotate_right(1);
            tensor.strides[1..].rotate_right(1);
            tensor
        }
        _ => draw(rng, shape),
    }
}

pub fn conv2d_integer(rng: &mut Rng, shape: &[usize]) {
    let conv = Conv::draw(rng, shape);
    let (x, zero) = (
        image_tensor(rng, &conv.input, Tensor::readable),
        u8::draw(rng),
    );
    let weights = Kind::draw(rng).weights(rng, conv.filters[0], conv.depth());
    let zeros = zero_points(rng, conv.filters[0]);
    conv.check(rng, (&x, zero), &weights, &zeros);
}
