//! The left operand: rows of codes, handed to a tile as pointers, one block at a time.

use std::ops::Range;

use super::epilogue::RowQParams;
use crate::buffer::Buffer;
use crate::context::Context;
use crate::convert;
use crate::error::Result;
use crate::input::{Activations, Input, RawQParams, Rotation, quantize_rows, rows_together};
use crate::layout::{Layout, RowMap};
use crate::quantized::Granularity;
use crate::simd::BLOCK;
use crate::strided;
use crate::view::{View, ViewMut};

/// The rows of a product's left operand.
///
/// # Safety
/// `stage` must leave one pointer for each row, to `pitch` bytes that stay readable until the source
/// is dropped or the block is staged again.
pub(crate) unsafe trait RowSource: Sync {
    /// About how much cache a staged row takes.
    fn row_bytes(&self) -> usize;

    /// Makes `staged` hold `rows`, for the weights of `group`. Bytes past the depth meet zero weights.
    fn stage(
        &self,
        cx: &Context,
        group: usize,
        rows: Range<usize>,
        pitch: usize,
        staged: &mut Staged,
    ) -> Result<()>;
}

/// One thread's block of rows, which lie in their source or in its own room.
#[derive(Default)]
pub(crate) struct Staged {
    /// The indirection buffer.
    rows: Vec<*const u8>,
    /// One for all the rows, or one each.
    row_qparams: Vec<RawQParams>,
    sums: Vec<i32>,
    room: Buffer<u8>,
    floats: Buffer<f32>,
    rotated: Buffer<f32>,
}

impl Staged {
    /// Starts a block whose rows share `qparams`. Gives its empty list of rows, and room for `bytes`
    /// and a [`BLOCK`] more.
    pub(crate) fn begin(
        &mut self,
        op: &'static str,
        qparams: RawQParams,
        bytes: usize,
    ) -> Result<(&mut Vec<*const u8>, &mut [u8])> {
        self.rows.clear();
        self.row_qparams.clear();
        self.row_qparams.push(qparams);
        if bytes > 0 {
            self.room.grow(op, bytes.saturating_add(BLOCK))?;
        }
        Ok((&mut self.rows, &mut self.room))
    }

    pub(super) fn rows(&self) -> &[*const u8] {
        &self.rows
    }

    pub(crate) fn row_qparams(&self) -> RowQParams<'_> {
        match self.row_qparams[..] {
            [qparams] => RowQParams::Same(qparams),
            _ => RowQParams::ByRow(&self.row_qparams),
        }
    }

    /// Sets [`sums`](Self::sums).
    ///
    /// # Safety
    /// Each row must have `depth` readable bytes.
    pub(super) unsafe fn add_up(&mut self, depth: usize) {
        let mut sums = std::mem::take(&mut self.sums);
        sums.clear();
        sums.extend(self.rows.iter().enumerate().map(|(row, &codes)| {
            // SAFETY: the caller's contract.
            let codes = unsafe { std::slice::from_raw_parts(codes, depth) };
            let sum: i32 = codes.iter().map(|&code| i32::from(code)).sum();
            sum - self.row_qparams().get(row).zero * depth as i32
        }));
        self.sums = sums;
    }

    /// Each row's sum of `code - zero`.
    pub(super) fn sums(&self) -> &[i32] {
        &self.sums
    }
}

/// The rows of a tensor shaped `[.., depth]`.
pub(super) struct MatrixRows<'a> {
    op: &'static str,
    input: Input<'a>,
    rotation: Option<&'a Rotation>,
    rows: RowMap,
    depth: usize,
    step: isize,
}

impl<'a> MatrixRows<'a> {
    pub(super) fn new(op: &'static str, x: Activations<'a>) -> Self {
        let (layout, last) = (x.layout, x.layout.rank() - 1);
        Self {
            op,
            input: x.input,
            rotation: x.rotation,
            rows: RowMap::new(layout, last),
            depth: layout.shape[last],
            step: layout.strides[last],
        }
    }

    /// Writes the codes of the evenly spaced rows at `from`, `pitch` apart, as rows `first..`.
    fn encode(
        &self,
        cx: &Context,
        from: &Layout,
        first: usize,
        pitch: usize,
        staged: &mut Staged,
    ) -> Result<()> {
        let (op, codes) = (self.op, &mut staged.room[first * pitch..]);
        let strides = [pitch as isize, 1];
        match self.input {
            Input::Codes(data, _) => {
                let mut to = ViewMut::strided(codes, 0, &from.shape, &strides)?;
                strided::copy(cx, op, View::at(data, from)?.source(), &mut to)
            }
            Input::Static(data, params) => {
                let mut to = ViewMut::strided(codes, 0, &from.shape, &strides)?;
                convert::encode(
                    cx,
                    View::at(data, from)?.source(),
                    Granularity::Tensor(params),
                    &mut to,
                )
            }
            Input::Dynamic(data) => {
                let mut values = (data, from.offset, from.strides[0]);
                if self.step != 1 {
                    staged.floats.grow(op, from.len())?;
                    let mut to = ViewMut::new(&mut staged.floats[..from.len()], &from.shape)?;
                    strided::copy(cx, op, View::at(data, from)?.source(), &mut to)?;
                    values = (&staged.floats, 0, self.depth as isize);
                }
                staged
                    .row_qparams
                    .resize(first + from.shape[0], RawQParams::NAN);
                let row_qparams = &mut staged.row_qparams[first..];
                let rows = rows_together(self.depth).min(from.shape[0]);
                let room = self.rotation.map_or(0, Rotation::padded_depth) * rows;
                staged.rotated.grow(op, room)?;
                let rotation = self.rotation.zip(Some(&mut staged.rotated[..]));
                quantize_rows(
                    cx.level(),
                    values,
                    self.depth,
                    rotation,
                    (codes, pitch),
                    row_qparams,
                );
                Ok(())
            }
        }
    }
}

// SAFETY: each pointer comes from a slice of `pitch` bytes, of the input or of the room.
unsafe impl RowSource for MatrixRows<'_> {
    fn row_bytes(&self) -> usize {
        self.depth
    }

    fn stage(
        &self,
        cx: &Context,
        _: usize,
        rows: Range<usize>,
        pitch: usize,
        staged: &mut Staged,
    ) -> Result<()> {
        let qparams = match self.input {
            Input::Codes(_, qparams) => qparams,
            Input::Static(_, params) => params.into(),
            Input::Dynamic(_) => RawQParams::NAN,
        };
        if let (Input::Codes(codes, _), 1) = (self.input, self.step) {
            // A tile may read past a row, but not past the buffer.
            let (list, _) = staged.begin(self.op, qparams, 0)?;
            let lying = |row| codes.get(self.rows.offset(row)..)?.get(..pitch);
            list.reserve(rows.len());
            list.extend(rows.clone().map_while(lying).map(<[u8]>::as_ptr));
            if list.len() == rows.len() {
                return Ok(());
            }
        }
        staged.begin(self.op, qparams, rows.len() * pitch)?;
        let mut done = 0;
        while done < rows.len() && self.depth > 0 {
            let (even, stride) = self.rows.even_run(rows.start + done);
            let from = Layout {
                offset: self.rows.offset(rows.start + done),
                shape: [even.min(rows.len() - done), self.depth][..].into(),
                strides: [stride, self.step][..].into(),
            };
            self.encode(cx, &from, done, pitch, staged)?;
            done += from.shape[0];
        }
        let room = &staged.room;
        (staged.rows).extend((0..rows.len()).map(|row| room[row * pitch..][..pitch].as_ptr()));
        Ok(())
    }
}
