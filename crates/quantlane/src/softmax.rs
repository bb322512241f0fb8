//! The kernel of the softmax.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::buffer::Buffer;
use crate::context::Context;
use crate::element::DType;
use crate::error::Result;
use crate::layout::Order;
use crate::simd::math::{exp, ln};
use crate::simd::{BLOCK, Floats, LANES, dispatch, fixed_order, four};
use crate::strided::{Grid, Output};
use crate::view::View;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Plain,
    Log,
}

/// Panics unless `x` has that axis, and `out` is f32.
pub(crate) fn softmax_along(
    cx: &Context,
    op: &'static str,
    x: &View<f32>,
    axis: usize,
    form: Form,
    out: &mut dyn Output,
) -> Result<()> {
    assert!(out.dtype() == DType::F32);
    let (len, count, from) = (
        x.shape()[axis],
        x.parts().1.len(),
        Grid::reading(x.source(), axis),
    );
    let fill = &mut |out: &Grid| {
        let (rows, task_rows) = (count / len, 8192usize.div_ceil(len));
        let workers = cx.workers_for(count.saturating_mul(16));
        cx.try_share(workers, rows.div_ceil(task_rows), &|tasks| {
            let mut room = Buffer::try_new(op, &[len.div_ceil(BLOCK), BLOCK])?;
            for task in tasks {
                dispatch!(cx.level(), simd => {
                    for row in task * task_rows..rows.min((task + 1) * task_rows) {
                        // SAFETY: both grids are f32 and have the row, and the tasks partition the rows.
                        unsafe { one_row(simd, [&from, out], (row, len), form, &mut room) };
                    }
                });
            }
            Ok(())
        })
    };
    // SAFETY: the tasks cover every row.
    unsafe { Grid::write(out, op, (x.shape(), Order::RowMajor), axis, fill) }
}

/// `room` is `len` floats, padded to whole blocks. Term `i` is summed in lane `i % LANES`.
///
/// # Safety
/// Both grids must be f32 and have that row, of `len` columns. No other thread may write it.
#[inline(always)]
unsafe fn one_row<S: Simd>(
    simd: S,
    [from, to]: [&Grid; 2],
    (row, len): (usize, usize),
    form: Form,
    room: &mut [f32],
) {
    let (first, whole) = (from.at(row, 0), len / LANES);
    let units = room.as_chunks_mut::<LANES>().0;
    for (i, unit) in units[..len.div_ceil(LANES)].iter_mut().enumerate() {
        let at = from.along(first, i * LANES);
        // SAFETY: the caller's contract.
        let x = unsafe {
            match i < whole {
                true => from.get::<S, f32>(simd, at, LANES),
                false => from.get::<S, f32>(simd, at, len % LANES),
            }
        };
        x.bitcast::<Floats<S>>().store_array(unit);
    }
    room[len..].fill(f32::NEG_INFINITY);

    // A NaN makes the sum NaN, whatever `max` made of it.
    let blocks: &mut [[[f32; LANES]; 4]] = room.as_chunks_mut().0.as_chunks_mut().0;
    let mut max = Floats::splat(simd, f32::NEG_INFINITY);
    for block in &*blocks {
        let [a, b, c, d] = four!(|i| Floats::load_array_ref(simd, &block[i]));
        max = max.max(a.max(b).max(c.max(d)));
    }
    let (low, high) = max.split();
    let (low, high) = low.max(high).split();
    let max = low
        .max(high)
        .to_array()
        .into_iter()
        .fold(f32::NEG_INFINITY, f32::max);

    let zero = Floats::splat(simd, 0.0);
    let mut total = zero;
    for block in &mut *blocks {
        let shifted = four!(|i| Floats::load_array_ref(simd, &block[i]) - max);
        let terms = exp(simd, shifted);
        total += fixed_order::quarters(terms);
        let kept = if form == Form::Log { shifted } else { terms };
        let _ = four!(|i| kept[i].store_array(&mut block[i]));
    }
    let total = fixed_order::round([total, zero]);
    let (factor, offset) = match form {
        Form::Plain => (1.0 / total, 0.0),
        Form::Log => (1.0, ln(total)),
    };

    let first = to.at(row, 0);
    for (i, unit) in blocks.as_flattened()[..len.div_ceil(LANES)]
        .iter()
        .enumerate()
    {
        let (y, at) = (
            Floats::load_array_ref(simd, unit) * factor - offset,
            to.along(first, i * LANES),
        );
        // SAFETY: the caller's contract.
        unsafe {
            match i < whole {
                true => to.put::<S, f32>(y.bitcast(), at, LANES),
                false => to.put::<S, f32>(y.bitcast(), at, len % LANES),
            }
        }
    }
}
