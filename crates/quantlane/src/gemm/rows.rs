//! The left operand: rows of activations, brought to a tile as runs of u8 one block at a time.

use std::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use crate::buffer::Buffer;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Layout, RowMap};
use crate::simd::{BLOCK, Block, Byte, Level, dispatch, four, load};
use crate::{Context, QParams, Quantized, View, ViewMut, quantize_into, strided};

/// A scale and a zero point. Unlike [`QParams`], the scale may be NaN.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coding {
    pub(crate) scale: f32,
    pub(crate) zero: i32,
}

impl From<QParams> for Coding {
    fn from(params: QParams) -> Self {
        Self {
            scale: params.scale(),
            zero: params.zero_point(),
        }
    }
}

impl Coding {
    /// The coding of a row or an image: the range of `values`. If one of them is not finite the
    /// scale is NaN, and so is every result, as it would be in a float layer.
    fn spanning(level: Level, values: &[f32]) -> Self {
        let (min, max, finite) = dispatch!(level, simd => {
            let zero = f32x8::splat(simd, 0.0);
            let (mut min, mut max, mut nan) = ([zero; 4], [zero; 4], zero);
            let (blocks, tail) = values.as_chunks::<BLOCK>();
            let tail = padded(tail);
            for block in blocks.iter().chain(tail.as_ref()) {
                let x: [f32x8<_>; 4] = four!(|i| load(simd, block, i));
                (min, max) = (four!(|i| min[i].min(x[i])), four!(|i| max[i].max(x[i])));
                // Zero, unless a value is NaN or infinite, where `min` and `max` are unreliable.
                nan += (x[0] * 0.0 + x[1] * 0.0) + (x[2] * 0.0 + x[3] * 0.0);
            }
            let min = min[0].min(min[1]).min(min[2].min(min[3])).reduce_min();
            let max = max[0].max(max[1]).max(max[2].max(max[3])).reduce_max();
            (min, max, nan.reduce_sum() == 0.0)
        });
        match QParams::u8_spanning(min, max) {
            Ok(params) if finite => params.into(),
            _ => Self {
                scale: f32::NAN,
                zero: 0,
            },
        }
    }

    /// Quantizes `values` over their own range. `codes` has room for whole blocks.
    fn quantize(level: Level, values: &[f32], codes: &mut [u8]) -> Self {
        let coding = Self::spanning(level, values);
        dispatch!(level, simd => {
            let (blocks, tail) = values.as_chunks::<BLOCK>();
            let tail = padded(tail);
            for (block, codes) in blocks.iter().chain(tail.as_ref()).zip(codes.as_chunks_mut().0) {
                let steps = four!(|i| load::<_, f32x8<_>>(simd, block, i) / coding.scale);
                *codes = u8::quantize_around(simd, steps, coding.zero);
            }
        });
        coding
    }
}

/// A partial block, filled up with zeros.
#[inline(always)]
fn padded(tail: &[f32]) -> Option<Block<f32>> {
    (!tail.is_empty()).then(|| {
        let mut block = [0.0; BLOCK];
        block[..tail.len()].copy_from_slice(tail);
        block
    })
}

/// Activations, and how they become codes.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Codes(&'a [u8], Coding),
    /// Floats with a calibrated coding.
    Static(&'a [f32], QParams),
    /// Floats that get a coding for each row or image.
    Dynamic(&'a [f32]),
}

/// An [`Input`] and its layout.
#[derive(Clone, Copy)]
pub(crate) struct Activations<'a> {
    pub(crate) input: Input<'a>,
    pub(crate) layout: &'a Layout,
}

impl<'a> Activations<'a> {
    /// Codes for an integer product, which has no scale.
    pub(crate) fn integer(x: &'a View<u8>, zero: u8) -> Self {
        let (codes, layout) = x.parts();
        Self {
            input: Input::Codes(
                codes,
                Coding {
                    scale: 1.0,
                    zero: zero.into(),
                },
            ),
            layout,
        }
    }

    pub(crate) fn quantized(op: &'static str, x: &'a Quantized<View<u8>>) -> Result<Self> {
        x.params.code_type().check(op, "x", DType::U8)?;
        let (codes, layout) = x.codes.parts();
        Ok(Self {
            input: Input::Codes(codes, x.params.into()),
            layout,
        })
    }
}

impl Input<'_> {
    /// Writes the codes of the elements at `from` to `codes`, with its axes `strides` apart, and
    /// the coding of each slice along axis 0 to `codings`. Each slice of `codes` must be dense,
    /// with room for whole blocks. A dynamic input needs as many `floats` as `codes`, unless it
    /// [is a run](Self::needs_floats).
    pub(crate) fn encode(
        self,
        cx: &Context,
        from: &Layout,
        (codes, strides): (&mut [u8], &[isize]),
        floats: &mut [f32],
        codings: &mut [Coding],
    ) -> Result<()> {
        let (offset, shape) = (from.offset, &from.shape[..]);
        match self {
            Self::Codes(data, coding) => {
                codings.fill(coding);
                let x = View::strided(data, offset, shape, &from.strides)?;
                strided::copy(
                    cx,
                    "layer",
                    x.source(),
                    &mut ViewMut::strided(codes, 0, shape, strides)?,
                )
            }
            Self::Static(data, params) => {
                codings.fill(params.into());
                let x = View::strided(data, offset, shape, &from.strides)?;
                quantize_into(
                    cx,
                    &x,
                    params,
                    &mut ViewMut::strided(codes, 0, shape, strides)?,
                )
            }
            Self::Dynamic(data) => {
                let (data, offset, step) = if self.needs_floats(from, strides) {
                    let x = View::strided(data, offset, shape, &from.strides)?;
                    strided::copy(
                        cx,
                        "layer",
                        x.source(),
                        &mut ViewMut::strided(floats, 0, shape, strides)?,
                    )?;
                    (&*floats, 0, strides[0])
                } else {
                    (data, offset, from.strides[0])
                };
                let len = shape[1..].iter().product();
                for (i, coding) in codings.iter_mut().enumerate() {
                    let values = &data[offset.wrapping_add_signed(i as isize * step)..][..len];
                    *coding =
                        Coding::quantize(cx.level(), values, &mut codes[i * strides[0] as usize..]);
                }
                Ok(())
            }
        }
    }

    /// Whether `encode` must first gather the floats into the order of the codes.
    pub(crate) fn needs_floats(self, from: &Layout, strides: &[isize]) -> bool {
        matches!(self, Self::Dynamic(_)) && !from.slices_match(strides)
    }
}

/// One thread's room for a block of rows. Each part is allocated on first use.
pub(crate) struct Workspace {
    pitch: usize,
    codes: Option<Buffer<u8>>,
    floats: Vec<f32>,
    codings: Vec<Coding>,
}

impl Workspace {
    pub(super) fn new(pitch: usize) -> Self {
        Self {
            pitch,
            codes: None,
            floats: Vec::new(),
            codings: Vec::new(),
        }
    }

    /// Has `fill` write `count` rows of one coding, `pitch` bytes apart. The buffer that it gets
    /// has a [`BLOCK`] to spare at the end.
    pub(crate) fn fill(
        &mut self,
        count: usize,
        coding: Coding,
        fill: impl FnOnce(&mut [u8], usize),
    ) -> Staged<'_> {
        let codes = Self::room(&mut self.codes, count * self.pitch);
        fill(codes, self.pitch);
        self.codings.clear();
        self.codings.resize(count, coding);
        Staged {
            codes,
            stride: self.pitch,
            codings: &self.codings,
        }
    }

    /// `count` rows of one coding that a tile can read where they lie.
    pub(crate) fn borrow<'a>(
        &'a mut self,
        count: usize,
        coding: Coding,
        codes: &'a [u8],
        stride: usize,
    ) -> Staged<'a> {
        self.codings.clear();
        self.codings.resize(count, coding);
        Staged {
            codes,
            stride,
            codings: &self.codings,
        }
    }

    fn room(codes: &mut Option<Buffer<u8>>, len: usize) -> &mut [u8] {
        codes.take_if(|codes| codes.len() < len + BLOCK);
        codes.get_or_insert_with(|| Buffer::new(len + BLOCK))
    }
}

/// A block of rows, each readable up to the matrix's pitch. Bytes past the depth meet zero weights.
pub(crate) struct Staged<'a> {
    pub(super) codes: &'a [u8],
    pub(super) stride: usize,
    pub(super) codings: &'a [Coding],
}

impl Staged<'_> {
    /// Each row's sum of `code - zero`.
    pub(super) fn centred_sums(&self, depth: usize) -> Vec<i32> {
        let sum = |(row, coding): (usize, &Coding)| {
            let codes = &self.codes[row * self.stride..][..depth];
            codes.iter().map(|&code| i32::from(code)).sum::<i32>() - coding.zero * depth as i32
        };
        self.codings.iter().enumerate().map(sum).collect()
    }
}

/// The rows of a product's left operand.
pub(crate) trait RowSource: Sync {
    /// Makes `rows` readable, for the weights of `group`.
    fn stage<'a>(
        &'a self,
        cx: &Context,
        group: usize,
        rows: Range<usize>,
        workspace: &'a mut Workspace,
    ) -> Staged<'a>;
}

/// The rows of a tensor shaped `[.., depth]`.
pub(crate) struct MatrixRows<'a> {
    input: Input<'a>,
    rows: RowMap,
    depth: usize,
    step: isize,
}

impl<'a> MatrixRows<'a> {
    pub(crate) fn new(Activations { input, layout }: Activations<'a>) -> Self {
        let last = layout.rank() - 1;
        Self {
            input,
            rows: RowMap::new(layout, last),
            depth: layout.shape[last],
            step: layout.strides[last],
        }
    }
}

impl RowSource for MatrixRows<'_> {
    fn stage<'a>(
        &'a self,
        cx: &Context,
        _: usize,
        rows: Range<usize>,
        workspace: &'a mut Workspace,
    ) -> Staged<'a> {
        let (count, pitch) = (rows.len(), workspace.pitch);
        let (even, stride) = self.rows.even_run(rows.start);
        if let Input::Codes(codes, coding) = self.input
            && (self.step, self.depth) == (1, pitch)
            && pitch > 0
            && even >= count
            && let Ok(stride) = usize::try_from(stride)
        {
            return workspace.borrow(
                count,
                coding,
                &codes[self.rows.offset(rows.start)..],
                stride,
            );
        }

        let Workspace {
            codes,
            floats,
            codings,
            ..
        } = workspace;
        let codes = Workspace::room(codes, count * pitch);
        codings.resize(
            count,
            Coding {
                scale: 1.0,
                zero: 0,
            },
        );
        let (strides, mut done) = ([pitch as isize, 1], 0);
        while done < count && self.depth > 0 {
            let (even, stride) = self.rows.even_run(rows.start + done);
            let len = even.min(count - done);
            let from = Layout {
                offset: self.rows.offset(rows.start + done),
                shape: [len, self.depth][..].into(),
                strides: [stride, self.step][..].into(),
            };
            if self.input.needs_floats(&from, &strides) {
                floats.resize(len * pitch, 0.0);
            }
            let to = (&mut codes[done * pitch..], &strides[..]);
            let status = self
                .input
                .encode(cx, &from, to, floats, &mut codings[done..][..len]);
            status.expect("the rows are part of a valid view");
            done += len;
        }
        Staged {
            codes,
            stride: pitch,
            codings,
        }
    }
}
