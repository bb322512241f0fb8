//! What a compiled model takes and gives.

use burn::backend::DispatchTensor;
use burn::tensor::Tensor;
use burn::tensor::kind::Basic;
use smallvec::SmallVec;

/// What a [`Compiled`](crate::Compiled) model takes or gives: a [`Tensor`] of any rank and kind, a `usize`, a `bool`,
/// or any tuple, array, `Vec` or `Option` of those. Sealed.
///
/// A `usize` or a `bool` counts as a shape does: each value of it gets a plan of its own.
pub trait Tensors: Sealed + 'static {}

impl<T: Sealed + 'static> Tensors for T {}

/// The tensors of a value in order, and all else that there is to it.
#[derive(Default)]
pub struct Flat {
    pub(super) tensors: Vec<DispatchTensor>,
    pub(super) numbers: Numbers,
}

pub(super) type Numbers = SmallVec<[usize; 4]>;

/// What is left of a [`Flat`].
pub type Parts<'a> = (
    &'a mut dyn Iterator<Item = DispatchTensor>,
    std::slice::Iter<'a, usize>,
);

impl Flat {
    pub(super) fn of(value: impl Tensors) -> Self {
        let mut flat = Self::default();
        value.flatten(&mut flat);
        flat
    }
}

/// The value that was flattened to such `tensors`, and to these `numbers`.
pub(super) fn rebuild<T: Tensors>(
    mut tensors: impl Iterator<Item = DispatchTensor>,
    numbers: &[usize],
) -> T {
    T::rebuild(&mut (&mut tensors, numbers.iter()))
}

pub trait Sealed: Sized {
    fn flatten(self, flat: &mut Flat);

    fn rebuild(parts: &mut Parts) -> Self;
}

impl<const D: usize, K: Basic> Sealed for Tensor<D, K> {
    fn flatten(self, flat: &mut Flat) {
        flat.tensors.push(self.into_dispatch());
    }

    fn rebuild(parts: &mut Parts) -> Self {
        Self::from_dispatch(parts.0.next().expect("it was flattened"))
    }
}

impl Sealed for usize {
    fn flatten(self, flat: &mut Flat) {
        flat.numbers.push(self);
    }

    fn rebuild(parts: &mut Parts) -> Self {
        *parts.1.next().expect("it was flattened")
    }
}

impl Sealed for bool {
    fn flatten(self, flat: &mut Flat) {
        usize::from(self).flatten(flat);
    }

    fn rebuild(parts: &mut Parts) -> Self {
        usize::rebuild(parts) == 1
    }
}

impl<T: Sealed> Sealed for Vec<T> {
    fn flatten(self, flat: &mut Flat) {
        self.len().flatten(flat);
        self.into_iter().for_each(|part| part.flatten(flat));
    }

    fn rebuild(parts: &mut Parts) -> Self {
        (0..usize::rebuild(parts))
            .map(|_| T::rebuild(parts))
            .collect()
    }
}

impl<T: Sealed> Sealed for Option<T> {
    fn flatten(self, flat: &mut Flat) {
        Vec::from_iter(self).flatten(flat);
    }

    fn rebuild(parts: &mut Parts) -> Self {
        Vec::rebuild(parts).pop()
    }
}

impl<T: Sealed, const N: usize> Sealed for [T; N] {
    fn flatten(self, flat: &mut Flat) {
        self.into_iter().for_each(|part| part.flatten(flat));
    }

    fn rebuild(parts: &mut Parts) -> Self {
        std::array::from_fn(|_| T::rebuild(parts))
    }
}

/// The tuple of these types, and each shorter one.
macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl$(<$first: Sealed $(, $rest: Sealed)*>)? Sealed for ($($first, $($rest),*)?) {
            fn flatten(self, flat: &mut Flat) {
                let ($($first, $($rest),*)?) = self;
                $($first.flatten(flat); $($rest.flatten(flat);)*)?
            }

            fn rebuild(parts: &mut Parts) -> Self {
                ($($first::rebuild(parts), $($rest::rebuild(parts)),*)?)
            }
        }
        $(tuples!($($rest)*);)?
    };
}

tuples!(A B C D E F G H I J K L);
