//! Reads scatter's indices, a chunk at a time, so that no copy of them is allocated.

use std::mem::MaybeUninit;

use super::operand::{Address, Source};
use super::plane::get;
use crate::context::Context;
use crate::element::DType;
use crate::error::{Result, bail};
use crate::simd::{Level, dispatch};

const INDICES_AT_ONCE: usize = 256;

/// Indices that are all in `-len..len`.
pub(crate) struct Indices<'a> {
    index: Source<'a>,
    len: usize,
    level: Level,
}

/// Calls `$function::<I>`, where `I` is the type that `$dtype` names.
macro_rules! typed {
    ($dtype:expr, $self:ident.$function:ident($($argument:expr),*)) => {
        match $dtype {
            DType::U8 => $self.$function::<u8>($($argument),*),
            DType::U32 => $self.$function::<u32>($($argument),*),
            DType::I32 => $self.$function::<i32>($($argument),*),
            DType::I64 => $self.$function::<i64>($($argument),*),
            other => unreachable!("{other:?} is not an `Index`"),
        }
    };
}

impl<'a> Indices<'a> {
    /// Checks `index`, which is shaped `[n]` or `[n, 1]`, against an axis of `len` slices.
    pub(crate) fn check(cx: &Context, index: Source<'a>, len: usize) -> Result<Self> {
        assert!(matches!(index.shape(), [_] | [_, 1]));
        let level = cx.level();
        let indices = Self { index, len, level };
        match typed!(index.dtype(), indices.find_stray()) {
            None => Ok(indices),
            Some((i, value)) => bail!(
                Index,
                "scatter",
                "index[{i}] is {value}, outside -{len}..{len}"
            ),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.index.shape()[0]
    }

    /// Calls `visit` with each chunk's position and its slices, counted from the start.
    pub(crate) fn for_each_chunk(&self, mut visit: impl FnMut(usize, &[usize])) {
        let mut chunk = [MaybeUninit::uninit(); INDICES_AT_ONCE];
        for first in (0..self.count()).step_by(INDICES_AT_ONCE) {
            let chunk = &mut chunk[..INDICES_AT_ONCE.min(self.count() - first)];
            typed!(self.index.dtype(), self.read(first, chunk));
            // SAFETY: `read` has written all of it.
            visit(first, unsafe { chunk.assume_init_ref() });
        }
    }

    fn find_stray<I: Into<i64>>(&self) -> Option<(usize, i64)> {
        let len = self.len as u64;
        let strays = move |value: i64| (value as u64).wrapping_add(len) >= 2 * len;
        let count = if self.index.raw.step(0) == 0 {
            self.count().min(1)
        } else {
            self.count()
        };
        // A first pass with no early exit vectorizes.
        if self.fold::<I, _>(
            0,
            count,
            0,
            #[inline(always)]
            move |any, _, value| any | u64::from(strays(value)),
        ) == 0
        {
            return None;
        }
        self.fold::<I, _>(0, count, None, |first, i, value| {
            first.or(strays(value).then_some((i, value)))
        })
    }

    fn read<I: Into<i64>>(&self, first: usize, chunk: &mut [MaybeUninit<usize>]) {
        let (len, count, chunk) = (self.len as i64, chunk.len(), chunk.as_mut_ptr());
        self.fold::<I, _>(
            first,
            count,
            (),
            #[inline(always)]
            move |(), i, value| {
                let slice = if value < 0 { value + len } else { value };
                // SAFETY: `i < count`. A bounds check would keep the loop scalar.
                unsafe { chunk.add(i).write(MaybeUninit::new(slice as usize)) };
            },
        );
    }

    #[inline(always)]
    fn fold<I: Into<i64>, R>(
        &self,
        first: usize,
        count: usize,
        init: R,
        f: impl Fn(R, usize, i64) -> R + Copy,
    ) -> R {
        assert!(first + count <= self.count() && size_of::<I>() == self.index.raw.size);
        let step = self.index.raw.step(0);
        let from = self.index.raw.origin().step(first, step);
        macro_rules! each {
            ($step:expr) => {{
                let (mut state, f, from, count) = (init, f, from, count);
                for i in 0..count {
                    // SAFETY: index `first + i` exists and is an `I`, by the assertion.
                    let value: I = unsafe { get(Address(from.0.offset(i as isize * $step))) };
                    state = f(state, i, value.into());
                }
                state
            }};
        }
        if step == size_of::<I>() as isize {
            dispatch!(self.level, _simd => each!(size_of::<I>() as isize))
        } else {
            each!(step)
        }
    }
}
