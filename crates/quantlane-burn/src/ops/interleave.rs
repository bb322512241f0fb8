//! The 4x4 interleave that feeds integer matrix products, and its inverse.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, unary};
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::kind::Basic;
use burn::tensor::{Shape, Tensor};
use quantlane::{Context, Result};

use crate::apply::apply;
use crate::gradient::{Differentiable, Rule, Slots, Step};
use crate::operand::{Element, Operand};
use crate::operation::{Operation, replay};
use crate::slot::Slot;

/// Interleaves each four rows: `[.., m, k]` becomes `[.., ceil(m / 4), 4 * k]`, with
/// `out[r / 4][4 * c + r % 4] = x[r][c]` and zeros for missing rows.
///
/// It takes floats, integers and booleans. Its gradient is [`deinterleave_4x4`].
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
///
/// let x = Tensor::<2, Int>::from_data([[1, 2], [3, 4], [5, 6]], &Device::flex());
/// let packed = quantlane_burn::interleave_4x4(x)?;
/// assert_eq!(packed.into_data(), [[1, 3, 5, 0, 2, 4, 6, 0]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `x` has fewer than two axes.
pub fn interleave_4x4<const D: usize, K: Basic>(x: Tensor<D, K>) -> Result<Tensor<D, K>> {
    apply(&Regroup::Interleave, x, [])
}

/// Undoes [`interleave_4x4`] of a matrix that had `rows` rows. Its gradient is that interleave.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let device = Device::flex().autodiff();
/// let packed = Tensor::<2>::from_data([[1.0, 3.0, 5.0, 0.0]], &device).require_grad();
/// let x = quantlane_burn::deinterleave_4x4(packed.clone(), 3)?;
/// assert_eq!(x.to_data(), [[1.0f32], [3.0], [5.0]].into());
/// let grad = packed.grad(&x.sum().backward()).unwrap();
/// assert_eq!(grad.into_data(), [[1.0f32, 1.0, 1.0, 0.0]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., ceil(rows / 4), 4 * k]`.
pub fn deinterleave_4x4<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    rows: usize,
) -> Result<Tensor<D, K>> {
    apply(&Regroup::Deinterleave { rows }, x, [])
}

#[derive(Clone, Copy, Debug)]
enum Regroup {
    Interleave,
    Deinterleave { rows: usize },
}

impl Regroup {
    fn run<T: Element>(self, cx: &Context, x: &mut Operand) -> Result<()> {
        let y = match self {
            Self::Interleave => quantlane::interleave_4x4(cx, &x.bits::<T>()?),
            Self::Deinterleave { rows } => quantlane::deinterleave_4x4(cx, &x.bits::<T>()?, rows),
        };
        y.map(|y| x.adopt_bits(y, x.tensor.dtype()))
    }
}

impl Operation for Regroup {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Interleave => ("interleave_4x4", &["x"]),
            Self::Deinterleave { .. } => ("deinterleave_4x4", &["x"]),
        }
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        // Elements only move, so only their size matters.
        match x.tensor.dtype().size() {
            1 => self.run::<u8>(cx, x),
            2 => self.run::<u16>(cx, x),
            4 => self.run::<u32>(cx, x),
            _ => self.run::<u64>(cx, x),
        }
    }

    fn gradient(&self) -> Option<&dyn Rule> {
        Some(self)
    }
}

impl Differentiable for Regroup {
    fn step<C: CheckpointStrategy>(&self, operands: &Slots<C>) -> Option<Step> {
        let [Slot::Float(x), ..] = operands else {
            return None;
        };
        let prep = RegroupBackward(*self, x.shape()).prepare::<C>([x.node()]);
        Some(Box::new(|y| prep.compute_bound().stateless(y)))
    }
}

/// An interleave or its inverse, and the shape of its input.
#[derive(Debug)]
struct RegroupBackward(Regroup, Shape);

impl Backward<Flex, 1> for RegroupBackward {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, grads: &mut Gradients, _: &mut Checkpointer) {
        let inverse = match self {
            Self(Regroup::Interleave, shape) => Regroup::Deinterleave {
                rows: shape[shape.len() - 2],
            },
            Self(Regroup::Deinterleave { .. }, _) => Regroup::Interleave,
        };
        unary::<Flex, _>(ops.parents, ops.node, grads, |grad| replay(&inverse, grad));
    }
}
