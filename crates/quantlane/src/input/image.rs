//! Brings a batch of images to the kernels as dense channels-last codes.

use std::ops::Range;
use std::sync::Mutex;

use super::dynamic::Extent;
use super::{Activations, Input, RawQParams};
use crate::buffer::Buffer;
use crate::context::Context;
use crate::convert;
use crate::error::Result;
use crate::layout::Layout;
use crate::quantized::{Granularity, QParams};
use crate::simd::dispatch;
use crate::strided;
use crate::view::{View, ViewMut};

/// Images with one scale and zero point, stored `[image][height][width][channels]`.
#[derive(Clone, Copy)]
pub(crate) struct NhwcImages<'a> {
    pub(crate) codes: &'a [u8],
    pub(crate) qparams: RawQParams,
    pub(crate) height: usize,
    pub(crate) width: usize,
    pub(crate) channels: usize,
}

impl NhwcImages<'_> {
    /// Where a pixel's codes start.
    #[inline(always)]
    pub(crate) fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.height + y) * self.width + x) * self.channels
    }
}

/// A batch of images. Scratch memory holds one of them, and none if they are already in order.
pub(crate) struct Images<'a> {
    op: &'static str,
    x: Activations<'a>,
    shape: [usize; 4],
    /// Empty if the images are in order.
    codes: Buffer<u8>,
}

/// Floats are converted a few rows at a time, about this many, which stay in the cache.
const SLAB: usize = 32 << 10;

impl<'a> Images<'a> {
    /// `x` must be shaped `[n, c, h, w]`.
    pub(crate) fn new(op: &'static str, x: Activations<'a>) -> Result<Self> {
        let shape = [0, 1, 2, 3].map(|axis| x.layout.shape[axis]);
        let in_order =
            matches!(x.input, Input::Codes(..)) && x.layout.slices_match(&pixelwise(shape));
        let count = usize::from(!in_order).min(shape[0]);
        let codes = Buffer::try_new(op, &[count, shape[1], shape[2], shape[3]])?;
        Ok(Self {
            op,
            x,
            shape,
            codes,
        })
    }

    /// Calls `visit` with each run of images, and their numbers. A batch that already is NHWC
    /// comes whole, so that its images share their passes over the weights.
    pub(crate) fn for_each(
        &mut self,
        cx: &Context,
        mut visit: impl FnMut(Range<usize>, NhwcImages) -> Result<()>,
    ) -> Result<()> {
        let ([batch, channels, height, width], x) = (self.shape, self.x);
        let len = channels * height * width;
        let whole = self.codes.is_empty() && x.layout.strides[0] == len as isize;
        let count = if whole { batch.max(1) } else { 1 };
        for first in (0..batch).step_by(count) {
            let from = x.layout.narrow(0, first, 1);
            let (codes, qparams) = match x.input {
                Input::Codes(_, qparams) if len == 0 => (&[][..], qparams),
                Input::Codes(codes, qparams) if self.codes.is_empty() => {
                    (&codes[from.offset..][..count * len], qparams)
                }
                _ => {
                    let qparams = self.encode(cx, &from)?;
                    (&self.codes[..], qparams)
                }
            };
            let nhwc = NhwcImages {
                codes,
                qparams,
                height,
                width,
                channels,
            };
            visit(first..first + count, nhwc)?;
        }
        Ok(())
    }

    /// Fills the scratch image from the elements at `from`.
    fn encode(&mut self, cx: &Context, from: &Layout) -> Result<RawQParams> {
        let (floats, params) = match self.x.input {
            Input::Codes(codes, qparams) => {
                let mut to =
                    ViewMut::strided(&mut self.codes, 0, &from.shape, &pixelwise(self.shape))?;
                strided::copy(cx, self.op, View::at(codes, from)?.source(), &mut to)?;
                return Ok(qparams);
            }
            Input::Static(floats, params) => (floats, Some(params)),
            Input::Dynamic(floats) => (floats, self.extent(cx, floats, from)?.params()),
        };
        if let Some(params) = params.filter(|_| !self.codes.is_empty()) {
            self.quantize(cx, floats, from, params)?;
        }
        Ok(params.map_or(RawQParams::NAN, RawQParams::from))
    }

    /// The rows of a slab, and the number of slabs. The image must not be empty.
    fn slabs(&self) -> (usize, usize) {
        let [_, channels, height, width] = self.shape;
        let rows = SLAB.div_ceil(channels * width).min(height);
        (rows, height.div_ceil(rows))
    }

    fn extent(&self, cx: &Context, floats: &[f32], from: &Layout) -> Result<Extent> {
        let ([_, channels, height, width], len) = (self.shape, self.codes.len());
        if len == 0 {
            return Ok(Extent::ZERO);
        }
        let dense = from.is_row_major() || from.slices_match(&pixelwise(self.shape));
        let ((rows, slabs), all) = (self.slabs(), Mutex::new(Extent::ZERO));
        cx.try_share(cx.workers_for(len.saturating_mul(2)), slabs, &|tasks| {
            let mut gathered =
                Buffer::try_new(self.op, &[usize::from(!dense), channels, rows, width])?;
            let mut extent = Extent::ZERO;
            for top in tasks.map(|slab| slab * rows) {
                let part = from.narrow(2, top, rows.min(height - top));
                // The order does not matter, so a dense image is read straight through.
                let values = if dense {
                    &floats[from.offset + top * channels * width..][..part.len()]
                } else {
                    let values = &mut gathered[..part.len()];
                    let mut to = ViewMut::new(values, &part.shape)?;
                    strided::copy(
                        &cx.alone(),
                        self.op,
                        View::at(floats, &part)?.source(),
                        &mut to,
                    )?;
                    &*values
                };
                extent = extent.union(dispatch!(cx.level(), simd => Extent::of(simd, values)));
            }
            let mut all = all.lock().expect("a union cannot panic");
            *all = all.union(extent);
            Ok(())
        })?;
        Ok(all.into_inner().expect("a union cannot panic"))
    }

    fn quantize(
        &mut self,
        cx: &Context,
        floats: &[f32],
        from: &Layout,
        params: QParams,
    ) -> Result<()> {
        let ([_, channels, _, width], op) = (self.shape, self.op);
        let (rows, strides) = (self.slabs().0, pixelwise(self.shape));
        let workers = cx.workers_for(self.codes.len().saturating_mul(5));
        let (alone, params) = (cx.alone(), Granularity::Tensor(params));
        cx.try_share_chunks(
            workers,
            &mut self.codes,
            rows * width * channels,
            |slab, codes| {
                let part = from.narrow(2, slab * rows, codes.len() / (width * channels));
                let x = View::at(floats, &part)?;
                let mut to = ViewMut::strided(codes, 0, &part.shape, &strides)?;
                if channels == 1 || part.strides[1] == 1 {
                    return convert::encode(&alone, x.source(), params, &mut to);
                }
                // Codes are a quarter of the work to transpose that floats are.
                let mut planes = Buffer::<u8>::try_new(op, &part.shape)?;
                let mut planes = ViewMut::new(&mut planes, &part.shape)?;
                convert::encode(&alone, x.source(), params, &mut planes)?;
                strided::copy(&alone, op, planes.view().source(), &mut to)
            },
        )
    }
}

/// The strides of dense channels-last images of `shape`.
fn pixelwise([_, channels, height, width]: [usize; 4]) -> [isize; 4] {
    [height * width * channels, 1, width * channels, channels].map(|stride| stride as isize)
}
