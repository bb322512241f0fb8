//! Applies a validated scatter.
//!
//! Work is split by destination, never by update, so each slice sees its updates in index order
//! whatever the number of threads.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::u16x16;
use half::{bf16, f16};

use super::copy::copy_raw;
use super::indices::Indices;
use super::operand::{Address, Io, Operand, Source};
use super::plan::{Axis, Plan, STAGE_BYTES, Stage, TILE_BYTES, for_each_position};
use super::plane::{copy_tile, get, put};
use crate::element::DType;
use crate::error::Result;
use crate::layout::Order;
use crate::simd::{Half, Level, dispatch};
use crate::{Context, ScatterMode};

/// Panics unless `updates` is `x`'s type and shape, with one slice along `dim` for each index.
pub(crate) fn scatter(
    cx: &Context,
    io: Io,
    dim: usize,
    indices: &Indices,
    updates: Source,
    mode: ScatterMode,
) -> Result<()> {
    let shape = &io.layout().shape;
    let fits = |(axis, &len)| {
        len == if axis == dim {
            indices.count()
        } else {
            shape[axis]
        }
    };
    assert!(updates.shape().len() == shape.len() && updates.shape().iter().enumerate().all(fits));
    assert_eq!(io.dtype(), updates.dtype());
    let job = Job {
        dim,
        indices,
        updates,
        mode,
        level: cx.level(),
    };
    match io {
        Io::Apart(x, out) => {
            assert_eq!(x.dtype(), out.dtype());
            // SAFETY: `run` copies `x` over each part of the sink before it reads that part.
            unsafe {
                out.write("scatter", (shape, Order::RowMajor), &mut |out| {
                    job.run(cx, Some(x.raw), out.raw)
                })
            }
        }
        Io::InPlace(x) => {
            if !shape.contains(&0) {
                // SAFETY: this sink is initialized.
                unsafe { job.run(cx, None, x.raw) };
            }
            Ok(())
        }
    }
}

struct Job<'a> {
    dim: usize,
    indices: &'a Indices<'a>,
    updates: Source<'a>,
    mode: ScatterMode,
    level: Level,
}

impl Job<'_> {
    /// # Safety
    /// `out` must be a sink of the checked shape and type, and not empty. It must be initialized,
    /// unless `x` is a source like it to start from.
    unsafe fn run(&self, cx: &Context, x: Option<Operand>, out: Operand) {
        let (dim, updates, layout) = (self.dim, self.updates.raw, out.layout);
        let bytes = layout.len() * out.size;
        let copied = if x.is_some() { bytes } else { 0 };
        let workers = cx.workers_for(
            copied
                .saturating_add(updates.layout.len())
                .saturating_mul(2),
        );

        // Parts are cut along the outermost axis. Small ones are updated while their copy is still
        // in the cache.
        let long = (0..layout.rank()).filter(|&axis| layout.shape[axis] > 1);
        let axis = long
            .max_by_key(|&axis| layout.strides[axis].abs())
            .unwrap_or(dim);
        let len = layout.shape[axis];
        let mut parts = (copied / TILE_BYTES).max(if workers > 1 { 4 * workers } else { 1 });
        if axis == dim && parts > 1 {
            // Then every part reads every index, which only long slices repay; and it would stage
            // every update, which nothing repays.
            let slice = bytes / len;
            let (.., staged) = self.loops(out, updates);
            parts = if staged { 1 } else { parts.min(slice / 256) };
        }
        if parts.min(len) <= 1 {
            // SAFETY: the caller's contract.
            return unsafe {
                x.inspect(|&x| copy_raw(cx, out, x));
                self.apply(out, updates, 0);
            };
        }

        let (per_part, alone) = (len.div_ceil(parts), cx.alone());
        cx.share(workers, len.div_ceil(per_part), &|tasks| {
            for start in tasks.map(|task| task * per_part) {
                let part = |x: Operand| x.layout.narrow(axis, start, per_part.min(len - start));
                let of_out = part(out);
                // SAFETY: the parts are disjoint and each goes to one thread. Every operand is
                // narrowed alike, except that along `dim` it is `apply` that skips the rest.
                unsafe {
                    x.inspect(|&x| copy_raw(&alone, out.with(&of_out), x.with(&part(x))));
                    if axis == dim {
                        self.apply(out.with(&of_out), updates, start);
                    } else {
                        self.apply(out.with(&of_out), updates.with(&part(updates)), 0);
                    }
                }
            }
        });
    }

    /// The loops over one slice: the outer ones, the run of the output inside them, and whether
    /// the updates need staging to be a run too.
    #[inline(always)]
    fn loops(&self, out: Operand, updates: Operand) -> (Plan, Axis, bool) {
        let others = (0..out.layout.rank()).filter(|&axis| axis != self.dim);
        let mut plan = Plan::over(&[out, updates], others);
        plan.collapse();
        let size = out.size as isize;
        match plan.axes.last().copied() {
            Some(run) if run.steps[0] == size => {
                plan.axes.pop();
                (plan, run, run.steps[1] != size)
            }
            _ => (plan, Axis::ONCE, false),
        }
    }

    /// Applies the updates of the slices that `out` holds, the first of which is number `start`.
    ///
    /// # Safety
    /// `out` must be an initialized sink, and `updates` a source of its shape apart from `dim`.
    unsafe fn apply(&self, out: Operand, updates: Operand, start: usize) {
        if self.indices.count() == 0 {
            return;
        }
        let (mut plan, run, staged) = self.loops(out, updates);
        let slices = Axis {
            len: out.layout.shape[self.dim],
            steps: [out.step(self.dim), updates.step(self.dim), 0],
        };
        let repeat = if staged { None } else { plan.axes.pop() }.unwrap_or(Axis::ONCE);
        let pass = |action: Action, staged: bool| {
            self.indices.for_each_chunk(|first, hits| {
                for_each_position(&plan.axes, plan.origin, &mut |[to, from, _]| {
                    let from = from.step(first, slices.steps[1]);
                    let rows = Rows {
                        to,
                        from,
                        slices,
                        start,
                        hits,
                        repeat,
                        len: run.len,
                    };
                    // SAFETY: these are the loops of `out` and `updates`, one chunk at a time.
                    unsafe {
                        if staged {
                            rows.staged(self.level, action, out.size, run.steps[1]);
                        } else {
                            action(self.level, &rows);
                        }
                    }
                });
            });
        };
        let dtype = self.updates.dtype();
        match self.mode {
            ScatterMode::Overwrite => pass(overwrite::<false>(dtype), staged),
            ScatterMode::Add => pass(add(dtype), staged),
            ScatterMode::ZeroThenAdd => {
                pass(overwrite::<true>(dtype), false);
                pass(add(dtype), staged);
            }
        }
    }
}

/// A chunk of updates, each a run of `len` elements, at each position of the loop `repeat`.
#[derive(Clone, Copy)]
struct Rows<'a> {
    to: Address,
    from: Address,
    /// The number of destination slices, and each side's step from one slice to the next.
    slices: Axis,
    /// The number of the first destination slice. Updates of slices out of range are skipped.
    start: usize,
    hits: &'a [usize],
    repeat: Axis,
    len: usize,
}

/// Applies [`Rows`], all of whose runs must be valid.
type Action = unsafe fn(Level, &Rows);

impl Rows<'_> {
    /// Applies updates whose elements are `step` bytes apart, by copying them into runs.
    ///
    /// # Safety
    /// As [`Action`], apart from that step; `repeat` must run once.
    #[inline(never)]
    unsafe fn staged(self, level: Level, action: Action, size: usize, step: isize) {
        let mut stage = Stage::uninit();
        let stage = Stage::address(&mut stage);
        let width = self.len.min(512 / size);
        let height = STAGE_BYTES / (width * size);
        for (chunk, hits) in self.hits.chunks(height).enumerate() {
            for column in (0..self.len).step_by(width) {
                let len = width.min(self.len - column);
                let pitch = (len * size) as isize;
                let loops = [
                    Axis {
                        len: hits.len(),
                        steps: [pitch, self.slices.steps[1], 0],
                    },
                    Axis {
                        len,
                        steps: [size as isize, step, 0],
                    },
                ];
                let from = self
                    .from
                    .step(chunk * height, self.slices.steps[1])
                    .step(column, step);
                let mut rows = Self {
                    to: self.to.step(column, size as isize),
                    from: stage,
                    hits,
                    len,
                    ..self
                };
                rows.slices.steps[1] = pitch;
                // SAFETY: at most `height` rows of `width` elements go to the stage, and are then
                // applied to the same columns of the destination.
                unsafe {
                    copy_tile(level, size, &loops, stage, from);
                    action(level, &rows);
                }
            }
        }
    }
}

fn overwrite<const ZERO: bool>(dtype: DType) -> Action {
    match dtype.size() {
        1 => combine::<Overwrite<u8, ZERO>>,
        2 => combine::<Overwrite<u16, ZERO>>,
        4 => combine::<Overwrite<u32, ZERO>>,
        _ => combine::<Overwrite<u64, ZERO>>,
    }
}

fn add(dtype: DType) -> Action {
    match dtype {
        DType::U8 | DType::I8 => combine::<Add<u8>>,
        DType::U16 | DType::I16 => combine::<Add<u16>>,
        DType::U32 | DType::I32 => combine::<Add<u32>>,
        DType::U64 | DType::I64 => combine::<Add<u64>>,
        DType::F16 => combine::<AddHalf<f16>>,
        DType::Bf16 => combine::<AddHalf<bf16>>,
        DType::F32 => combine::<Add<f32>>,
        DType::F64 => combine::<Add<f64>>,
    }
}

/// # Safety
/// As [`Action`].
unsafe fn combine<C: Combine>(level: Level, rows: &Rows) {
    let Rows {
        slices,
        start,
        hits,
        repeat,
        len,
        ..
    } = *rows;
    let size = size_of::<C::Element>() as isize;
    /// Runs `$body` on each hit's destination and update.
    macro_rules! each {
        (|$to:ident, $from:ident| $body:expr) => {
            for i in 0..repeat.len {
                let (to, from) = (
                    rows.to.step(i, repeat.steps[0]),
                    rows.from.step(i, repeat.steps[1]),
                );
                for (update, &slice) in hits.iter().enumerate() {
                    let slice = slice.wrapping_sub(start);
                    if slice < slices.len {
                        let $to = to.step(slice, slices.steps[0]);
                        let $from = from.step(update, slices.steps[1]);
                        $body
                    }
                }
            }
        };
    }
    // SAFETY: the pieces of a row are consecutive, and their lengths sum to `len`.
    dispatch!(level, simd => unsafe {
        // Whole rows at the commonest short lengths; otherwise one piece for each bit of the length.
        match len {
            1 => each!(|to, from| piece::<_, C, 1>(simd, to, from)),
            2 => each!(|to, from| piece::<_, C, 2>(simd, to, from)),
            4 => each!(|to, from| piece::<_, C, 4>(simd, to, from)),
            _ => each!(|to, from| {
                let mut done = 0;
                macro_rules! pieces {
                    ($($repeat:tt $n:literal),+) => {$(
                        $repeat len - done >= $n {
                            piece::<_, C, $n>(simd, to.step(done, size), from.step(done, size));
                            done += $n;
                        }
                    )+};
                }
                pieces!(while 32, if 16, if 8, if 4, if 2, if 1);
                debug_assert_eq!(done, len);
            }),
        }
    })
}

/// # Safety
/// Both addresses must start `N` initialized elements, or for `from`, `C` must ignore them.
#[inline(always)]
unsafe fn piece<S: Simd, C: Combine, const N: usize>(simd: S, to: Address, from: Address) {
    // SAFETY: the caller's contract.
    unsafe {
        let old = get::<[C::Element; N]>(to);
        put(
            to,
            C::combine(simd, old, if C::READS_UPDATES { get(from) } else { old }),
        );
    }
}

/// What a mode does to a fixed number of elements. The compiler makes vectors of them.
trait Combine {
    type Element: Copy;
    const READS_UPDATES: bool = true;

    fn combine<S: Simd, const N: usize>(
        simd: S,
        old: [Self::Element; N],
        update: [Self::Element; N],
    ) -> [Self::Element; N];
}

struct Overwrite<T, const ZERO: bool>(PhantomData<T>);

impl<T: Copy + Default, const ZERO: bool> Combine for Overwrite<T, ZERO> {
    type Element = T;
    const READS_UPDATES: bool = !ZERO;

    #[inline(always)]
    fn combine<S: Simd, const N: usize>(_: S, _: [T; N], update: [T; N]) -> [T; N] {
        if ZERO { [T::default(); N] } else { update }
    }
}

struct Add<T>(PhantomData<T>);

macro_rules! adds {
    ($($type:ty: $add:expr;)+) => {$(
        impl Combine for Add<$type> {
            type Element = $type;

            #[inline(always)]
            fn combine<S: Simd, const N: usize>(_: S, mut old: [$type; N], update: [$type; N]) -> [$type; N] {
                for i in 0..N {
                    old[i] = $add(old[i], update[i]);
                }
                old
            }
        }
    )+};
}

adds! {
    u8: u8::wrapping_add;
    u16: u16::wrapping_add;
    u32: u32::wrapping_add;
    u64: u64::wrapping_add;
    f32: std::ops::Add::add;
    f64: std::ops::Add::add;
}

/// Adds in f32, which is wide enough that rounding twice gives the correctly rounded sum.
struct AddHalf<T>(PhantomData<T>);

impl<T: Half> Combine for AddHalf<T> {
    type Element = u16;

    #[inline(always)]
    fn combine<S: Simd, const N: usize>(simd: S, mut old: [u16; N], update: [u16; N]) -> [u16; N] {
        for (old, update) in old.chunks_mut(16).zip(update.chunks(16)) {
            let (mut a, mut b) = ([0; 16], [0; 16]);
            a[..old.len()].copy_from_slice(old);
            b[..old.len()].copy_from_slice(update);
            let a = T::widen(simd, u16x16::load_array(simd, a));
            let b = T::widen(simd, u16x16::load_array(simd, b));
            let sum = T::narrow(simd, [a[0] + b[0], a[1] + b[1]]);
            old.copy_from_slice(&sum.as_slice()[..old.len()]);
        }
        old
    }
}
