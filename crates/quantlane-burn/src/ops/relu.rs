//! ReLU and leaky ReLU.

use burn::backend::Flex;
use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::retro_forward::RetroForward;
use burn::backend::autodiff::checkpoint::state::BackwardStates;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind, unary};
use burn::backend::ops::{BoolTensorOps, FloatTensorOps};
use burn::tensor::kind::Numeric;
use burn::tensor::{BoolStore, Int, Tensor};
use quantlane::small;
use quantlane::{Context, Quantization, Quantized, Result, bf16, f16};

use crate::apply::{apply, apply_inplace};
use crate::gradient::{Differentiable, Rule, Slots, Step};
use crate::operand::{Operand, with_element};
use crate::operation::{Operation, replay};
use crate::slot::Slot;

/// `x < 0 ? 0 : x`. NaN stays NaN, and `-0` stays `-0`. Quantized codes are raised to their zero
/// point. The gradient is 1 where `x > 0`, and 0 elsewhere.
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{QParams, Quantized, relu};
///
/// let device = Device::flex();
/// let x = Tensor::<2>::from_data([[-2.0, 3.0], [4.0, -5.0]], &device);
/// assert_eq!(relu(x.transpose())?.into_data(), [[0.0f32, 4.0], [3.0, 0.0]].into());
///
/// let codes = Tensor::<1, Int>::from_data([3u8, 12], (&device, DType::U8));
/// let y = relu(Quantized::new(codes, QParams::u8(0.5, 10)?))?;
/// assert_eq!(y.into_codes().into_data(), [10u8, 12].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `x` is float, i8, i16, i32, or codes of its
/// parameters' type, and [`Shape`](crate::ErrorKind::Shape) if per-axis parameters do not fit it.
pub fn relu<T: Rectify>(x: T) -> Result<T> {
    x.rectified()
}

/// Replaces `x` with its [`relu`].
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
///
/// let mut x = Tensor::<1, Int>::from_data([-2, 3], &Device::flex());
/// let clone = x.clone();
/// quantlane_burn::relu_inplace(&mut x)?;
/// assert_eq!(x.into_data(), [0, 3].into());
/// assert_eq!(clone.into_data(), [-2, 3].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`relu`], leaving `x` unchanged.
pub fn relu_inplace<T: Rectify>(x: &mut T) -> Result<()> {
    x.rectify()
}

/// `x < 0 ? x * slope : x`, for any finite slope. Slope 0 gives [`relu`], even at `-inf`. The
/// gradient is 1 where `x > 0`, and `slope` elsewhere.
///
/// Types other than f64 round the slope to f32, multiply in f32 and round once.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::leaky_relu;
///
/// for device in [Device::flex().autodiff(), Device::flex().autodiff().gradient_checkpointing()] {
///     let x = Tensor::<1>::from_data([-4.0, 0.0, 3.0], &device).require_grad();
///     let y = leaky_relu(leaky_relu(x.clone(), 0.5)?, 0.5)?;
///     assert_eq!(y.to_data(), [-1.0f32, 0.0, 3.0].into());
///     let grad = x.grad(&y.sum().backward()).unwrap();
///     assert_eq!(grad.into_data(), [0.25f32, 0.25, 1.0].into());
/// }
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if the rounded slope is not finite.
pub fn leaky_relu<const D: usize>(x: Tensor<D>, slope: f64) -> Result<Tensor<D>> {
    apply(&Rectifier::Leaky(slope), x, [])
}

/// Replaces `x` with its [`leaky_relu`].
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::leaky_relu_inplace;
///
/// let mut x = Tensor::<1>::from_data([-2.0, 3.0], &Device::flex());
/// assert!(leaky_relu_inplace(&mut x, f64::NAN).is_err());
/// leaky_relu_inplace(&mut x, 4.0)?;
/// assert_eq!(x.into_data(), [-8.0f32, 3.0].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`leaky_relu`], leaving `x` unchanged.
pub fn leaky_relu_inplace<const D: usize>(x: &mut Tensor<D>, slope: f64) -> Result<()> {
    apply_inplace(&Rectifier::Leaky(slope), x, [])
}

/// What [`relu`] takes: a float or integer tensor, or [`Quantized`] codes. Sealed.
pub trait Rectify: sealed::SealedRectify {}

impl<const D: usize, K: Numeric> Rectify for Tensor<D, K> {}
impl<const D: usize, P: Quantization> Rectify for Quantized<Tensor<D, Int>, P> {}

mod sealed {
    pub trait SealedRectify: Sized {
        fn rectified(self) -> quantlane::Result<Self>;
        fn rectify(&mut self) -> quantlane::Result<()>;
    }
}

impl<const D: usize, K: Numeric> sealed::SealedRectify for Tensor<D, K> {
    fn rectified(self) -> Result<Self> {
        apply(&Rectifier::Plain, self, [])
    }

    fn rectify(&mut self) -> Result<()> {
        apply_inplace(&Rectifier::Plain, self, [])
    }
}

impl<const D: usize, P: Quantization> sealed::SealedRectify for Quantized<Tensor<D, Int>, P> {
    fn rectified(self) -> Result<Self> {
        let op = Floor(self.params().clone());
        self.try_map(|codes| apply(&op, codes, []))
    }

    fn rectify(&mut self) -> Result<()> {
        let op = Floor(self.params().clone());
        apply_inplace(&op, self.codes_mut(), [])
    }
}

#[derive(Clone, Copy, Debug)]
enum Rectifier {
    Plain,
    Leaky(f64),
}

impl Rectifier {
    fn slope(self) -> f64 {
        match self {
            Self::Plain => 0.0,
            Self::Leaky(slope) => slope,
        }
    }
}

impl Operation for Rectifier {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Plain => ("relu", &["x"]),
            Self::Leaky(_) => ("leaky_relu", &["x"]),
        }
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        match *self {
            Self::Plain => with_element!(x, T in [f32, f64, f16, bf16, i8, i16, i32] => {
                if let Some(mut x) = x.view_mut::<T>() {
                    return quantlane::relu_inplace(cx, &mut x);
                }
                if x.map_small::<T>(|(x, _)| small::leaky_relu(x, 0.0)) {
                    return Ok(());
                }
                x.map_in_storage_order::<T>(|x| quantlane::relu(cx, x))
            }),
            Self::Leaky(slope) => with_element!(x, T in [f32, f64, f16, bf16] => {
                if let Some(mut x) = x.view_mut::<T>() {
                    return quantlane::leaky_relu_inplace(cx, &mut x, slope);
                }
                if x.map_small::<T>(|(x, _)| small::leaky_relu(x, slope)) {
                    return Ok(());
                }
                x.map_in_storage_order::<T>(|x| quantlane::leaky_relu(cx, x, slope))
            }),
        }
    }

    fn gradient(&self) -> Option<&dyn Rule> {
        Some(self)
    }
}

impl Differentiable for Rectifier {
    fn step<C: CheckpointStrategy>(&self, operands: &Slots<C>) -> Option<Step> {
        let [Slot::Float(x), ..] = operands else {
            return None;
        };
        // As cheap to recompute as to store, so checkpointing may drop the result.
        let prep = self.prepare::<C>([x.node()]).memory_bound();
        let prep = prep.retro_forward(Recompute(*self, x.id())).parents([x]);
        let OpsKind::Tracked(mut prep) = prep.stateful() else {
            return None;
        };
        let input = prep.checkpoint(x);
        Some(Box::new(move |y| prep.finish(input, y)))
    }
}

/// A rectifier and its input.
#[derive(Debug)]
struct Recompute(Rectifier, NodeId);

impl RetroForward for Recompute {
    fn forward(&self, states: &mut BackwardStates, output: NodeId) {
        let x = states.get_state(&self.1);
        states.save(output, replay(&self.0, x));
    }
}

impl Backward<Flex, 1> for Rectifier {
    type State = NodeId;

    fn backward(self, ops: Ops<NodeId, 1>, grads: &mut Gradients, saved: &mut Checkpointer) {
        let x = saved.retrieve_node_output(ops.state);
        let positive = Flex::float_greater_elem(x, 0.into(), BoolStore::Native);
        unary::<Flex, _>(ops.parents, ops.node, grads, |grad| {
            if self.slope() == 0.0 {
                // Multiplying would turn an infinite gradient into NaN.
                Flex::float_mask_fill(grad, Flex::bool_not(positive), 0.into())
            } else {
                let scaled = Flex::float_mul_scalar(grad.clone(), self.slope().into());
                Flex::float_mask_where(scaled, positive, grad)
            }
        });
    }
}

/// ReLU of codes that have these parameters.
struct Floor<P>(P);

impl<P: Quantization> Operation for Floor<P> {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        Rectifier::Plain.names()
    }

    fn forward(&self, cx: &Context, x: &mut Operand, _: &[Operand]) -> Result<()> {
        let params = self.0.clone();
        with_element!(x, T in [u8, i8] => {
            if let Some(x) = x.view_mut::<T>() {
                return quantlane::quantized_relu_inplace(cx, &mut Quantized::new(x, params));
            }
            let y = quantlane::quantized_relu(cx, &Quantized::new(x.view::<T>()?, params));
            y.map(|y| x.adopt(y.into_codes()))
        })
    }
}
