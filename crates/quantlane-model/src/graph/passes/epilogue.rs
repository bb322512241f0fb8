//! The residual and the activation that follow a linear layer, and the activation that follows a norm.

use quantlane::Activation;

use crate::graph::ir::{Graph, Id};
use crate::graph::key::Form;
use crate::graph::op::{Arithmetic, Norm, Op};
use crate::graph::runtime::Runtime;

pub(super) fn fuse<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let open = |y: Id| {
        g.layer(y)
            .filter(|(key, _)| key.form == Form::Linear && !key.has_activation())
    };
    let (op, inputs) = match (g.op(v), g.inputs(v)) {
        (&Op::Activate(activation), &[y]) => match *g.op(g.sole(y)?) {
            Op::BatchNorm(epsilon, Activation::None) => {
                (Op::BatchNorm(epsilon, activation), g.inputs(y).to_vec())
            }
            Op::Norm(over @ Norm::Groups(_), epsilon, Activation::None) => {
                (Op::Norm(over, epsilon, activation), g.inputs(y).to_vec())
            }
            _ => open(y).map(|(key, node)| {
                (
                    Op::Layer(Box::new(key.with_activation(activation))),
                    g.inputs(node).to_vec(),
                )
            })?,
        },
        _ => g.either(v, Arithmetic::Add, |y, residual| {
            let (_, node) = open(y).filter(|&(_, node)| {
                g.inputs(node).len() == 1 && g.shape(y) == g.shape(residual)
            })?;
            Some((g.op(node).clone(), vec![g.inputs(node)[0], residual]))
        })?,
    };
    g.set(v, op, &inputs);
    Some(())
}
