//! An activation times another tensor, as in SwiGLU.

use crate::graph::ir::{Graph, Id};
use crate::graph::op::{Arithmetic, Op};
use crate::graph::runtime::Runtime;

pub(super) fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let (activation, inputs) = g.either(v, Arithmetic::Mul, |gate, other| {
        match *g.op(g.sole(gate)?) {
            // A gate that is broadcast would be computed again for each element.
            Op::Activate(activation) if g.shape(gate) == g.shape(v) => {
                Some((activation, [g.inputs(gate)[0], other]))
            }
            _ => None,
        }
    })?;
    g.set(v, Op::Gate(activation), &inputs);
    Some(())
}
