//! Shapes and strides: their validation, and the rules that relate them.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};

/// One value for each axis, off the heap at the ranks that models use.
pub(crate) type PerAxis<T> = SmallVec<[T; 6]>;

/// `f` of each axis. Collecting would call `memcpy`, which a 64-element operation feels.
#[inline(always)]
fn from_fn<T: Default>(rank: usize, f: impl Fn(usize) -> T) -> PerAxis<T> {
    if rank > 6 {
        return (0..rank).map(f).collect();
    }
    let inline = std::array::from_fn(|axis| if axis < rank { f(axis) } else { T::default() });
    PerAxis::from_buf_and_len(inline, rank)
}

/// A copy of `values`.
#[inline(always)]
pub(crate) fn per_axis<T: Copy + Default>(values: &[T]) -> PerAxis<T> {
    from_fn(values.len(), |axis| values[axis])
}

/// How a new array's elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    RowMajor,
    /// Shaped `[n, c, h, w]` and stored as `[n, h, w, c]`.
    ChannelsLast,
}

impl Order {
    /// Channels-last if an operand is and the result can be, so that the order survives a chain of
    /// quantized operations.
    pub(crate) fn following(shape: &[usize], operands: &[&Layout]) -> Self {
        if shape.len() == 4 && operands.iter().any(|layout| layout.is_channels_last()) {
            Self::ChannelsLast
        } else {
            Self::RowMajor
        }
    }
}

/// Where each element lies in a buffer, in elements.
///
/// The product of the non-zero lengths fits `isize`, and so does the offset of every element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) offset: usize,
    pub(crate) shape: PerAxis<usize>,
    pub(crate) strides: PerAxis<isize>,
}

impl Layout {
    /// A layout with no gaps, from offset 0.
    #[inline(always)]
    pub(crate) fn dense(op: &'static str, shape: &[usize], order: Order) -> Result<Self> {
        check_size(op, shape)?;
        let product = |axes: &[usize]| axes.iter().product::<usize>() as isize;
        let strides = match order {
            Order::RowMajor => from_fn(shape.len(), |axis| product(&shape[axis + 1..])),
            Order::ChannelsLast => {
                let (channels, width) = (shape[1] as isize, shape[3] as isize);
                per_axis(&[product(&shape[1..]), 1, width * channels, channels])
            }
        };
        Ok(Self {
            offset: 0,
            shape: per_axis(shape),
            strides,
        })
    }

    /// A row-major layout that covers a buffer of `len` elements exactly.
    pub(crate) fn covering(op: &'static str, len: usize, shape: &[usize]) -> Result<Self> {
        let layout = Self::dense(op, shape, Order::RowMajor)?;
        if layout.len() != len {
            bail!(
                Shape,
                op,
                "shape {shape:?} does not match a buffer of {len} elements"
            );
        }
        Ok(layout)
    }

    /// A layout whose every element lies in a buffer of `len` elements.
    #[inline]
    pub(crate) fn within(
        op: &'static str,
        len: usize,
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        if shape.len() != strides.len() {
            bail!(
                Shape,
                op,
                "shape {shape:?} and strides {strides:?} differ in rank"
            );
        }
        if shape.contains(&0) {
            return Self::dense(op, shape, Order::RowMajor);
        }
        check_size(op, shape)?;
        // The lengths sum to less than 2^64 and no stride passes 2^63, so i128 cannot overflow.
        let (mut first, mut last) = (offset as i128, offset as i128);
        for (&count, &stride) in shape.iter().zip(strides) {
            let reach = (count as isize - 1) as i128 * stride as i128;
            (first, last) = (first + reach.min(0), last + reach.max(0));
        }
        if first < 0 || last >= len as i128 {
            bail!(
                Shape,
                op,
                "shape {shape:?} with strides {strides:?} at offset {offset} reaches elements \
                 {first} to {last} of a buffer of {len}"
            );
        }
        Ok(Self {
            offset,
            shape: per_axis(shape),
            // Frameworks leave any stride on an axis of one element; later arithmetic must not trust it.
            strides: from_fn(shape.len(), |axis| {
                if shape[axis] == 1 { 0 } else { strides[axis] }
            }),
        })
    }

    /// The layout of a slice.
    pub(crate) fn vector(len: usize) -> Self {
        Self {
            offset: 0,
            shape: smallvec![len],
            strides: smallvec![1],
        }
    }

    /// The number of elements.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Whether the elements are one row-major run.
    #[inline]
    pub(crate) fn is_row_major(&self) -> bool {
        let mut step = 1;
        self.axes().rev().all(|(len, stride)| {
            let follows = len == 1 || stride == step;
            step *= len as isize;
            follows
        })
    }

    /// Whether the elements are one row-major run, of the shape of `other`.
    #[inline]
    pub(crate) fn is_run_like(&self, other: &Self) -> bool {
        self.shape.iter().eq(&other.shape) && self.is_row_major()
    }

    /// Whether each slice along axis 0 has `strides`, on the axes where that matters.
    pub(crate) fn slices_match(&self, strides: &[isize]) -> bool {
        self.axes()
            .zip(strides)
            .skip(1)
            .all(|((len, own), &stride)| len == 1 || own == stride)
    }

    /// Whether this is a batch of images whose channels, and not whose columns, are adjacent.
    pub(crate) fn is_channels_last(&self) -> bool {
        matches!(self.shape[..], [_, c, h, w] if c > 1 && h * w > 1) && self.strides[1] == 1
    }

    /// Whether two elements may share an address: some stride does not clear the axes inside it.
    /// The exact question is NP-hard, and no slicing or permuting of a dense tensor fails this one.
    pub(crate) fn may_overlap(&self) -> bool {
        if self.len() == 0 || self.is_row_major() {
            return false;
        }
        let mut axes: PerAxis<_> = self.axes().filter(|&(len, _)| len > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride.unsigned_abs());
        let mut reach = 0;
        axes.into_iter().any(|(len, stride)| {
            let overlaps = stride.unsigned_abs() <= reach;
            reach += (len - 1) * stride.unsigned_abs();
            overlaps
        })
    }

    /// The stride along `axis` once this is broadcast to `rank` axes.
    #[inline]
    pub(crate) fn broadcast_stride(&self, axis: usize, rank: usize) -> isize {
        match (axis + self.rank()).checked_sub(rank) {
            Some(own) if self.shape[own] != 1 => self.strides[own],
            _ => 0,
        }
    }

    /// The part from `start` to `start + len` along `axis`, which must not be empty.
    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        assert!(len > 0 && start + len <= self.shape[axis]);
        let mut part = self.clone();
        part.offset = self
            .offset
            .wrapping_add_signed(start as isize * self.strides[axis]);
        part.shape[axis] = len;
        part
    }

    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

#[inline]
fn check_size(op: &'static str, shape: &[usize]) -> Result<()> {
    let size = shape
        .iter()
        .try_fold(1usize, |size, &len| size.checked_mul(len.max(1)));
    if size.is_none_or(|size| size > isize::MAX as usize) {
        bail!(
            Shape,
            op,
            "shape {shape:?} has too many elements to address"
        );
    }
    Ok(())
}

/// The shape that `a` and `b` broadcast to, by NumPy's rule.
pub(crate) fn broadcast(op: &'static str, a: &[usize], b: &[usize]) -> Result<PerAxis<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = per_axis(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            bail!(
                Shape,
                op,
                "a of shape {a:?} and b of shape {b:?} do not broadcast"
            );
        }
    }
    Ok(shape)
}

/// Where each row of a tensor starts, when one axis is its columns and the others, in order, count
/// its rows.
pub(crate) struct RowMap {
    offset: usize,
    /// Innermost first, and merged where they continue each other. Most tensors have just one.
    axes: PerAxis<(usize, isize)>,
}

impl RowMap {
    pub(crate) fn new(layout: &Layout, columns: usize) -> Self {
        let mut axes = PerAxis::<(usize, isize)>::new();
        for axis in (0..layout.rank())
            .rev()
            .filter(|&axis| axis != columns && layout.shape[axis] > 1)
        {
            let (len, stride) = (layout.shape[axis], layout.strides[axis]);
            match axes.last_mut() {
                Some((inner, step)) if step.checked_mul(*inner as isize) == Some(stride) => {
                    *inner *= len
                }
                _ => axes.push((len, stride)),
            }
        }
        Self {
            offset: layout.offset,
            axes,
        }
    }

    #[inline]
    pub(crate) fn offset(&self, mut row: usize) -> usize {
        let mut offset = self.offset;
        for &(len, stride) in &self.axes {
            let within;
            (row, within) = if row < len {
                (0, row)
            } else {
                (row / len, row % len)
            };
            offset = offset.wrapping_add_signed(within as isize * stride);
        }
        offset
    }

    /// The distance between rows, if it is the same throughout.
    pub(crate) fn even_stride(&self) -> Option<isize> {
        match self.axes[..] {
            [] => Some(0),
            [(_, stride)] => Some(stride),
            _ => None,
        }
    }

    /// How many rows from `row` on are evenly spaced, and their stride.
    pub(crate) fn even_run(&self, row: usize) -> (usize, isize) {
        self.axes
            .first()
            .map_or((1, 0), |&(len, stride)| (len - row % len, stride))
    }
}
