//! What an operation is, and the checks that stand between a user's tensors and the extension.
//!
//! To add one, implement [`Operation`] and call [`apply`] from a public function. One with a
//! single operand and no gradient needs only a closure and [`apply_unary`].

use std::cell::RefCell;

use burn::backend::flex::FlexTensor;
use burn::backend::{
    AutodiffBackend, BackendTensor, Dispatch, DispatchAutodiffContext as Tracking, DispatchTensor,
    DispatchTensorKind, Flex, TensorMetadata,
};
use burn::tensor::Tensor;
use burn::tensor::kind::Basic;
use quantlane::adapter::error;
use quantlane::{Array, Context, ErrorKind, Result};

use crate::extension;
use crate::gradient::Rule;
use crate::operand::{Element, Operand};

/// An operation on up to three tensors, holding its other arguments.
pub(crate) trait Operation {
    /// Its name and its operands' names, for errors.
    fn names(&self) -> (&'static str, &'static [&'static str]);

    /// Replaces `x`, the first operand, with the result. An error must leave `x` as it was.
    fn forward(&self, cx: &Context, x: &mut Operand, rest: &[Operand]) -> Result<()>;

    /// How to differentiate it. Without a rule, a tracked operand is an error.
    fn gradient(&self) -> Option<Rule> {
        None
    }
}

/// The operands after the first.
pub(crate) enum Rest {
    None,
    One(DispatchTensor),
    Two(DispatchTensor, DispatchTensor),
}

impl Rest {
    /// The Flex tensors, if all are [`plain`].
    #[inline]
    fn plain(&mut self) -> Option<[Option<&mut FlexTensor>; 2]> {
        Some(match self {
            Self::None => [None, None],
            Self::One(second) => [Some(plain(second)?), None],
            Self::Two(second, third) => [Some(plain(second)?), Some(plain(third)?)],
        })
    }

    fn iter(&self) -> impl Iterator<Item = &DispatchTensor> {
        let operands = match self {
            Self::None => [None, None],
            Self::One(second) => [Some(second), None],
            Self::Two(second, third) => [Some(second), Some(third)],
        };
        operands.into_iter().flatten()
    }
}

/// Runs `op`, whose result is of kind `Out`.
#[inline]
pub(crate) fn apply<const D: usize, In: Basic, Out: Basic>(
    op: &dyn Operation,
    x: Tensor<D, In>,
    rest: Rest,
) -> Result<Tensor<D, Out>> {
    let (mut x, mut rest) = (x.into_dispatch(), rest);
    // Dispatching moves every tensor several times, which costs more than a small operation. With
    // no autodiff in play, the extension's Flex code can run on them where they lie.
    if let (Some(tensor), Some(rest)) = (plain(&mut x), rest.plain()) {
        let was_float = tensor.dtype().is_float();
        extension::replace(op, tensor, rest)?;
        if tensor.dtype().is_float() != was_float {
            let kind = if was_float {
                BackendTensor::Int
            } else {
                BackendTensor::Float
            };
            x.kind = DispatchTensorKind::Flex(kind(tensor.clone()));
        }
        return Ok(Tensor::from_dispatch(x));
    }
    check(op, &x, &rest)?;
    let (y, status) = extension::run(op, x, rest);
    status.map(|()| Tensor::from_dispatch(y))
}

/// Runs `kernel`, which has no gradient, on `x`.
pub(crate) fn apply_unary<const D: usize, In: Basic, Out: Basic, T: Element>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D, In>,
    kernel: impl Fn(&Context, &Operand) -> Result<Array<T>>,
) -> Result<Tensor<D, Out>> {
    let forward = |cx: &Context, x: &mut Operand| kernel(cx, x).map(|y| x.adopt(y));
    apply(&Unary { op, name, forward }, x, Rest::None)
}

/// Runs `read` on `x`, tracked or not, for a result that is not a tensor.
pub(crate) fn inspect<const D: usize, R>(
    op: &'static str,
    name: &'static [&'static str; 1],
    x: Tensor<D>,
    read: impl FnMut(&Context, &Operand) -> Result<R>,
) -> Result<R> {
    let state = RefCell::new((read, None));
    let forward = |cx: &Context, x: &mut Operand| {
        let (read, result) = &mut *state.borrow_mut();
        *result = Some(read(cx, x)?);
        Ok(())
    };
    let _: Tensor<D> = apply(
        &Unary { op, name, forward },
        x.set_require_grad(false),
        Rest::None,
    )?;
    Ok(state.into_inner().1.expect("the operation has run"))
}

struct Unary<F> {
    op: &'static str,
    name: &'static [&'static str; 1],
    forward: F,
}

impl<F: Fn(&Context, &mut Operand) -> Result<()>> Operation for Unary<F> {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        (self.op, self.name)
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        (self.forward)(cx, x)
    }
}

/// Replaces `x` with the result of `op`, or leaves it unchanged on error.
pub(crate) fn apply_inplace<const D: usize, K: Basic>(
    op: &dyn Operation,
    x: &mut Tensor<D, K>,
    rest: Rest,
) -> Result<()> {
    let (y, status) = run_or_restore(op, x.extract().into_dispatch(), rest);
    *x = Tensor::from_dispatch(y);
    status
}

fn run_or_restore(
    op: &dyn Operation,
    x: DispatchTensor,
    rest: Rest,
) -> (DispatchTensor, Result<()>) {
    if let Err(error) = check(op, &x, &rest) {
        return (x, Err(error));
    }
    // A refused call hands back the values of `x`, but not its place in the graph.
    let tracked = matches!(on_flex(&x.kind), Some(BackendTensor::Autodiff(x)) if x.is_tracked());
    let (original, tracking) = (tracked.then(|| x.clone()), x.autodiff);
    let (mut y, status) = extension::run(op, x, rest);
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
fn check(op: &dyn Operation, x: &DispatchTensor, rest: &Rest) -> Result<()> {
    let (op, names) = op.names();
    let mut first_strategy = None;
    for (tensor, name) in std::iter::once(x).chain(rest.iter()).zip(names) {
        match on_flex(&tensor.kind) {
            None => {
                let device = tensor.kind.device();
                let message = format_args!("{name} is on {device:?}, not on the Flex CPU device");
                return Err(error(ErrorKind::Device, op, message));
            }
            Some(BackendTensor::Quantized(_)) => {
                let message = format_args!(
                    "{name} is one of Burn's QFloat tensors; call its `dequantize` first"
                );
                return Err(error(ErrorKind::DType, op, message));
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
                return Err(error(ErrorKind::Device, op, message));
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
#[inline]
fn plain(tensor: &mut DispatchTensor) -> Option<&mut FlexTensor> {
    use BackendTensor::{Bool, Float, Int};
    match (tensor.autodiff, &mut tensor.kind) {
        (Tracking::Disabled, DispatchTensorKind::Flex(Float(x) | Int(x) | Bool(x))) => Some(x),
        _ => None,
    }
}
