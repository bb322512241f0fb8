//! The way from a user's tensors to an [`Operation`], and the checks that stand on it.

use std::cell::RefCell;

use burn::backend::flex::FlexTensor;
use burn::backend::{
    AutodiffBackend, BackendTensor, Dispatch, DispatchAutodiffContext as Tracking, DispatchTensor,
    DispatchTensorKind, Flex, TensorMetadata,
};
use burn::tensor::Tensor;
use burn::tensor::kind::Basic;
use quantlane::Error;
use quantlane::{Array, Context, ErrorKind, Result};

use crate::extension::route;
use crate::operand::{Element, Operand};
use crate::operation::{Operation, replace};

/// Runs `op` on `x` and the `rest` of its operands, for a result of kind `Out`.
#[inline]
pub(crate) fn apply<const D: usize, const N: usize, In: Basic, Out: Basic>(
    op: &dyn Operation,
    x: Tensor<D, In>,
    rest: [DispatchTensor; N],
) -> Result<Tensor<D, Out>> {
    apply_untyped(op, x.into_dispatch(), rest).map(Tensor::from_dispatch)
}

/// [`apply`], for a caller that learns the result's kind from `op`.
#[inline]
pub(crate) fn apply_untyped<const N: usize>(
    op: &dyn Operation,
    mut x: DispatchTensor,
    mut rest: [DispatchTensor; N],
) -> Result<DispatchTensor> {
    let (Some(tensor), Some(others)) = (plain(&mut x), all_plain(&mut rest)) else {
        return dispatch(op, x, rest);
    };
    let was_float = tensor.dtype().is_float();
    replace(op, tensor, others)?;
    if tensor.dtype().is_float() != was_float {
        x.kind = other_kind(x.kind);
    }
    Ok(x)
}

/// The way for operands that are not all [`plain`]. Out of line, so that [`apply`] stays small.
#[inline(never)]
fn dispatch<const N: usize>(
    op: &dyn Operation,
    x: DispatchTensor,
    rest: [DispatchTensor; N],
) -> Result<DispatchTensor> {
    check_devices(op, &x, &rest)?;
    let (y, status) = route(op, x, rest);
    status.map(|()| y)
}

/// Files a [`plain`] float tensor as an integer one, or the reverse, after its elements changed.
fn other_kind(kind: DispatchTensorKind) -> DispatchTensorKind {
    use BackendTensor::{Float, Int};
    match kind {
        DispatchTensorKind::Flex(Float(y)) => DispatchTensorKind::Flex(Int(y)),
        DispatchTensorKind::Flex(Int(y)) => DispatchTensorKind::Flex(Float(y)),
        _ => unreachable!("only floats and integers become each other"),
    }
}

/// Runs `kernel`, which has no gradient, on `x` and the `rest`. `names` are theirs, in that order.
pub(crate) fn apply_kernel<const D: usize, const N: usize, In: Basic, Out: Basic, T: Element>(
    op: &'static str,
    names: &'static [&'static str],
    x: Tensor<D, In>,
    rest: [DispatchTensor; N],
    kernel: impl Fn(&Context, &Operand, &[Operand]) -> Result<Array<T>>,
) -> Result<Tensor<D, Out>> {
    debug_assert_eq!(names.len(), 1 + N);
    let forward =
        |cx: &Context, x: &mut Operand, rest: &[Operand]| kernel(cx, x, rest).map(|y| x.adopt(y));
    apply(&Closure { op, names, forward }, x, rest)
}

/// [`apply_kernel`] with one operand.
pub(crate) fn apply_unary<const D: usize, In: Basic, Out: Basic, T: Element>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D, In>,
    kernel: impl Fn(&Context, &Operand) -> Result<Array<T>>,
) -> Result<Tensor<D, Out>> {
    apply_kernel(op, name, x, [], |cx, x, _| kernel(cx, x))
}

/// Runs `read` on `x`, tracked or not, for a result that is not a tensor.
pub(crate) fn inspect<const D: usize, R>(
    op: &'static str,
    names: &'static [&'static str; 1],
    x: Tensor<D>,
    read: impl FnMut(&Context, &Operand) -> Result<R>,
) -> Result<R> {
    lend(op, names, x.set_require_grad(false), read)
}

/// [`inspect`], which refuses a tensor that tracks gradients.
pub(crate) fn lend<const D: usize, K: Basic, R>(
    op: &'static str,
    names: &'static [&'static str; 1],
    x: Tensor<D, K>,
    read: impl FnMut(&Context, &Operand) -> Result<R>,
) -> Result<R> {
    let state = RefCell::new((read, None));
    let forward = |cx: &Context, x: &mut Operand, _: &[Operand]| {
        let (read, result) = &mut *state.borrow_mut();
        *result = Some(read(cx, x)?);
        Ok(())
    };
    let _: Tensor<D, K> = apply(&Closure { op, names, forward }, x, [])?;
    Ok(state.into_inner().1.expect("the operation has run"))
}

/// An operation with no gradient.
pub(crate) struct Closure<F> {
    pub(crate) op: &'static str,
    pub(crate) names: &'static [&'static str],
    pub(crate) forward: F,
}

impl<F: Fn(&Context, &mut Operand, &[Operand]) -> Result<()>> Operation for Closure<F> {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        (self.op, self.names)
    }

    fn forward(&self, cx: &Context, x: &mut Operand, rest: &[Operand]) -> Result<()> {
        (self.forward)(cx, x, rest)
    }
}

/// Replaces `x` with the result of `op`, or leaves it unchanged on error.
pub(crate) fn apply_inplace<const D: usize, const N: usize, K: Basic>(
    op: &dyn Operation,
    x: &mut Tensor<D, K>,
    rest: [DispatchTensor; N],
) -> Result<()> {
    let (y, status) = run_or_restore(op, x.extract().into_dispatch(), rest);
    *x = Tensor::from_dispatch(y);
    status
}

fn run_or_restore<const N: usize>(
    op: &dyn Operation,
    mut x: DispatchTensor,
    mut rest: [DispatchTensor; N],
) -> (DispatchTensor, Result<()>) {
    if let (Some(tensor), Some(others)) = (plain(&mut x), all_plain(&mut rest)) {
        let status = replace(op, tensor, others);
        return (x, status);
    }
    if let Err(error) = check_devices(op, &x, &rest) {
        return (x, Err(error));
    }
    // A refused call hands back the values of `x`, but not its place in the graph.
    let tracked = matches!(on_flex(&x.kind), Some(BackendTensor::Autodiff(x)) if x.is_tracked());
    let (original, tracking) = (tracked.then(|| x.clone()), x.autodiff);
    let (mut y, status) = route(op, x, rest);
    if status.is_err() {
        y = original.unwrap_or(y);
        // Dispatch lifts a plain `x` to autodiff when another operand has it.
        if y.autodiff != tracking && y.dtype().is_float() {
            y = Dispatch::inner(y);
        }
        y.autodiff = tracking;
    }
    (y, status)
}

/// Refuses the operands that Burn's dispatch would panic on.
fn check_devices(op: &dyn Operation, x: &DispatchTensor, rest: &[DispatchTensor]) -> Result<()> {
    let (op, names) = op.names();
    let mut first_strategy = None;
    for (tensor, name) in std::iter::once(x).chain(rest).zip(names) {
        match on_flex(&tensor.kind) {
            None => {
                let device = tensor.kind.device();
                let message = format_args!("{name} is on {device:?}, not on the Flex CPU device");
                return Err(Error::new(ErrorKind::Device, op, message));
            }
            Some(BackendTensor::Quantized(_)) => {
                let message = format_args!(
                    "{name} is one of Burn's QFloat tensors; call its `dequantize` first"
                );
                return Err(Error::new(ErrorKind::DType, op, message));
            }
            Some(_) => {}
        }
        if let Tracking::Enabled(strategy) = tensor.autodiff {
            let (other, expected) = *first_strategy.get_or_insert((name, strategy));
            if strategy != expected {
                let message = format_args!(
                    "{name} is on a device with gradient checkpointing {strategy:?}, \
                     but {other} is on one with {expected:?}"
                );
                return Err(Error::new(ErrorKind::Device, op, message));
            }
        }
    }
    Ok(())
}

fn on_flex(kind: &DispatchTensorKind) -> Option<&BackendTensor<Flex>> {
    match kind {
        DispatchTensorKind::Flex(tensor) => Some(tensor),
        DispatchTensorKind::Autodiff(inner) => on_flex(inner),
        #[allow(
            unreachable_patterns,
            reason = "the user's features decide Burn's backends"
        )]
        _ => None,
    }
}

/// The Flex tensor inside one that has nothing to do with autodiff or Burn's own quantization.
///
/// An operation runs on such tensors where they lie. Burn's dispatch would move each several times,
/// which costs more than a small operation.
#[inline]
fn plain(tensor: &mut DispatchTensor) -> Option<&mut FlexTensor> {
    use BackendTensor::{Bool, Float, Int};
    match (tensor.autodiff, &mut tensor.kind) {
        (Tracking::Disabled, DispatchTensorKind::Flex(Float(x) | Int(x) | Bool(x))) => Some(x),
        _ => None,
    }
}

/// The Flex tensors inside the operands after the first, if all are [`plain`].
#[inline]
fn all_plain<const N: usize>(
    rest: &mut [DispatchTensor; N],
) -> Option<[Option<&mut FlexTensor>; 2]> {
    const { assert!(N <= 2, "the extension takes up to three tensors") };
    let mut tensors = [None, None];
    for (tensor, operand) in tensors.iter_mut().zip(rest) {
        *tensor = Some(plain(operand)?);
    }
    Some(tensors)
}
