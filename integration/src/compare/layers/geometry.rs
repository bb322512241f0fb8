//! The shape of a convolution, and its sums by definition.

use std::fmt;

use quantlane::{Array, Conv2dOptions, View};

use super::data::{ZERO_POINT, dot, transpose};
use crate::compare::answer::Answer;

/// A square kernel over one square image, padded by half the kernel.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub kernel: usize,
    pub stride: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub side: usize,
    pub groups: usize,
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{0}x{0} ", self.kernel)?;
        if self.stride != 1 {
            write!(f, "stride{} ", self.stride)?;
        }
        match self.groups {
            1 => {}
            groups if [self.inputs, self.outputs] == [groups; 2] => f.write_str("depthwise ")?,
            groups => write!(f, "groups{groups} ")?,
        }
        write!(f, "{}to{} {2}x{2}", self.inputs, self.outputs, self.side)
    }
}

impl Geometry {
    pub fn options(self) -> Conv2dOptions {
        Conv2dOptions::new()
            .with_stride([self.stride; 2])
            .with_padding([self.kernel / 2; 4])
            .with_groups(self.groups)
    }

    pub fn filters(self) -> [usize; 4] {
        let inputs = self.inputs / self.groups;
        [self.outputs, inputs, self.kernel, self.kernel]
    }

    /// The weights of one filter.
    pub fn depth(self) -> usize {
        self.filters()[1..].iter().product()
    }

    /// Channels-last, as is the result.
    pub fn image(self) -> [usize; 4] {
        [1, self.side, self.side, self.inputs]
    }

    pub fn result(self) -> [usize; 4] {
        let side = self.side.div_ceil(self.stride);
        [1, side, side, self.outputs]
    }

    pub fn view(self, x: &[u8]) -> quantlane::Result<View<'_, u8>> {
        let Self { inputs, side, .. } = self;
        let strides = [x.len(), 1, side * inputs, inputs].map(usize::cast_signed);
        View::strided(x, 0, &[1, inputs, side, side], &strides)
    }

    pub fn answer<T: quantlane::Element + Into<f64>>(self, y: Array<T>) -> Answer {
        let (y, shape) = (y.into_vec(), self.result());
        Answer::new(&shape, &transpose(&y, self.outputs, y.len() / self.outputs))
    }

    /// The exact sums, channels-last.
    pub fn sums(self, x: &[u8], weights: &[i8]) -> Vec<i32> {
        let Self {
            kernel,
            stride,
            side,
            inputs,
            ..
        } = self;
        let (depth, out_side) = (self.depth(), self.result()[1]);
        let pixel = |position: usize, tap: usize| {
            (position * stride + tap)
                .checked_sub(kernel / 2)
                .filter(|&at| at < side)
        };
        let mut sums = Vec::new();
        for position in 0..out_side * out_side {
            let tap = |i: usize| {
                let row = pixel(position / out_side, i / kernel % kernel)?;
                let column = pixel(position % out_side, i % kernel)?;
                Some(x[(row * side + column) * inputs + i / (kernel * kernel)])
            };
            let window = (0..inputs * kernel * kernel).map(|i| tap(i).unwrap_or(ZERO_POINT));
            let window = Vec::from_iter(window);
            let filters = weights.chunks(weights.len() / self.groups);
            for (x, filters) in window.chunks(depth).zip(filters) {
                sums.extend(filters.chunks(depth).map(|w| dot(x, w)));
            }
        }
        sums
    }
}
