//! Scatter's innermost loops: a chunk of updates, combined with the rows that they hit.

use std::cell::Cell;
use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::u16x16;
use half::{bf16, f16};

use super::operand::Address;
use super::plan::{Axis, STAGE_BYTES, Stage};
use super::plane::{copy_tile, get, put};
use crate::arch::{Arch, Native};
use crate::element::DType;
use crate::simd::{Half, LANES, Level, Routine, dispatch, hot_loop};

/// The slices to start from, laid out like the destination's, and which of those are written yet.
#[derive(Clone, Copy)]
pub(super) struct Original<'a> {
    pub(super) origin: Address,
    pub(super) written: &'a [Cell<bool>],
}

/// A chunk of updates, each a run of `len` elements, at each position of the loop `repeat`.
#[derive(Clone, Copy)]
pub(super) struct Hits<'a> {
    pub(super) to: Address,
    pub(super) from: Address,
    /// The number of destination slices, and each side's step from one slice to the next.
    pub(super) slices: Axis,
    /// The number of the first destination slice. Updates of slices out of range are skipped.
    pub(super) start: usize,
    pub(super) hits: &'a [usize],
    pub(super) repeat: Axis,
    pub(super) len: usize,
    /// Only for long runs that are whole slices.
    pub(super) original: Option<Original<'a>>,
}

/// Applies [`Hits`], all of whose runs must be valid.
pub(super) type Action = unsafe fn(Level, &Hits);

impl Hits<'_> {
    /// Applies updates whose elements are `step` bytes apart, by copying them into runs.
    ///
    /// # Safety
    /// As [`Action`], apart from that step; `repeat` must run once.
    #[inline(never)]
    pub(super) unsafe fn staged(self, level: Level, action: Action, size: usize, step: isize) {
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

pub(super) fn overwrite<const ZERO: bool>(dtype: DType) -> Action {
    match dtype.size() {
        1 => combine::<Overwrite<u8, ZERO>>,
        2 => combine::<Overwrite<u16, ZERO>>,
        4 => combine::<Overwrite<u32, ZERO>>,
        _ => combine::<Overwrite<u64, ZERO>>,
    }
}

pub(super) fn add(dtype: DType) -> Action {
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
pub(super) unsafe fn combine<C: Combine>(level: Level, rows: &Hits) {
    // SAFETY: the pieces of a row are consecutive, and their lengths sum to `len`.
    dispatch!(level, simd => unsafe {
        // By value, so that the compiler knows that the stores leave these alone.
        let Hits { to, from, slices, start, hits, repeat, len, original } = *rows;
        let size = size_of::<C::Element>() as isize;
        /// Runs `$body` on each hit's slice, destination and update.
        macro_rules! each {
            (|$slice:ident, $to:ident, $from:ident| $body:expr) => {
                for i in 0..repeat.len {
                    let (to, mut $from) = (to.step(i, repeat.steps[0]), from.step(i, repeat.steps[1]));
                    for slice in hits {
                        let $slice = slice.wrapping_sub(start);
                        if $slice < slices.len {
                            let $to = to.step($slice, slices.steps[0]);
                            $body
                        }
                        $from = $from.step(1, slices.steps[1]);
                    }
                }
            };
        }
        // Whole rows at the commonest short lengths; otherwise one piece for each bit of the length.
        match len {
            1 if const { C::COMMON } => each!(|slice, to, from| piece::<_, C, 1>(level, simd, [to, to, from])),
            2 if const { C::COMMON } => each!(|slice, to, from| piece::<_, C, 2>(level, simd, [to, to, from])),
            3 if const { C::COMMON } => each!(|slice, to, from| piece::<_, C, 3>(level, simd, [to, to, from])),
            4 if const { C::COMMON } => each!(|slice, to, from| piece::<_, C, 4>(level, simd, [to, to, from])),
            8 if const { C::COMMON } => each!(|slice, to, from| piece::<_, C, 8>(level, simd, [to, to, from])),
            _ => each!(|slice, to, from| {
                let old = match original {
                    Some(x) if !x.written[slice].replace(true) => x.origin.step(slice, slices.steps[0]),
                    _ => to,
                };
                let mut done = 0;
                macro_rules! pieces {
                    ($($repeat:tt $n:literal),+) => {$(
                        $repeat len - done >= $n {
                            piece::<_, C, $n>(level, simd, [to.step(done, size), old.step(done, size), from.step(done, size)]);
                            done += $n;
                        }
                    )+};
                }
                if const { C::COMMON } {
                    pieces!(while 32, if 16, if 8, if 4, if 2, if 1);
                } else {
                    pieces!(while 16, while 1);
                }
                debug_assert_eq!(done, len);
            }),
        }
    })
}

/// # Safety
/// Each address must start `N` elements, initialized in `old` and, unless `C` ignores it, `update`.
#[inline(always)]
unsafe fn piece<S: Simd, C: Combine, const N: usize>(
    level: Level,
    simd: S,
    [to, old, update]: [Address; 3],
) {
    // SAFETY: the caller's contract.
    unsafe {
        if const { N >= LANES }
            && C::ROUTINE.is_some_and(|routine| {
                Native::run_routine(level, routine, [to.0, old.0, update.0], N)
            })
        {
            return;
        }
        hot_loop!(
            "scatter {} {} {}",
            N,
            size_of::<C::Element>(),
            matches!(C::ROUTINE, Some(Routine::Add(DType::F32))) as u8
        );
        let old = get::<[C::Element; N]>(old);
        put(
            to,
            C::combine(simd, old, if C::READS_UPDATES { get(update) } else { old }),
        );
    }
}

/// What a mode does to a fixed number of elements. The compiler makes vectors of them.
pub(super) trait Combine {
    type Element: Copy;
    const READS_UPDATES: bool = true;
    /// Whether short rows repay code of their own.
    const COMMON: bool = true;
    /// The same, for an architecture that has it in assembly.
    const ROUTINE: Option<Routine> = None;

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
    ($($type:ty, $dtype:ident: $add:expr;)+) => {$(
        impl Combine for Add<$type> {
            type Element = $type;
            const ROUTINE: Option<Routine> = Some(Routine::Add(DType::$dtype));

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
    u8, U8: u8::wrapping_add;
    u16, U16: u16::wrapping_add;
    u32, U32: u32::wrapping_add;
    u64, U64: u64::wrapping_add;
    f32, F32: std::ops::Add::add;
    f64, F64: std::ops::Add::add;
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
            let sum = T::narrow(simd, a + b);
            old.copy_from_slice(&sum.as_slice()[..old.len()]);
        }
        old
    }
}
