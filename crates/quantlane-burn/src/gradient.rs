//! How an operation joins the autodiff graph. Each operation's backward pass is in its own file.

use burn::backend::autodiff::checkpoint::strategy::{
    BalancedCheckpointing, CheckpointStrategy, NoCheckpointing,
};
use burn::backend::flex::FlexTensor;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Flex};

use crate::slot::Slot;

/// An operation's operands under autodiff.
pub(crate) type Slots<C> = [Slot<Autodiff<Flex, C>>; 3];

/// Adds an operation's result to the graph. Dropping it leaves the graph alone.
pub(crate) type Step = Box<dyn FnOnce(FlexTensor) -> FloatTensor<Autodiff<Flex>>>;

/// An operation with a backward pass.
pub(crate) trait Differentiable {
    /// Keeps what the backward pass will need, before the forward pass consumes `operands`.
    /// They are not validated yet, so nothing here may depend on their shapes or values.
    fn step<C: CheckpointStrategy>(&self, operands: &Slots<C>) -> Option<Step>;
}

/// [`Differentiable`] as a trait object, which can have no generic method.
pub(crate) trait Rule {
    fn without_checkpoints(&self, operands: &Slots<NoCheckpointing>) -> Option<Step>;
    fn with_checkpoints(&self, operands: &Slots<BalancedCheckpointing>) -> Option<Step>;
}

impl<T: Differentiable> Rule for T {
    fn without_checkpoints(&self, operands: &Slots<NoCheckpointing>) -> Option<Step> {
        self.step(operands)
    }

    fn with_checkpoints(&self, operands: &Slots<BalancedCheckpointing>) -> Option<Step> {
        self.step(operands)
    }
}

/// One of the two checkpointing strategies that Burn dispatches to.
pub(crate) trait Strategy: CheckpointStrategy {
    /// [`Differentiable::step`] of `rule`.
    fn prepare(rule: &dyn Rule, operands: &Slots<Self>) -> Option<Step>;
}

impl Strategy for NoCheckpointing {
    fn prepare(rule: &dyn Rule, operands: &Slots<Self>) -> Option<Step> {
        rule.without_checkpoints(operands)
    }
}

impl Strategy for BalancedCheckpointing {
    fn prepare(rule: &dyn Rule, operands: &Slots<Self>) -> Option<Step> {
        rule.with_checkpoints(operands)
    }
}
