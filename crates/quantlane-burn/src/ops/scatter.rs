//! Scatter of whole slices along one axis.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, binary};
use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::ops::FloatTensorOps;
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::kind::Numeric;
use burn::tensor::{BoolStore, Bytes, DType, Int, Shape, Tensor, TensorData};
use quantlane::small;
use quantlane::{Context, Index, Result, ScatterMode, View, bf16, f16};
use quantlane_model::{ScatterRoutes, scatter_routes};

use crate::apply::{apply, apply_inplace};
use crate::context::context;
use crate::gradient::{Differentiable, Rule, Slots, Step};
use crate::operand::{Element, Operand, with_element};
use crate::operation::Operation;
use crate::slot::Slot;

/// Sends slice `i` of `updates` along `dim` to slice `index[i]` of `x`. Slices that are not hit
/// keep their values.
///
/// `index` is shaped `[n]` or `[n, 1]`, and negative entries count from the end. `updates` is shaped
/// like `x`, but with `n` slices. Integer sums wrap. Gradients flow to `x` and `updates`; an update
/// that a later one overwrites gets none. `Min`, `Max` and `Mul` have no gradient, and give a
/// [`Gradient`](crate::ErrorKind::Gradient) error for a tracked tensor.
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
/// use quantlane_burn::{ScatterMode, scatter};
///
/// let device = Device::flex().autodiff();
/// let x = Tensor::<1>::from_data([10.0, 20.0, 30.0], &device).require_grad();
/// let index = Tensor::<1, Int>::from_data([2, -1], &device);
/// let updates = Tensor::<1>::from_data([1.0, 4.0], &device).require_grad();
/// let y = scatter(x.clone(), 0, index, updates.clone(), ScatterMode::Overwrite)?;
/// assert_eq!(y.to_data(), [10.0f32, 20.0, 4.0].into());
///
/// let grads = y.sum().backward();
/// assert_eq!(x.grad(&grads).unwrap().into_data(), [1.0f32, 1.0, 0.0].into());
/// assert_eq!(updates.grad(&grads).unwrap().into_data(), [0.0f32, 1.0].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// - [`Index`](crate::ErrorKind::Index) if an index is outside `-len..len`.
/// - [`Shape`](crate::ErrorKind::Shape) if `dim` or a shape does not fit, as for
///   [`quantlane::scatter`].
/// - [`DType`](crate::ErrorKind::DType) unless `updates` has the type of `x`, and `index` is u8,
///   u32, i32 or i64.
pub fn scatter<const D: usize, const DI: usize, K: Numeric>(
    x: Tensor<D, K>,
    dim: usize,
    index: Tensor<DI, Int>,
    updates: Tensor<D, K>,
    mode: ScatterMode,
) -> Result<Tensor<D, K>> {
    let rest = [index.into_dispatch(), updates.into_dispatch()];
    apply(&Scatter { dim, mode }, x, rest)
}

/// Replaces `x` with its [`scatter`]. Every index is checked before the first write.
///
/// ```
/// use burn::tensor::{Device, Int, Tensor};
/// use quantlane_burn::{ScatterMode, scatter_inplace};
///
/// let pair = |values: [i32; 2]| Tensor::<1, Int>::from_data(values, &Device::flex());
/// let mut x = pair([10, 20]);
/// assert!(scatter_inplace(&mut x, 0, pair([0, 2]), pair([1, 4]), ScatterMode::Add).is_err());
/// scatter_inplace(&mut x, 0, pair([1, 1]), pair([1, 4]), ScatterMode::Add)?;
/// assert_eq!(x.into_data(), [10, 25].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// As [`scatter`], leaving `x` unchanged.
pub fn scatter_inplace<const D: usize, const DI: usize, K: Numeric>(
    x: &mut Tensor<D, K>,
    dim: usize,
    index: Tensor<DI, Int>,
    updates: Tensor<D, K>,
    mode: ScatterMode,
) -> Result<()> {
    let rest = [index.into_dispatch(), updates.into_dispatch()];
    apply_inplace(&Scatter { dim, mode }, x, rest)
}

/// Evaluates `$body` with `$index`, an operand, rebound to its view.
macro_rules! with_index {
    ($index:ident => $body:expr) => {
        with_element!($index, I in [u8, u32, i32, i64] => {
            let $index = $index.view::<I>()?;
            $body
        })
    };
}

#[derive(Clone, Copy, Debug)]
struct Scatter {
    dim: usize,
    mode: ScatterMode,
}

impl Scatter {
    /// Where `index` sends each update, along an axis of `len` slices.
    fn routes(self, mut index: FlexTensor, len: usize) -> Result<ScatterRoutes> {
        let index = Operand {
            op: self.names().0,
            name: "index",
            tensor: &mut index,
        };
        with_index!(index => scatter_routes(&context()?, &index, len, self.mode))
    }

    /// Runs a small scatter of f32 into a new buffer, and says whether it did.
    #[inline]
    fn run_small<I: Index + Element>(
        self,
        x: &mut Operand,
        index: &Operand,
        updates: &Operand,
    ) -> bool {
        !x.tensor.is_unique()
            && x.map_small::<f32>(|x| {
                small::scatter(
                    x,
                    self.dim,
                    index.dense::<I>()?,
                    updates.dense()?,
                    self.mode,
                )
            })
    }

    fn run<I: Index>(
        self,
        cx: &Context,
        x: &mut Operand,
        index: &View<I>,
        updates: &Operand,
    ) -> Result<()> {
        let Self { dim, mode } = self;
        with_element!(x, T in [f32, f64, f16, bf16, u8, i8, u16, i16, u32, i32, u64, i64] => {
            let updates = updates.view::<T>()?;
            if let Some(mut x) = x.view_mut() {
                return quantlane::scatter_inplace(cx, &mut x, dim, index, &updates, mode);
            }
            let y = quantlane::scatter(cx, &x.view()?, dim, index, &updates, mode);
            y.map(|y| x.adopt(y))
        })
    }
}

impl Operation for Scatter {
    fn names(&self) -> (&'static str, &'static [&'static str]) {
        ("scatter", &["x", "index", "updates"])
    }

    fn forward(&self, cx: &Context, x: &mut Operand, rest: &[Operand]) -> Result<()> {
        let (index, updates) = (&rest[0], &rest[1]);
        if self.run_small::<i32>(x, index, updates) || self.run_small::<i64>(x, index, updates) {
            return Ok(());
        }
        with_index!(index => self.run(cx, x, &index, updates))
    }

    fn gradient(&self) -> Option<&dyn Rule> {
        match self.mode {
            ScatterMode::Min | ScatterMode::Max | ScatterMode::Mul => None,
            _ => Some(self),
        }
    }
}

impl Differentiable for Scatter {
    fn step<C: CheckpointStrategy>(&self, operands: &Slots<C>) -> Option<Step> {
        let [Slot::Float(x), Slot::Int(index), Slot::Float(updates)] = operands else {
            return None;
        };
        let backward = ScatterBackward {
            op: *self,
            index: index.clone(),
            updates: updates.shape(),
        };
        let prep = backward.prepare::<C>([x.node(), updates.node()]);
        Some(Box::new(|y| prep.compute_bound().stateless(y)))
    }
}

#[derive(Debug)]
struct ScatterBackward {
    op: Scatter,
    index: FlexTensor,
    updates: Shape,
}

impl ScatterBackward {
    fn routes(&self, grad: &FlexTensor) -> ScatterRoutes {
        let len = grad.layout().shape()[self.op.dim];
        let routes = self.op.routes(self.index.clone(), len);
        routes.expect("the forward pass accepted this index")
    }

    /// The old value of a slice that was hit reaches the result only in a sum.
    fn of_x(&self, grad: FlexTensor) -> FlexTensor {
        if self.op.mode == ScatterMode::Add || self.updates.contains(&0) {
            return grad;
        }
        let mut hit = vec![0; grad.layout().shape()[self.op.dim]];
        for slice in self.routes(&grad).slices {
            hit[slice as usize] = 1;
        }
        zero_slices(grad, self.op.dim, hit)
    }

    /// An update gets the gradient of its slice, unless a later one overwrote it.
    fn of_updates(&self, grad: FlexTensor) -> FlexTensor {
        if self.updates.contains(&0) {
            return FlexTensor::zeros(self.updates.clone(), grad.dtype());
        }
        let ScatterRoutes { slices, survives } = self.routes(&grad);
        let slices = FlexTensor::from_data(TensorData::new(slices, [survives.len()]));
        let grad = Flex::float_select(grad, self.op.dim, slices);
        if !survives.contains(&0) {
            return grad;
        }
        let overwritten = survives.into_iter().map(|survives| 1 - survives).collect();
        zero_slices(grad, self.op.dim, overwritten)
    }
}

impl Backward<Flex, 2> for ScatterBackward {
    type State = ();

    fn backward(self, ops: Ops<(), 2>, grads: &mut Gradients, _: &mut Checkpointer) {
        let (of_x, of_updates) = (|grad| self.of_x(grad), |grad| self.of_updates(grad));
        binary::<Flex, _, _>(ops.parents, ops.node, grads, of_x, of_updates);
    }
}

/// Zeroes each slice along `dim` whose flag is 1.
fn zero_slices(grad: FlexTensor, dim: usize, flags: Vec<u8>) -> FlexTensor {
    let strides = (0..grad.rank()).map(|axis| isize::from(axis == dim));
    let layout = Layout::new(grad.shape(), strides.collect(), 0);
    let dtype = DType::Bool(BoolStore::Native);
    let mask = FlexTensor::new(Bytes::from_elems(flags), layout, dtype);
    Flex::float_mask_fill(grad, mask, 0.into())
}
