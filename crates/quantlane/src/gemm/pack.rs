//! Weights in the order that a tile reads them.

use super::grouping::Grouping;
use super::tile::{CHUNK, Format, PANEL, Panel, Tile};
use crate::buffer::{Buffer, zeros};
use crate::error::{Result, bail};
use crate::simd::BLOCK;
use crate::{Context, View, ViewMut, strided};

/// The deepest reduction whose sum always fits i32: `255 * 255 * 32768 < 2^31`.
const MAX_DEPTH: usize = 32_768;

pub(crate) fn check_depth(op: &'static str, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(
            Shape,
            op,
            "a reduction of depth {depth} is deeper than {MAX_DEPTH}, and may overflow"
        );
    }
    Ok(())
}

/// A zero point for each of `columns`, from none, one or that many; or `None` if all are zero.
pub(crate) fn weight_zeros(
    op: &'static str,
    given: &[i8],
    columns: usize,
) -> Result<Option<Vec<i8>>> {
    if given.len() > 1 && given.len() != columns {
        bail!(
            Shape,
            op,
            "{} zero points do not fit {columns} output channels",
            given.len()
        );
    }
    if given.iter().all(|&zero| zero == 0) {
        return Ok(None);
    }
    let mut all = zeros(op, columns)?;
    all.iter_mut()
        .zip(given.iter().cycle())
        .for_each(|(zero, given)| *zero = *given);
    Ok(Some(all))
}

/// A `[depth, columns]` matrix, as panels of [`PANEL`] columns in one tile's format.
pub(crate) struct Matrix {
    tile: Tile,
    depth: usize,
    columns: usize,
    panels: Buffer<u8>,
    /// One for each panel, if the format is [`Format::Grouped`].
    groupings: Vec<Grouping>,
    sums: Vec<i32>,
    zeros: Option<Vec<i8>>,
}

impl Matrix {
    /// Packs `b`, which is `[depth, columns]`, for `tile`.
    pub(crate) fn new(
        cx: &Context,
        op: &'static str,
        tile: Tile,
        b: &View<i8>,
        zero_points: Option<Vec<i8>>,
    ) -> Result<Self> {
        let (data, layout) = b.parts();
        let &[depth, columns] = b.shape() else {
            bail!(
                Shape,
                op,
                "the weights have shape {:?}, not [k, n]",
                b.shape()
            );
        };
        check_depth(op, depth)?;
        let (pitch, format) = (depth.next_multiple_of(CHUNK), tile.format());
        let (count, panel_len) = (columns.div_ceil(PANEL), format.panel_len(pitch));
        let mut matrix = Self {
            tile,
            depth,
            columns,
            panels: Buffer::try_new(op, &[count, panel_len])?,
            groupings: Vec::new(),
            sums: zeros(op, columns.next_multiple_of(BLOCK))?,
            zeros: zero_points,
        };

        let mut plain = vec![[0i8; PANEL]; pitch];
        for (panel, first) in (0..columns)
            .step_by(PANEL)
            .enumerate()
            .filter(|_| depth > 0)
        {
            let part = layout.narrow(1, first, PANEL.min(columns - first));
            let from = View::strided(data, part.offset, &part.shape, &part.strides)?;
            plain.fill([0; PANEL]);
            let mut to = ViewMut::strided(
                plain.as_flattened_mut(),
                0,
                &part.shape,
                &[PANEL as isize, 1],
            )?;
            strided::copy(cx, op, from.source(), &mut to)?;

            let sums = &mut matrix.sums[first..][..PANEL];
            for row in &plain {
                sums.iter_mut()
                    .zip(row)
                    .for_each(|(sum, &weight)| *sum += i32::from(weight));
            }
            let packed = &mut matrix.panels[panel * panel_len..][..panel_len];
            match format {
                Format::Grouped => {
                    matrix
                        .groupings
                        .push(Grouping::pack(cx.level(), &plain, packed))
                }
                // With a height of 4 this is `interleave_4x4`, and runs on its kernel.
                Format::Interleaved(height) => {
                    let (shape, strides) =
                        ([pitch / height, PANEL, height], [height * PANEL, 1, PANEL]);
                    let from = View::strided(
                        plain.as_flattened(),
                        0,
                        &shape,
                        &strides.map(|s| s as isize),
                    )?;
                    let mut to = ViewMut::<i8>::new(bytemuck::cast_slice_mut(packed), &shape)?;
                    strided::copy(cx, op, from.source(), &mut to)?;
                }
            }
        }
        // Widening takes about half as long again as pairs do, and a spill as long as four rows.
        let spills: usize = matrix
            .groupings
            .iter()
            .map(|grouping| grouping.spills.len())
            .sum();
        if let Some(tile) = tile
            .ungrouped()
            .filter(|_| 4 * spills > count * pitch * 2 / 5)
        {
            return Self::new(cx, op, tile, b, matrix.zeros);
        }
        matrix.groupings.shrink_to_fit();
        Ok(matrix)
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// The depth, padded with zero weights to what a tile reads of each row.
    pub(crate) fn pitch(&self) -> usize {
        self.depth.next_multiple_of(CHUNK)
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    /// The memory that this takes.
    pub(crate) fn bytes(&self) -> usize {
        let groupings: usize = self.groupings.iter().map(Grouping::bytes).sum();
        self.panels.len()
            + groupings
            + size_of_val(&self.sums[..])
            + self.zeros().map_or(0, <[_]>::len)
    }

    /// The weights again, as `[columns, depth]`.
    pub(crate) fn unpack(&self) -> Vec<i8> {
        let mut weights = vec![0; self.columns * self.depth];
        let mut plain = vec![[0; PANEL]; self.pitch()];
        for (index, columns) in weights.chunks_mut(PANEL * self.depth.max(1)).enumerate() {
            let panel = self.panel(index);
            match self.tile.format() {
                Format::Grouped => panel.grouping.unpack(panel.bytes, &mut plain),
                Format::Interleaved(height) => {
                    for (i, &weight) in panel.bytes.iter().enumerate() {
                        plain[i / (PANEL * height) * height + i % height][i / height % PANEL] =
                            weight as i8;
                    }
                }
            }
            for (column, weights) in columns.chunks_mut(self.depth).enumerate() {
                weights
                    .iter_mut()
                    .zip(&plain)
                    .for_each(|(weight, row)| *weight = row[column]);
            }
        }
        weights
    }

    pub(super) fn sums(&self) -> &[i32] {
        &self.sums
    }

    pub(super) fn zeros(&self) -> Option<&[i8]> {
        self.zeros.as_deref()
    }

    pub(super) fn activation_offset(&self) -> i32 {
        self.tile.activation_offset()
    }

    pub(super) fn panel(&self, index: usize) -> Panel<'_> {
        let len = self.tile.format().panel_len(self.pitch());
        Panel {
            tile: self.tile,
            bytes: &self.panels[index * len..][..len],
            grouping: self.groupings.get(index).unwrap_or(Grouping::NONE),
        }
    }
}
