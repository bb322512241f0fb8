//! Calls on slices that are too small to repay a layout and a plan.

use super::combine::{Hits, add, overwrite};
use super::map::run_on;
use super::operand::Address;
use super::plan::Axis;
use super::reduce::{MAX, MIN, MUL, reduce};
use super::scatter::ScatterMode;
use crate::element::{DType, Element, Index};
use crate::simd::{Elementwise, Level};

/// Past this many bytes, the general path's fixed cost is lost in the work.
const SMALL: usize = 64 << 10;

/// The most indices of a small scatter.
const FEW: usize = 64;

/// A slice, and room for as many elements of its type.
pub(crate) struct Runs {
    to: Address,
    from: Address,
    len: usize,
    dtype: DType,
}

/// Proves that [`Runs`] were filled.
pub(crate) struct Filled(());

impl Runs {
    /// What `fill` makes of `x`, if that is small.
    #[inline]
    pub(crate) fn collect<T: Element>(
        x: &[T],
        fill: fn(Level, Self, f64) -> Option<Filled>,
        level: Level,
        argument: f64,
    ) -> Option<Vec<T>> {
        if size_of_val(x) > SMALL {
            return None;
        }
        let mut y = Vec::<T>::with_capacity(x.len());
        let runs = Self {
            to: Address(y.as_mut_ptr().cast()),
            from: Address(x.as_ptr().cast_mut().cast()),
            len: x.len(),
            dtype: T::DTYPE,
        };
        fill(level, runs, argument)?;
        // SAFETY: `fill` has no other runs that it could have got its proof from.
        unsafe { y.set_len(x.len()) };
        Some(y)
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    /// Panics unless the kernel takes and gives elements of this size.
    #[inline]
    pub(crate) fn map<K: Elementwise<B = ()>>(self, level: Level, kernel: K) -> Filled {
        assert!([size_of::<K::A>(), size_of::<K::Out>()] == [self.dtype.size(); 2]);
        let at = [self.to, self.from, Address::NULL];
        // SAFETY: both runs have `len` such elements, and are apart.
        unsafe { run_on(level, kernel, at, self.len, &Axis::ONCE) };
        Filled(())
    }
}

/// A scatter into the `rows` of `x`, if it is small and every index is in range. Panics unless
/// `updates` has a row for each index.
#[inline]
pub(crate) fn scatter_rows<T: Element, I: Index>(
    level: Level,
    (x, rows): (&[T], usize),
    index: &[I],
    updates: &[T],
    mode: ScatterMode,
) -> Option<Vec<T>> {
    if x.is_empty() || size_of_val(x) > SMALL || index.len() > FEW {
        return None;
    }
    let len = x.len() / rows;
    assert!(len * rows == x.len() && len * index.len() == updates.len());
    let mut slices = [0; FEW];
    for (slice, &index) in slices.iter_mut().zip(index) {
        let index = match I::DTYPE {
            DType::U8 => bytemuck::cast::<I, u8>(index).into(),
            DType::U32 => bytemuck::cast::<I, u32>(index).into(),
            DType::I32 => bytemuck::cast::<I, i32>(index).into(),
            _ => bytemuck::cast::<I, i64>(index),
        };
        let from_start = if index < 0 {
            index + rows as i64
        } else {
            index
        };
        *slice = usize::try_from(from_start)
            .ok()
            .filter(|&slice| slice < rows)?;
    }
    let (mut y, step) = (x.to_vec(), (len * size_of::<T>()) as isize);
    let hits = Hits {
        to: Address(y.as_mut_ptr().cast()),
        from: Address(updates.as_ptr().cast_mut().cast()),
        slices: Axis {
            len: rows,
            steps: [step, step, 0],
        },
        start: 0,
        hits: &slices[..index.len()],
        repeat: Axis::ONCE,
        len,
        original: None,
    };
    // SAFETY: `y` has those rows of `T`, and `updates` has one for each hit.
    unsafe { apply(level, T::DTYPE, &hits, mode) };
    Some(y)
}

/// # Safety
/// The hits must be valid for elements of `dtype`.
unsafe fn apply(level: Level, dtype: DType, hits: &Hits, mode: ScatterMode) {
    // SAFETY: the caller's contract.
    unsafe {
        match mode {
            ScatterMode::Overwrite => overwrite::<false>(dtype)(level, hits),
            ScatterMode::Add => add(dtype)(level, hits),
            ScatterMode::ZeroThenAdd => {
                overwrite::<true>(dtype)(level, hits);
                add(dtype)(level, hits);
            }
            ScatterMode::Min => reduce::<MIN>(dtype)(level, hits),
            ScatterMode::Max => reduce::<MAX>(dtype)(level, hits),
            ScatterMode::Mul => reduce::<MUL>(dtype)(level, hits),
        }
    }
}
