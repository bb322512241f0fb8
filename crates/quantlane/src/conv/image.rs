//! Brings a batch to the kernels one image at a time, as dense channels-last codes.

use crate::Context;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::gemm::{Activations, Coding, Input};
use crate::layout::Layout;
use crate::simd::{BLOCK, Block};

/// One image's codes, stored `[height][width][channels]`.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a> {
    pub(crate) codes: &'a [u8],
    pub(crate) coding: Coding,
    pub(crate) width: usize,
    pub(crate) channels: usize,
}

impl Image<'_> {
    /// Where a pixel's codes start.
    #[inline(always)]
    pub(crate) fn offset(&self, y: usize, x: usize) -> usize {
        (y * self.width + x) * self.channels
    }

    /// `N` codes from `offset` on. Past the pixel's channels they are arbitrary.
    #[inline(always)]
    pub(crate) fn codes_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        #[cold]
        fn near_end<const N: usize>(rest: &[u8]) -> [u8; N] {
            std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0))
        }
        let rest = &self.codes[offset..];
        rest.first_chunk()
            .copied()
            .unwrap_or_else(|| near_end(rest))
    }

    /// A block of padding.
    #[inline(always)]
    pub(crate) fn padding(&self) -> Block<u8> {
        [self.coding.zero as u8; BLOCK]
    }
}

/// A batch of images. Scratch memory holds one of them, and none if they are already in order.
pub(crate) struct Images<'a> {
    x: Activations<'a>,
    /// A dense channels-last image's.
    strides: [isize; 4],
    len: usize,
    codes: Buffer<u8>,
    floats: Buffer<f32>,
}

impl<'a> Images<'a> {
    /// `x` must be shaped `[n, c, h, w]`.
    pub(crate) fn new(op: &'static str, x: Activations<'a>) -> Result<Self> {
        let [batch, channels, height, width] = [0, 1, 2, 3].map(|axis| x.layout.shape[axis]);
        let len = channels * height * width;
        let strides = [len, 1, width * channels, channels].map(|stride| stride as isize);
        let in_order = matches!(x.input, Input::Codes(..)) && x.layout.slices_match(&strides);
        let room = |needed: bool| {
            [if needed && batch > 0 {
                len.next_multiple_of(BLOCK)
            } else {
                0
            }]
        };
        Ok(Self {
            x,
            strides,
            len,
            codes: Buffer::try_new(op, &room(!in_order))?,
            floats: Buffer::try_new(op, &room(x.input.needs_floats(x.layout, &strides)))?,
        })
    }

    pub(crate) fn get(&mut self, cx: &Context, index: usize) -> Image<'_> {
        let Activations { input, layout } = self.x;
        let mut coding = [match input {
            Input::Codes(_, coding) => coding,
            _ => Coding {
                scale: 1.0,
                zero: 0,
            },
        }];
        let from: Layout = layout.narrow(0, index, 1);
        let codes = match input {
            _ if self.len == 0 => &[],
            Input::Codes(codes, _) if self.codes.is_empty() => &codes[from.offset..][..self.len],
            _ => {
                let to = (&mut self.codes[..], &self.strides[..]);
                let status = input.encode(cx, &from, to, &mut self.floats, &mut coding);
                status.expect("the image is part of a valid view");
                &self.codes[..self.len]
            }
        };
        Image {
            codes,
            coding: coding[0],
            width: layout.shape[3],
            channels: layout.shape[1],
        }
    }
}
