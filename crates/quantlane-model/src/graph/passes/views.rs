//! One spelling for each view, and one node.

use std::collections::HashMap;

use crate::graph::ir::{Graph, Id, Ids};
use crate::graph::op::{Op, View};
use crate::graph::runtime::Runtime;
use crate::graph::strided::Axes;

/// Needs a sorted graph.
pub(super) fn simplify<R: Runtime>(g: &mut Graph<R>) {
    let (mut same, mut seen) = (Vec::from_iter(0..g.nodes.len()), HashMap::new());
    // Nothing dies until its readers have been visited, so every node here is live.
    for v in 0..g.nodes.len() {
        let inputs = Ids::from_iter(g.inputs(v).iter().map(|&x| same[x]));
        if inputs[..] != *g.inputs(v) {
            g.rewire(v, &inputs);
        }
        match g.op(v) {
            Op::Cast if g.dtype(inputs[0]) == g.dtype(v) => same[v] = inputs[0],
            Op::View(view) => {
                let (view, x) = shortest(g, view.clone(), inputs[0], g.shape(v));
                g.set(v, Op::View(view.clone()), &[x]);
                same[v] = match view == View::Reshape && g.shape(x) == g.shape(v) {
                    true => x,
                    false => *seen.entry((view, x, Axes::from(g.shape(v)))).or_insert(v),
                };
            }
            _ => {}
        }
    }
    g.redirect_outputs(&same);
    g.sort();
}

/// The `view` of `x` that gives `shape`, as a reshape if it only adds, drops or moves axes of one element, and as one
/// with the view before it.
fn shortest<R: Runtime>(g: &Graph<R>, mut view: View, mut x: Id, shape: &[usize]) -> (View, Id) {
    loop {
        let keeps_order = match &view {
            View::Permute(axes) => axes
                .iter()
                .filter(|&&axis| g.shape(x)[axis] > 1)
                .is_sorted(),
            _ => g.size(x) == shape.iter().product::<usize>(),
        };
        if keeps_order {
            view = View::Reshape;
        }
        view = match (&view, g.op(x)) {
            (View::Reshape, Op::View(View::Reshape)) => View::Reshape,
            (View::Permute(outer), Op::View(View::Permute(inner))) => {
                View::Permute(outer.iter().map(|&axis| inner[axis]).collect())
            }
            (View::Narrow(outer), Op::View(View::Narrow(inner))) => {
                View::Narrow(outer.iter().zip(inner).map(|(a, b)| a + b).collect())
            }
            _ => return (view, x),
        };
        x = g.inputs(x)[0];
    }
}
