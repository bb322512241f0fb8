//! The kernel of the layer norm and the RMS norm.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::buffer::Buffer;
use crate::context::Context;
use crate::element::DType;
use crate::error::Result;
use crate::layout::{Layout, Order, RowMap};
use crate::simd::fixed_order::{self, ROUND};
use crate::simd::{Floats, LANES, dispatch, each, load, partial};
use crate::strided::{self, Grid, Output};
use crate::view::{View, ViewMut};

/// A row's mean and variance each end in a long chain of scalar steps. Those of this many overlap.
const TOGETHER: usize = 4;

/// Where a row's spread is under this share of its mean, the mean's rounding error would show in
/// the result. It is then corrected by the mean of the differences, exactly so for a constant row.
const NARROW: f32 = 1.0 / 256.0;

/// Normalizes the last axis of `x`. Panics unless the weight and the bias are as long as that, and
/// `out` is a new array of f32. With no bias it is the RMS norm, which leaves the mean in.
pub(crate) fn normalize(
    cx: &Context,
    op: &'static str,
    x: &View<f32>,
    (weight, bias): (&View<f32>, Option<&View<f32>>),
    epsilon: f32,
    out: &mut dyn Output,
) -> Result<()> {
    let ((data, layout), axis) = (x.parts(), x.shape().len() - 1);
    let (len, step, map) = (
        layout.shape[axis],
        layout.strides[axis],
        RowMap::new(layout, axis),
    );
    let fill = &mut |out: &Grid| {
        assert!(out.dtype() == DType::F32 && out.has_runs());
        let (mut rooms, rows) = ([Buffer::default(), Buffer::default()], layout.len() / len);
        let [weight_room, bias_room] = &mut rooms;
        let norm = Norm {
            weight: &as_run(cx, op, weight, weight_room)?[..len],
            bias: bias
                .map(|bias| as_run(cx, op, bias, bias_room))
                .transpose()?,
            epsilon,
        };
        // Whole cache lines of a transposed input.
        let task_rows = (4096 / len).max(LANES);
        let workers = cx.workers_for(layout.len().saturating_mul(16));
        cx.try_share(workers, rows.div_ceil(task_rows), &|tasks| {
            let mut room = Buffer::default();
            for task in tasks {
                let mut rows = task * task_rows..rows.min((task + 1) * task_rows);
                while !rows.is_empty() {
                    let (even, stride) = map.even_run(rows.start);
                    let part = rows.start..rows.end.min(rows.start + even);
                    let mut values = (data, map.offset(part.start), stride);
                    if step != 1 {
                        let from = Layout {
                            offset: values.1,
                            shape: [part.len(), len][..].into(),
                            strides: [stride, step][..].into(),
                        };
                        values = (
                            as_run(&cx.alone(), op, &View::at(data, &from)?, &mut room)?,
                            0,
                            len as isize,
                        );
                    }
                    rows.start = part.end;
                    // SAFETY: the tasks partition the rows, which are runs of `len` floats.
                    dispatch!(cx.level(), simd => unsafe { norm.rows(simd, values, part, out) });
                }
            }
            Ok(())
        })
    };
    // SAFETY: the tasks cover every row.
    unsafe { Grid::write(out, op, (x.shape(), Order::RowMajor), axis, fill) }
}

/// The elements of `x` in row-major order: where they lie, or else copied to `room`.
fn as_run<'a>(
    cx: &Context,
    op: &'static str,
    x: &View<'a, f32>,
    room: &'a mut Buffer<f32>,
) -> Result<&'a [f32]> {
    let (data, layout) = x.parts();
    if layout.is_row_major() {
        return Ok(&data[layout.offset..][..layout.len()]);
    }
    room.grow(op, layout.len())?;
    let room = &mut room[..layout.len()];
    strided::copy(cx, op, x.source(), &mut ViewMut::new(room, x.shape())?)?;
    Ok(room)
}

struct Norm<'a> {
    weight: &'a [f32],
    bias: Option<&'a [f32]>,
    epsilon: f32,
}

impl Norm<'_> {
    /// Writes `rows` of `out`. Their inputs start at `first`, and are `step` apart.
    ///
    /// # Safety
    /// Those rows must be runs of f32 as long as the weight, and this thread's to write.
    #[inline(always)]
    unsafe fn rows<S: Simd>(
        &self,
        simd: S,
        (values, first, step): (&[f32], usize, isize),
        rows: Range<usize>,
        out: &Grid,
    ) {
        let len = self.weight.len();
        macro_rules! mean {
            ($row:expr, |$x:ident| $term:expr) => {{
                let (rounds, tail) = $row.as_chunks::<ROUND>();
                let mut sums = [Floats::splat(simd, 0.0); 2];
                for round in rounds {
                    sums = each!([0 1], |i| {
                        let $x: Floats<S> = load(simd, round, i);
                        sums[i] + $term
                    });
                }
                tail.iter().fold(fixed_order::round(sums), |sum, &$x| sum + $term) / len as f32
            }};
        }
        for start in (0..rows.len()).step_by(TOGETHER) {
            let count = TOGETHER.min(rows.len() - start);
            let row =
                |i: usize| &values[first.wrapping_add_signed((start + i) as isize * step)..][..len];
            let (mut means, mut factors) = ([0.0; TOGETHER], [0.0; TOGETHER]);
            let centred = self.bias.is_some();
            for (i, mean) in means
                .iter_mut()
                .enumerate()
                .take(if centred { count } else { 0 })
            {
                *mean = mean!(row(i), |x| x);
            }
            // Two passes, since the mean of squares loses the variance when the mean is large.
            for (i, (factor, centre)) in factors.iter_mut().zip(&mut means).enumerate().take(count)
            {
                let mean = *centre;
                let mut variance = mean!(row(i), |x| (x - mean) * (x - mean));
                if variance < (mean * NARROW) * (mean * NARROW) || centred && variance.is_infinite()
                {
                    let mean = mean + mean!(row(i), |x| x - mean);
                    (*centre, variance) = (mean, mean!(row(i), |x| (x - mean) * (x - mean)));
                }
                *factor = 1.0 / (variance + self.epsilon).sqrt();
            }
            for i in 0..count {
                let to = out.at(rows.start + start + i, 0);
                // SAFETY: the caller's contract.
                unsafe { self.write(simd, row(i), means[i], factors[i], to.cast()) };
            }
        }
    }

    /// # Safety
    /// `to` must start a writable row.
    #[inline(always)]
    unsafe fn write<S: Simd>(
        &self,
        simd: S,
        row: &[f32],
        mean: f32,
        factor: f32,
        to: *mut [f32; LANES],
    ) {
        let (x, x_tail) = row.as_chunks::<LANES>();
        let (weight, weight_tail) = self.weight.as_chunks();
        for (unit, (x, weight)) in x.iter().zip(weight).enumerate() {
            let mut y = (Floats::load_array_ref(simd, x) - mean)
                * factor
                * Floats::load_array_ref(simd, weight);
            if let Some(bias) = self.bias {
                y += load::<S, Floats<S>>(simd, bias, unit);
            }
            // SAFETY: the row has this unit.
            unsafe { to.add(unit).write(y.to_array()) };
        }
        if !x_tail.is_empty() {
            let mut y = (partial::floats(simd, x_tail) - mean)
                * factor
                * partial::floats(simd, weight_tail);
            if let Some(bias) = self.bias {
                y += partial::floats(simd, &bias[x.len() * LANES..]);
            }
            // SAFETY: the row ends with this many floats.
            unsafe {
                partial::write::<S, 4>(y.bitcast(), to.add(x.len()).cast(), size_of_val(x_tail))
            };
        }
    }
}
