//! Computes once what no input changes, such as masks and tables of positions.

use quantlane::{FloatReason, Result};

use crate::graph::ir::{Graph, Id};
use crate::graph::library::Library;
use crate::graph::op::{Op, View};
use crate::graph::operations::evaluate;
use crate::graph::runtime::Runtime;

/// A value with more elements is computed on each run, since every plan would hold its own.
const LARGEST: usize = 1 << 20;

/// Needs a sorted graph. A view of a parameter stays one, and so does what may become a layer.
pub(super) fn fold<R: Runtime>(g: &mut Graph<R>, library: &mut Library<R>) -> Result<()> {
    let mut is_known = vec![false; g.nodes.len()];
    for v in 0..g.nodes.len() {
        let known = g.inputs(v).iter().all(|&x| is_known[x]);
        let has_weights = || g.inputs(v).iter().take(2).any(|&x| g.slice(x).is_some());
        let folds = match g.op(v) {
            Op::Input(_) | Op::Random | Op::Tuple | Op::Layer(_) | Op::ConvSum(_) => continue,
            Op::MatMul | Op::Conv(_) | Op::Gather if has_weights() => continue,
            Op::Param(_) | Op::Constant(_) => false,
            Op::View(_) => matches!(g.op(g.inputs(v)[0]), Op::Constant(_)),
            _ if g.size(v) > LARGEST => continue,
            _ => true,
        };
        is_known[v] = known;
        if known && folds {
            let mut tensor = value(g, v, library)?;
            // A part must not keep the whole alive.
            if matches!(g.op(v), Op::View(View::Narrow(_))) && g.size(v) <= LARGEST {
                tensor = R::compact(tensor);
            }
            let scalar = g
                .inputs(v)
                .first()
                .filter(|_| matches!(g.op(v), Op::View(_)))
                .and_then(|&x| g.nodes[x].scalar);
            g.nodes[v].scalar = g.nodes[v].scalar.or(scalar);
            g.set_constant(v, tensor);
        }
    }
    g.sort();
    Ok(())
}

fn value<R: Runtime>(g: &Graph<R>, v: Id, library: &mut Library<R>) -> Result<R::Floats> {
    match *g.op(v) {
        Op::Param(param) => library.read(param, FloatReason::Foreign),
        Op::Constant(constant) => Ok(g.constants[constant].clone()),
        _ => {
            let operands = g.inputs(v).iter().map(|&x| value(g, x, library));
            evaluate(
                &g.nodes[v],
                operands.collect::<Result<Vec<_>>>()?.into_iter(),
                false,
            )
        }
    }
}
