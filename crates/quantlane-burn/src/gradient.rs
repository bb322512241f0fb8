//! The backward pass of each differentiable operation.

use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::retro_forward::RetroForward;
use burn::backend::autodiff::checkpoint::state::BackwardStates;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind, binary, unary};
use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::ops::{BoolTensorOps, FloatTensorOps};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Flex, TensorMetadata};
use burn::tensor::{BoolStore, Bytes, DType, Shape, TensorData};
use quantlane::ScatterMode;
use quantlane::adapter::ScatterRoutes;

use crate::extension::{Slot, replay};
use crate::ops::interleave::Regroup;
use crate::ops::relu::Rectifier;
use crate::ops::scatter::Scatter;

/// A differentiable operation.
pub(crate) enum Rule {
    Rectifier(Rectifier),
    Regroup(Regroup),
    Scatter(Scatter),
}

/// Adds an operation's result to the graph. Dropping it leaves the graph alone.
pub(crate) type Step = Box<dyn FnOnce(FlexTensor) -> FloatTensor<Autodiff<Flex>>>;

impl Rule {
    /// Keeps what the backward pass will need, before the forward pass consumes `operands`.
    /// They are not validated yet, so nothing here may depend on their shapes or values.
    pub(crate) fn prepare<C: CheckpointStrategy>(
        self,
        operands: &[Slot<Autodiff<Flex, C>>; 3],
    ) -> Option<Step> {
        Some(match (self, operands) {
            (Self::Rectifier(op), [Slot::Float(x), ..]) => {
                // As cheap to recompute as to store, so checkpointing may drop the result.
                let prep = op.prepare::<C>([x.node()]).memory_bound();
                let prep = prep.retro_forward(Recompute(op, x.id())).parents([x]);
                let OpsKind::Tracked(mut prep) = prep.stateful() else {
                    return None;
                };
                let input = prep.checkpoint(x);
                Box::new(move |y| prep.finish(input, y))
            }
            (Self::Regroup(op), [Slot::Float(x), ..]) => {
                let prep = RegroupBackward(op, x.shape()).prepare::<C>([x.node()]);
                Box::new(|y| prep.compute_bound().stateless(y))
            }
            (Self::Scatter(op), [Slot::Float(x), Slot::Int(index), Slot::Float(updates)]) => {
                let backward = ScatterBackward {
                    op,
                    index: index.clone(),
                    updates: updates.shape(),
                };
                let prep = backward.prepare::<C>([x.node(), updates.node()]);
                Box::new(|y| prep.compute_bound().stateless(y))
            }
            _ => return None,
        })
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
