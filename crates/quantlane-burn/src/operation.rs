//! What an operation is, and how it runs on Flex's tensors.
//!
//! To add one, implement [`Operation`] and call [`apply`](crate::apply::apply) from a public
//! function. One with no gradient and one type of result needs only a closure and
//! [`apply_kernel`](crate::apply::apply_kernel).

use burn::backend::flex::FlexTensor;
use quantlane::{Context, Result};

use crate::context::context;
use crate::gradient::Rule;
use crate::operand::Operand;

/// An operation on up to three tensors, holding its other arguments.
pub(crate) trait Operation {
    /// Its name and its operands' names, for errors.
    fn names(&self) -> (&'static str, &'static [&'static str]);

    /// Replaces `x`, the first operand, with the result. An error must leave `x` as it was.
    fn forward(&self, cx: &Context, x: &mut Operand, rest: &[Operand]) -> Result<()>;

    /// How to differentiate it. Without a rule, a tracked operand is an error.
    fn gradient(&self) -> Option<&dyn Rule> {
        None
    }
}

/// Replaces `x` with the result of `op`.
#[inline]
pub(crate) fn replace(
    op: &dyn Operation,
    x: &mut FlexTensor,
    [second, third]: [Option<&mut FlexTensor>; 2],
) -> Result<()> {
    let (name, names) = op.names();
    let operand = |position: usize, tensor| Operand {
        op: name,
        name: names[position],
        tensor,
    };
    let mut x = operand(0, x);
    let rest: &[Operand] = match (second, third) {
        (Some(second), Some(third)) => &[operand(1, second), operand(2, third)],
        (Some(second), None) => &[operand(1, second)],
        (None, _) => &[],
    };
    op.forward(&context()?, &mut x, rest)
}

/// Repeats a call that has succeeded, or runs its inverse, in the backward pass.
///
/// # Panics
/// If memory runs out: that pass has no way to return an error.
pub(crate) fn replay(op: &dyn Operation, mut x: FlexTensor) -> FlexTensor {
    replace(op, &mut x, [None, None]).expect("the forward pass accepted these arguments");
    x
}
