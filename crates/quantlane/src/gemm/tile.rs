//! What a tile is, and a matrix as panels in one tile's format.
//!
//! A tile owns its name, its shape and the format of its weights. The driver sees none of them but
//! through [`Packed`].

use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::arch::Scratch;
use crate::buffer::{Buffer, reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::epilogue::OutputBlock;
use crate::gemm::macrokernel;
use crate::gemm::microkernel::{self, Microkernel, Panel};
use crate::simd::{LANES, dispatch};
use crate::strided;
use crate::view::{View, ViewMut};

/// A block of rows takes about this much of the L2 cache.
const BLOCK_BYTES: usize = 192 << 10;

/// The rows of a block. The fewest repay a pass over the weights; past the most, nothing is gained.
const BLOCK_ROWS: Range<usize> = 24..384;

/// A microkernel for a matrix product, with its format. Unless it says otherwise, a panel is
/// `[depth / KR][column][KR]`.
pub(crate) trait Tile: Microkernel {
    const NAME: &str;
    /// Rows are read, and the depth is padded with zero weights, in multiples of this.
    const K_STEP: usize;
    /// The weights of one column that lie side by side.
    const KR: usize;

    /// The bytes that [`arrange`](Self::arrange) keeps for each byte of a row.
    const ROW_COPY: usize = 0;

    /// As [`Packed::arrange`], for rows with their pitch.
    ///
    /// # Safety
    /// The same.
    unsafe fn arrange(
        _op: &'static str,
        _rows: (&[*const u8], usize),
        _: &mut Scratch,
    ) -> Result<()> {
        Ok(())
    }

    /// The rows that the microkernel takes, once they are arranged.
    fn arranged<'a>(rows: &'a [*const u8], _: &'a Scratch) -> &'a [*const u8] {
        rows
    }

    /// The bytes of a panel, for each unit of its columns.
    fn unit_bytes(depth: usize) -> usize {
        depth * LANES
    }

    /// Packs `plain`, which is `[depth][width]` and padded on both axes.
    fn pack(cx: &Context, plain: &[i8], width: usize, packed: &mut [u8]) -> Result<Self::Metadata> {
        interleave_rows(cx, Self::KR, plain, width, packed)?;
        Ok(Self::Metadata::default())
    }

    /// The inverse of [`pack`](Self::pack).
    fn unpack(panel: Panel<Self::Metadata>, width: usize, plain: &mut [i8]) {
        let rows = plain.chunks_mut(Self::KR * width);
        for (rows, packed) in rows.zip(panel.bytes.chunks(Self::KR * width)) {
            for (i, &weight) in packed.iter().enumerate() {
                rows[i % Self::KR * width + i / Self::KR] = weight as i8;
            }
        }
    }

    /// The start of one `column` of what [`unpack`](Self::unpack) gives.
    fn column(panel: Panel<Self::Metadata>, width: usize, column: usize, weights: &mut [i8]) {
        for (weights, packed) in weights
            .chunks_mut(Self::KR)
            .zip(panel.bytes.chunks(Self::KR * width))
        {
            weights
                .iter_mut()
                .zip(&packed[Self::KR * column..])
                .for_each(|(weight, &byte)| *weight = byte as i8);
        }
    }

    /// The memory that `metadata` owns.
    fn metadata_bytes(_metadata: &Self::Metadata) -> usize {
        0
    }

    /// Adds the names of the paths that a panel takes within the tile.
    fn describe(_metadata: &Self::Metadata, _names: &mut Vec<&'static str>) {}
}

/// `[depth][width]` to `[depth / kr][width][kr]`. With a `kr` of 4 this is `interleave_4x4`, and runs on its kernel.
pub(crate) fn interleave_rows(
    cx: &Context,
    kr: usize,
    plain: &[i8],
    width: usize,
    packed: &mut [u8],
) -> Result<()> {
    let shape = [plain.len() / width / kr, width, kr];
    let from = View::strided(
        plain,
        0,
        &shape,
        &[kr * width, 1, width].map(|stride| stride as isize),
    )?;
    let mut to = ViewMut::<i8>::new(bytemuck::cast_slice_mut(packed), &shape)?;
    strided::copy(cx, "pack", from.source(), &mut to)
}

/// A matrix that is packed for some tile.
pub(crate) trait Packed: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The rows that the tile takes at once.
    fn mr(&self) -> usize;

    /// About the most rows for a block, if staging one takes `row_bytes`.
    fn mc(&self, row_bytes: usize) -> usize;

    /// The depth, padded to what the tile reads of each row.
    fn pitch(&self) -> usize;

    /// The columns of each panel.
    fn panels(&self) -> &[Range<usize>];

    /// Readies the rows for a tile that needs more than a pointer to each.
    ///
    /// # Safety
    /// Each row must have a pitch of readable bytes.
    unsafe fn arrange(
        &self,
        op: &'static str,
        rows: &[*const u8],
        scratch: &mut Scratch,
    ) -> Result<()>;

    /// Multiplies the rows by each numbered panel, into its output.
    ///
    /// # Safety
    /// Each row must have a pitch of readable bytes, and [`arrange`](Self::arrange) must have seen
    /// them with this scratch. An output block must have as many columns as its panel has, and be as
    /// [`OutputBlock::finish`] needs for all the rows.
    unsafe fn run(
        &self,
        rows: &[*const u8],
        scratch: &Scratch,
        panels: &mut dyn Iterator<Item = (usize, OutputBlock)>,
    );

    /// Writes the weights to `weights`, as `[columns][depth]`.
    fn unpack(&self, op: &'static str, depth: usize, weights: &mut [i8]) -> Result<()>;

    /// Writes the weights of one `column` to `weights`, which is as long as the depth.
    fn column(&self, column: usize, weights: &mut [i8]);

    /// The memory that this takes.
    fn bytes(&self) -> usize;

    /// Adds the names of the tile, and of the paths within it.
    fn describe(&self, names: &mut Vec<&'static str>);
}

/// A matrix on its way to a tile.
pub(crate) struct Packing<'a> {
    pub(super) cx: &'a Context<'a>,
    pub(super) op: &'static str,
    /// `[depth, columns]`.
    pub(crate) b: &'a View<'a, i8>,
    /// Gets each column's sum, padded to whole units.
    pub(super) sums: &'a mut [i32],
}

impl Packing<'_> {
    /// Packs for `tile`.
    pub(crate) fn boxed<T: Tile>(&mut self, tile: T) -> Result<Box<dyn Packed>> {
        Ok(Box::new(Panels::new(self, tile, T::K_STEP)?))
    }
}

pub(crate) struct Panels<T: Tile> {
    tile: T,
    pitch: usize,
    columns: Vec<Range<usize>>,
    bytes: Buffer<u8>,
    pub(crate) metadata: Vec<T::Metadata>,
}

impl<T: Tile> Panels<T> {
    /// Packs with the depth padded to `step`, which is a multiple of the tile's.
    pub(crate) fn new(packing: &mut Packing, tile: T, step: usize) -> Result<Self> {
        let (cx, op, b, sums) = (packing.cx, packing.op, packing.b, &mut *packing.sums);
        let ((data, layout), depth, count) = (b.parts(), b.shape()[0], b.shape()[1]);
        let (pitch, units) = (depth.next_multiple_of(step), count.div_ceil(LANES));
        let mut bytes = Buffer::try_new(op, &[units, T::unit_bytes(pitch)])?;
        let mut columns = reserved(op, count / T::NR + 2)?;
        columns.extend(microkernel::panels(count, T::NR));
        let mut metadata = reserved(op, columns.len())?;
        metadata.resize_with(columns.len(), T::Metadata::default);

        let (mut parts, mut rest) = (reserved(op, columns.len())?, (&mut bytes[..], sums));
        for (range, metadata) in columns.iter().zip(&mut metadata).filter(|_| depth > 0) {
            let units = range.len().div_ceil(LANES);
            let (packed, bytes) = rest.0.split_at_mut(units * T::unit_bytes(pitch));
            let (own, sums) = rest.1.split_at_mut(units * LANES);
            parts.push((range, packed, own, metadata));
            rest = (bytes, sums);
        }
        let (workers, alone) = (
            cx.workers_for(pitch.saturating_mul(count).saturating_mul(4)),
            cx.alone(),
        );
        cx.try_share_chunks(workers, &mut parts, 1, |_, part| {
            let (range, packed, sums, metadata) = &mut part[0];
            let (part, width) = (layout.narrow(1, range.start, range.len()), sums.len());
            let mut plain = Buffer::<i8>::try_new(op, &[pitch, width])?;
            let mut to = ViewMut::strided(&mut plain, 0, &part.shape, &[width as isize, 1])?;
            strided::copy(&alone, op, View::at(data, &part)?.source(), &mut to)?;
            dispatch!(alone.level(), _simd => add_up(&plain, sums));
            **metadata = T::pack(&alone, &plain, width, packed)?;
            Ok(())
        })?;
        Ok(Self {
            tile,
            pitch,
            columns,
            bytes,
            metadata,
        })
    }

    pub(crate) fn panel(&self, index: usize) -> Panel<'_, T::Metadata> {
        let (columns, unit) = (&self.columns[index], T::unit_bytes(self.pitch));
        Panel {
            bytes: &self.bytes[columns.start / LANES * unit..columns.end.div_ceil(LANES) * unit],
            depth: self.pitch,
            metadata: &self.metadata[index],
        }
    }
}

/// Sets `sums` to those of the columns of `plain`, which is as wide.
#[inline(always)]
fn add_up(plain: &[i8], sums: &mut [i32]) {
    let (sums, plain) = (
        sums.as_chunks_mut::<LANES>().0,
        plain.as_chunks::<LANES>().0,
    );
    let units = sums.len();
    for (unit, sums) in sums.iter_mut().enumerate() {
        let mut total = [0; LANES];
        for row in plain[unit..].iter().step_by(units) {
            for (total, &weight) in total.iter_mut().zip(row) {
                *total += i32::from(weight);
            }
        }
        *sums = total;
    }
}

impl<T: Tile> Packed for Panels<T> {
    fn mr(&self) -> usize {
        T::MR
    }

    fn mc(&self, row_bytes: usize) -> usize {
        (BLOCK_BYTES / row_bytes.max(T::ROW_COPY * self.pitch).max(1))
            .clamp(BLOCK_ROWS.start, BLOCK_ROWS.end)
    }

    fn pitch(&self) -> usize {
        self.pitch
    }

    fn panels(&self) -> &[Range<usize>] {
        &self.columns
    }

    unsafe fn arrange(
        &self,
        op: &'static str,
        rows: &[*const u8],
        scratch: &mut Scratch,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { T::arrange(op, (rows, self.pitch), scratch) }
    }

    unsafe fn run(
        &self,
        rows: &[*const u8],
        scratch: &Scratch,
        panels: &mut dyn Iterator<Item = (usize, OutputBlock)>,
    ) {
        let rows = T::arranged(rows, scratch);
        for (panel, output) in panels {
            // SAFETY: the caller's contract, and this tile packed the panel.
            unsafe { macrokernel::run(self.tile, rows, self.panel(panel), &output) }
        }
    }

    fn unpack(&self, op: &'static str, depth: usize, weights: &mut [i8]) -> Result<()> {
        let mut plain = zeroed(op, self.pitch * T::NR)?;
        for (index, columns) in self.columns.iter().enumerate() {
            let width = columns.len().next_multiple_of(LANES);
            let plain = &mut plain[..self.pitch * width];
            T::unpack(self.panel(index), width, plain);
            for (lane, column) in columns.clone().enumerate() {
                let weights = weights[column * depth..][..depth].iter_mut();
                weights
                    .zip(plain.chunks(width))
                    .for_each(|(weight, row)| *weight = row[lane]);
            }
        }
        Ok(())
    }

    fn column(&self, column: usize, weights: &mut [i8]) {
        let index = self
            .columns
            .partition_point(|columns| columns.end <= column);
        let columns = &self.columns[index];
        T::column(
            self.panel(index),
            columns.len().next_multiple_of(LANES),
            column - columns.start,
            weights,
        );
    }

    fn bytes(&self) -> usize {
        let owned: usize = self.metadata.iter().map(T::metadata_bytes).sum();
        self.bytes.len() + size_of_val(&self.columns[..]) + size_of_val(&self.metadata[..]) + owned
    }

    fn describe(&self, names: &mut Vec<&'static str>) {
        names.push(T::NAME);
        self.metadata
            .iter()
            .for_each(|metadata| T::describe(metadata, names));
    }
}
