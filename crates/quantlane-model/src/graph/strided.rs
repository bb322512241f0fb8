//! Where a view's elements lie in what it is a view of.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// One value for each axis.
pub(crate) type Axes<T = usize> = SmallVec<[T; 4]>;

/// Element `[i, j, ..]` is at `offset + i * strides[0] + j * strides[1] + ..`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Strided {
    pub offset: usize,
    pub shape: Axes,
    pub strides: Axes<isize>,
}

impl Strided {
    pub(crate) fn row_major(shape: &[usize]) -> Self {
        let strides =
            (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize);
        Self {
            offset: 0,
            shape: shape.into(),
            strides: strides.collect(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn permuted(&self, axes: &[usize]) -> Self {
        let (shape, strides) = axes
            .iter()
            .map(|&axis| (self.shape[axis], self.strides[axis]))
            .unzip();
        Self {
            offset: self.offset,
            shape,
            strides,
        }
    }

    /// The part of `shape` whose first element is at `starts`.
    pub(crate) fn narrowed(&self, starts: &[usize], shape: &[usize]) -> Self {
        let skipped = starts
            .iter()
            .zip(&self.strides)
            .map(|(&start, stride)| start as isize * stride)
            .sum();
        Self {
            offset: self.offset.wrapping_add_signed(skipped),
            shape: shape.into(),
            strides: self.strides.clone(),
        }
    }

    /// Broadcast to `shape`.
    pub(crate) fn expanded(&self, shape: &[usize]) -> Self {
        let stride = |axis: usize| match (axis + self.shape.len()).checked_sub(shape.len()) {
            Some(own) if self.shape[own] == shape[axis] => self.strides[own],
            _ => 0,
        };
        Self {
            offset: self.offset,
            shape: shape.into(),
            strides: (0..shape.len()).map(stride).collect(),
        }
    }

    /// The same elements in the same order, unless `shape` would join axes that do not continue each other.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.count() == 0 {
            return Some(Self::row_major(shape));
        }
        let mut runs = Axes::<(usize, isize)>::new();
        for (&len, &stride) in self
            .shape
            .iter()
            .zip(&self.strides)
            .rev()
            .filter(|axis| *axis.0 > 1)
        {
            match runs.last_mut() {
                Some((inner, step)) if *step * *inner as isize == stride => *inner *= len,
                _ => runs.push((len, stride)),
            }
        }
        let (mut runs, mut left, mut step, mut strides): (_, usize, isize, Axes<_>) =
            (runs.into_iter(), 1, 1, smallvec![0; shape.len()]);
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            if left == 1 && len > 1 {
                (left, step) = runs.next()?;
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            (*stride, left, step) = (step, left / len, step * len as isize);
        }
        Some(Self {
            offset: self.offset,
            shape: shape.into(),
            strides,
        })
    }

    /// With no stride on an axis of one element, so that equal views compare equal.
    pub(crate) fn canonical(mut self) -> Self {
        for (stride, _) in self
            .strides
            .iter_mut()
            .zip(&self.shape)
            .filter(|axis| *axis.1 == 1)
        {
            *stride = 0;
        }
        self
    }

    /// Whether it has at most `len` elements, and all are among the first `len`.
    pub(crate) fn fits(&self, len: usize) -> bool {
        let count = self
            .shape
            .iter()
            .try_fold(1usize, |count, &axis| count.checked_mul(axis));
        let last =
            self.shape
                .iter()
                .zip(&self.strides)
                .try_fold(self.offset, |last, (&axis, &stride)| {
                    last.checked_add(
                        axis.checked_sub(1)?
                            .checked_mul(usize::try_from(stride).ok()?)?,
                    )
                });
        self.shape.len() == self.strides.len()
            && count.is_some_and(|count| count <= len)
            && last.is_some_and(|last| last < len)
    }

    /// Whether it has each of `len` elements once.
    pub(crate) fn fills(&self, len: usize) -> bool {
        let mut axes = Axes::from_iter(
            self.strides
                .iter()
                .zip(&self.shape)
                .filter(|axis| *axis.1 > 1),
        );
        axes.sort_unstable();
        let follow = |step: usize, (&stride, &len)| {
            (usize::try_from(stride) == Ok(step)).then(|| step * len)
        };
        self.offset == 0 && axes.into_iter().try_fold(1, follow) == Some(len)
    }

    /// The place of each element, in row-major order.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        let (mut index, mut next): (Axes, _) = (smallvec![0; self.shape.len()], self.offset);
        (0..self.count()).map(move |_| {
            let place = next;
            for axis in (0..index.len()).rev() {
                (index[axis], next) = (
                    index[axis] + 1,
                    next.wrapping_add_signed(self.strides[axis]),
                );
                if index[axis] < self.shape[axis] {
                    break;
                }
                (index[axis], next) = (
                    0,
                    next.wrapping_add_signed(-self.strides[axis] * self.shape[axis] as isize),
                );
            }
            place
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Strided;

    #[test]
    fn a_reshape_keeps_every_place_or_declines() {
        let base = Strided::row_major(&[4, 6, 10]);
        let views = [
            base.clone(),
            base.permuted(&[1, 0, 2]),
            base.narrowed(&[0, 0, 4], &[4, 6, 4]),
            base.narrowed(&[1, 0, 0], &[1, 6, 10]).expanded(&[4, 6, 10]),
        ];
        let mut kept = Vec::new();
        for view in &views {
            let last = view.shape[2];
            for shape in [
                &[24, last][..],
                &[24 * last],
                &[2, 12, 1, 2, last / 2],
                &[view.shape[0], 2, view.shape[1] / 2, last],
            ] {
                let reshaped = view.reshaped(shape);
                assert!(
                    reshaped.iter().all(|new| new.places().eq(view.places())),
                    "{view:?} as {shape:?}"
                );
                kept.push(u8::from(reshaped.is_some()));
            }
        }
        assert_eq!(kept, [1, 1, 1, 1, 0, 0, 0, 1, 1, 0, 1, 1, 0, 0, 0, 1]);
    }
}
