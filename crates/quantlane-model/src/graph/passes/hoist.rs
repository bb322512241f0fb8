//! One product for all the steps of a loop, where a layer takes a sequence a slice at a time.

use std::collections::HashMap;

use crate::graph::ir::{Graph, Id};
use crate::graph::key::Form;
use crate::graph::op::{Op, View};
use crate::graph::runtime::Runtime;
use crate::graph::strided::Axes;

/// A row is quantized by itself, so this changes no bit.
pub(super) fn hoist<R: Runtime>(g: &mut Graph<R>) {
    let (mut places, mut loops) = (HashMap::new(), Vec::<Vec<(Id, Id)>>::new());
    for v in g.live() {
        if let (Op::Layer(key), &[x]) = (g.op(v), g.inputs(v))
            && let (Form::Linear, step) = (&key.form, g.rows(x))
            && let (Op::View(View::Narrow(_)), &[all]) = (g.op(step), g.inputs(step))
            && g.shape(all).last() == g.shape(step).last()
        {
            let place = *places.entry((key, all)).or_insert(loops.len());
            loops.resize_with(loops.len().max(place + 1), Vec::new);
            loops[place].push((v, step));
        }
    }
    for steps in loops {
        let (first, all) = (steps[0].0, g.inputs(steps[0].1)[0]);
        let (op @ Op::Layer(key), true) = (
            g.op(first),
            steps.len() > 1
                && steps.iter().map(|step| g.size(step.1)).sum::<usize>() >= g.size(all),
        ) else {
            continue;
        };
        let (op, outputs) = (op.clone(), key.outputs());
        let widened = |shape: &[usize]| {
            Axes::from_iter(shape[..shape.len() - 1].iter().copied().chain([outputs]))
        };
        let y = g.add(op, &[all], &widened(g.shape(all)));
        for (v, step) in steps {
            let part = g.add(g.op(step).clone(), &[y], &widened(g.shape(step)));
            g.alias(v, part);
        }
    }
    g.sort();
}
