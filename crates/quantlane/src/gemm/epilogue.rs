//! From a tile's raw sums to the output: zero points, scales, bias, activation, requantization.
//!
//! Every product and convolution ends here, so they all round alike.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use crate::buffer::Buffer;
use crate::element::DType;
use crate::simd::{BLOCK, Block, Byte, Level, dispatch, four, load, store};
use crate::strided::{Grid, GridRow};
use crate::{Activation, QParams};

/// Room for rows of raw sums, one [`BLOCK`] of columns wide.
pub(crate) struct Sums(Buffer<i32>);

impl Sums {
    pub(crate) fn new(rows: usize) -> Self {
        Self(Buffer::new(rows * BLOCK))
    }

    pub(crate) fn rows(&mut self, count: usize) -> &mut [Block<i32>] {
        &mut self.0.as_chunks_mut().0[..count]
    }
}

/// A layer's `activation((sum * weight_scale) * input_scale + bias)`. Each step rounds to f32.
#[derive(Clone, Copy)]
pub(crate) struct Affine<'a> {
    /// One for each output channel, then [`BLOCK`] of padding.
    pub(crate) scales: &'a [f32],
    /// The same.
    pub(crate) bias: &'a [f32],
    pub(crate) activation: Activation,
}

/// What the exact sums become.
#[derive(Clone, Copy)]
pub(crate) enum Finish<'a> {
    Integer,
    Float(Affine<'a>),
    /// The float result, quantized to u8.
    Codes(Affine<'a>, QParams),
}

/// Where one row of sums goes, and how its activations were quantized.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) to: GridRow,
    pub(crate) scale: f32,
    pub(crate) zero: i32,
}

/// The end of a product whose column 0 is column `first` of the output.
pub(crate) struct Epilogue<'a> {
    pub(crate) finish: Finish<'a>,
    pub(crate) grid: &'a Grid,
    pub(crate) first: usize,
    /// The sum of each column's weights, padded to a multiple of [`BLOCK`].
    pub(crate) column_sums: &'a [i32],
}

impl Epilogue<'_> {
    /// Finishes `sums`, which hold `columns` of `rows`.
    ///
    /// # Safety
    /// The grid must have those rows and columns, and no other thread may write them.
    pub(crate) unsafe fn store(
        &self,
        level: Level,
        sums: &[Block<i32>],
        rows: &[Row],
        columns: Range<usize>,
    ) {
        let dtype = match self.finish {
            Finish::Integer => DType::I32,
            Finish::Float(_) => DType::F32,
            Finish::Codes(..) => DType::U8,
        };
        assert!(dtype == self.grid.dtype() && sums.len() == rows.len() && columns.len() <= BLOCK);
        // SAFETY: the caller's contract, and the assertion.
        dispatch!(level, simd => unsafe { self.run(simd, sums, rows, columns) });
    }

    /// # Safety
    /// As `store`, and the grid's type must be the finish's.
    #[inline(always)]
    unsafe fn run<S: Simd>(
        &self,
        simd: S,
        sums: &[Block<i32>],
        rows: &[Row],
        columns: Range<usize>,
    ) {
        let (column, count) = (self.first + columns.start, columns.len());
        let column_sums = &self.column_sums[columns.start..][..BLOCK];
        let column_sums: [i32x8<S>; 4] = four!(|i| load(simd, column_sums, i));
        macro_rules! for_each_row {
            (|$row:ident, $exact:ident| $block:expr) => {
                for (sums, $row) in sums.iter().zip(rows) {
                    // Terms may wrap, but the true sum fits.
                    let $exact =
                        four!(|i| load::<S, i32x8<S>>(simd, sums, i) - column_sums[i] * $row.zero);
                    let block = $block;
                    // SAFETY: the caller's contract.
                    unsafe { self.grid.put($row.to, column, count, block) };
                }
            };
        }
        let (affine, output) = match self.finish {
            Finish::Integer => return for_each_row!(|row, exact| gather(exact)),
            Finish::Float(affine) => (affine, None),
            Finish::Codes(affine, output) => (affine, Some(output)),
        };

        let (scales, bias) = (
            &affine.scales[column..][..BLOCK],
            &affine.bias[column..][..BLOCK],
        );
        let scales: [f32x8<S>; 4] = four!(|i| load(simd, scales, i));
        let bias: [f32x8<S>; 4] = four!(|i| load(simd, bias, i));
        macro_rules! real {
            ($row:ident, $exact:ident, $activation:expr) => {
                four!(|i| {
                    let sum: f32x8<S> = $exact[i].to_float();
                    $activation.apply(simd, sum * scales[i] * $row.scale + bias[i])
                })
            };
        }
        match (output, affine.activation) {
            (None, Activation::None) => {
                for_each_row!(|row, exact| gather(real!(row, exact, Activation::None)))
            }
            (None, activation) => for_each_row!(|row, exact| gather(real!(row, exact, activation))),
            (Some(output), activation) => {
                let (scale, zero) = (output.scale(), output.zero_point());
                macro_rules! codes {
                    ($real:expr) => {{
                        let real = $real;
                        u8::quantize_around(simd, four!(|i| real[i] / scale), zero)
                    }};
                }
                if matches!(activation, Activation::None | Activation::Relu) {
                    // Quantizing keeps the order, so ReLU can wait for the codes: one instruction
                    // for the block.
                    let floor = u8::splat(if activation == Activation::Relu {
                        output.zero_point()
                    } else {
                        0
                    });
                    for_each_row!(|row, exact| u8::greater(
                        simd,
                        &codes!(real!(row, exact, Activation::None)),
                        &floor
                    ));
                } else {
                    for_each_row!(|row, exact| codes!(real!(row, exact, activation)));
                }
            }
        }
    }
}

#[inline(always)]
fn gather<S: Simd, V: SimdBase<S>>(vectors: [V; 4]) -> Block<V::Element> {
    let mut block = [V::Element::default(); BLOCK];
    for (i, vector) in vectors.into_iter().enumerate() {
        store(vector, &mut block, i);
    }
    block
}
