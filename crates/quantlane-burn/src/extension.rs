//! The backend extension. Its one method runs any [`Operation`], so Burn's routing, Flex and
//! autodiff are each written once.

use burn::backend::flex::FlexTensor;
use burn::backend::{
    Autodiff, AutodiffBackend, Backend, Dispatch, DispatchTensor, Flex, TensorMetadata,
    backend_extension,
};
use quantlane::Error;
use quantlane::{ErrorKind, Result};

use crate::gradient::Strategy;
use crate::operation::{Operation, replace};
use crate::slot::Slot;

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
pub(crate) fn route(
    op: &dyn Operation,
    x: DispatchTensor,
    rest: impl IntoIterator<Item = DispatchTensor>,
) -> (DispatchTensor, Result<()>) {
    let slot = |tensor: DispatchTensor| {
        let dtype = tensor.dtype();
        Slot::<Dispatch>::new(tensor, dtype, |float| float)
    };
    let mut rest = rest.into_iter();
    let [second, third] = std::array::from_fn(|_| rest.next().map_or(Slot::Empty, slot));
    let (y, status) = Dispatch::run(op, slot(x), second, third);
    let y = y.into_inner(|float| float);
    (y.expect("every operation has a result"), status)
}

/// Runs `op` on the operands that are present.
fn on_present(op: &dyn Operation, operands: [Option<FlexTensor>; 3]) -> (FlexTensor, Result<()>) {
    let [x, mut second, mut third] = operands;
    let mut x = x.expect("every operation has an operand");
    let status = replace(op, &mut x, [second.as_mut(), third.as_mut()]);
    (x, status)
}

impl Quantlane for Flex {
    fn run(
        op: &dyn Operation,
        x: Slot<Self>,
        second: Slot<Self>,
        third: Slot<Self>,
    ) -> (Slot<Self>, Result<()>) {
        let operands = [x, second, third].map(|slot| slot.into_inner(|float| float));
        let (y, status) = on_present(op, operands);
        let dtype = y.dtype();
        (Slot::new(y, dtype, |float| float), status)
    }
}

impl<C: Strategy> Quantlane for Autodiff<Flex, C> {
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
        let step = tracked.and_then(|_| C::prepare(op.gradient()?, &slots));
        let (y, mut status) = on_present(op, slots.map(|slot| slot.into_inner(Self::inner)));
        if let (None, Some(position), Ok(())) = (&step, tracked, &status) {
            let (op, names) = op.names();
            let name = names[position];
            let message = format_args!(
                "{name} tracks gradients, which would be lost; call `set_require_grad(false)`"
            );
            status = Err(Error::new(ErrorKind::Gradient, op, message));
        }
        let dtype = y.dtype();
        let y = Slot::new(y, dtype, |y| match step {
            Some(step) if status.is_ok() => step(y),
            _ => Self::from_inner(y),
        });
        (y, status)
    }
}
