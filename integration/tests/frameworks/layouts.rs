//! The ways in which a tensor can lie in memory.

use crate::framework::Tensor;
use crate::host::{DType, Host, Shape};

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Contiguous,
    Transposed(usize, usize),
    /// The middle of a tensor that is larger along every axis.
    Narrowed,
    Broadcast(usize),
    /// A view in Burn; candle has no negative strides, and copies.
    Flipped,
    Overlapping,
}

impl Layout {
    pub const ALL: [Self; 8] = [
        Self::Contiguous,
        Self::Transposed(1, 2),
        Self::Transposed(0, 2),
        Self::Narrowed,
        Self::Broadcast(1),
        Self::Broadcast(2),
        Self::Flipped,
        Self::Overlapping,
    ];

    /// Whether several elements may share an address.
    pub fn overlaps(self) -> bool {
        matches!(self, Self::Broadcast(_) | Self::Overlapping)
    }

    /// The shape of the tensor that a view of `shape` is taken from.
    pub fn base(self, mut shape: Shape) -> Shape {
        match self {
            _ if self.is_moot(shape) => {}
            Self::Contiguous | Self::Flipped => {}
            Self::Transposed(a, b) => shape.swap(a, b),
            Self::Narrowed => shape = shape.map(|len| len + 3),
            Self::Broadcast(axis) => shape[axis] = 1,
            Self::Overlapping => shape = [shape[0], 1, shape[1] + shape[2] - 1],
        }
        shape
    }

    pub fn view<T: Tensor>(self, base: &T, shape: Shape) -> T {
        let view = match self {
            _ if self.is_moot(shape) => base.clone(),
            Self::Contiguous => base.clone(),
            Self::Transposed(a, b) => base.transpose(a, b),
            Self::Narrowed => (0..3).fold(base.clone(), |x, dim| x.narrow(dim, 1, shape[dim])),
            Self::Broadcast(_) => base.expand(shape),
            Self::Flipped => base.flip(),
            Self::Overlapping => base.windows(shape[2]),
        };
        assert_eq!(view.shape(), shape);
        view
    }

    /// Seeded values in this layout. Nothing else holds their buffer.
    pub fn sample<T: Tensor>(self, dtype: DType, shape: Shape, seed: u64) -> T {
        self.view(&T::new(&Host::sample(dtype, self.base(shape), seed)), shape)
    }

    /// An empty tensor has no windows and no order to reverse.
    fn is_moot(self, shape: Shape) -> bool {
        matches!(self, Self::Flipped | Self::Overlapping) && shape.contains(&0)
    }
}
