//! The backend extension. Its one method runs any [`Operation`], so Burn's routing, Flex and
//! autodiff are each written once.

use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::flex::FlexTensor;
use burn::backend::tensor::{BoolTensor, FloatTensor, IntTensor};
use burn::backend::{
    Autodiff, AutodiffBackend, Backend, Dispatch, DispatchTensor, ExtensionType, Flex,
    TensorMetadata, backend_extension,
};
use burn::tensor::DType;
use quantlane::adapter::error;
use quantlane::{ErrorKind, Result};

use crate::context::context;
use crate::operand::Operand;
use crate::operation::{Operation, Rest};

/// A tensor of any kind, or the place of an operand that the operation does not have.
#[derive(ExtensionType)]
pub(crate) enum Slot<B: Backend> {
    Float(FloatTensor<B>),
    Int(IntTensor<B>),
    Bool(BoolTensor<B>),
    Empty,
}

impl<B, T> Slot<B>
where
    B: Backend<IntTensorPrimitive = T, BoolTensorPrimitive = T>,
{
    /// Files `tensor` under its kind. `float` converts it if the backend's floats are not a `T`.
    fn new(tensor: T, dtype: DType, float: impl FnOnce(T) -> FloatTensor<B>) -> Self {
        match dtype {
            DType::Bool(_) => Self::Bool(tensor),
            dtype if dtype.is_float() => Self::Float(float(tensor)),
            _ => Self::Int(tensor),
        }
    }

    fn into_inner(self, float: impl FnOnce(FloatTensor<B>) -> T) -> Option<T> {
        match self {
            Self::Float(tensor) => Some(float(tensor)),
            Self::Int(tensor) | Self::Bool(tensor) => Some(tensor),
            Self::Empty => None,
        }
    }
}

#[backend_extension(Flex, Autodiff)]
trait Quantlane: Backend {
    /// The result of `op` or, beside an error, the values of `x`. The macro cannot route a
    /// `Result` that holds a tensor.
    fn run(
        op: &dyn Operation,
        #[extension_type] x: Slot<Self>,
        #[extension_type] second: Slot<Self>,
        #[extension_type] third: Slot<Self>,
    ) -> (Slot<Self>, Result<()>);
}

/// [`Quantlane::run`] on the operands' backend, which must be Flex, with or without autodiff.
pub(crate) fn run(
    op: &dyn Operation,
    x: DispatchTensor,
    rest: Rest,
) -> (DispatchTensor, Result<()>) {
    let slot = |tensor: DispatchTensor| {
        let dtype = tensor.dtype();
        Slot::<Dispatch>::new(tensor, dtype, |float| float)
    };
    let (second, third) = match rest {
        Rest::None => (Slot::Empty, Slot::Empty),
        Rest::One(second) => (slot(second), Slot::Empty),
        Rest::Two(second, third) => (slot(second), slot(third)),
    };
    let (y, status) = Dispatch::run(op, slot(x), second, third);
    let y = y.into_inner(|float| float);
    (y.expect("every operation has a result"), status)
}

/// Runs `op` on the operands that are present.
fn forward(op: &dyn Operation, operands: [Option<FlexTensor>; 3]) -> (FlexTensor, Result<()>) {
    let [x, mut second, mut third] = operands;
    let mut x = x.expect("every operation has an operand");
    let status = replace(op, &mut x, [second.as_mut(), third.as_mut()]);
    (x, status)
}

/// Replaces `x` with the result.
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
pub(crate) fn replay(op: &dyn Operation, x: FlexTensor) -> FlexTensor {
    let (y, status) = forward(op, [Some(x), None, None]);
    status.expect("the forward pass accepted these arguments");
    y
}

impl Quantlane for Flex {
    fn run(
        op: &dyn Operation,
        x: Slot<Self>,
        second: Slot<Self>,
        third: Slot<Self>,
    ) -> (Slot<Self>, Result<()>) {
        let operands = [x, second, third].map(|slot| slot.into_inner(|float| float));
        let (y, status) = forward(op, operands);
        let dtype = y.dtype();
        (Slot::new(y, dtype, |float| float), status)
    }
}

impl<C: CheckpointStrategy> Quantlane for Autodiff<Flex, C> {
    fn run(
        op: &dyn Operation,
        x: Slot<Self>,
        second: Slot<Self>,
        third: Slot<Self>,
    ) -> (Slot<Self>, Result<()>) {
        let slots = [x, second, third];
        let tracked = slots
            .iter()
            .position(|slot| matches!(slot, Slot::Float(tensor) if tensor.is_tracked()));
        let step = tracked.and_then(|_| op.gradient()?.prepare(&slots));
        let (y, mut status) = forward(op, slots.map(|slot| slot.into_inner(Self::inner)));
        if let (None, Some(position), Ok(())) = (&step, tracked, &status) {
            let (op, names) = op.names();
            let name = names[position];
            let message = format_args!(
                "{name} tracks gradients, which would be lost; call `set_require_grad(false)`"
            );
            status = Err(error(ErrorKind::Gradient, op, message));
        }
        let dtype = y.dtype();
        let y = Slot::new(y, dtype, |y| match step {
            Some(step) if status.is_ok() => step(y),
            _ => Self::from_inner(y),
        });
        (y, status)
    }
}
