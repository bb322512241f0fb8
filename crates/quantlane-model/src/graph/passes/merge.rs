//! Linear layers that read one input, such as query, key and value, as one. It quantizes that input once.

use std::collections::BTreeMap;

use crate::graph::ir::{Graph, Id};
use crate::graph::key::Key;
use crate::graph::library::Library;
use crate::graph::op::Op;
use crate::graph::runtime::Runtime;
use crate::graph::strided::Axes;

/// More layers than this merge only with those of their own module, as every layer's cross-attention does.
const MOST: usize = 4;

/// A layer's path, its key and its node.
type Sibling<'a> = (Vec<&'a str>, Key, Id);

pub(super) fn merge<R: Runtime>(g: &mut Graph<R>, library: &Library<R>) {
    let mut readers = BTreeMap::<Id, Vec<Sibling>>::new();
    for v in g.live() {
        if let (Op::Layer(key), &[x]) = (g.op(v), g.inputs(v))
            && key.is_plain_linear()
            && let [part] = &key.parts[..]
        {
            let path = library.params[part.weight.param].name.split('.').collect();
            readers
                .entry(g.rows(x))
                .or_default()
                .push((path, Key::clone(key), v));
        }
    }
    for (x, mut siblings) in readers {
        // The same order in every graph, and so the same layer.
        siblings.sort_by_key(|(_, key, _)| {
            (key.parts[0].weight.param, key.parts[0].weight.layout.offset)
        });
        merge_modules(g, x, &siblings, 0);
    }
    g.sort();
}

/// The paths of `siblings` agree in their first `depth` steps.
fn merge_modules<R: Runtime>(g: &mut Graph<R>, x: Id, siblings: &[Sibling], depth: usize) {
    if siblings.len() > MOST && siblings.iter().any(|sibling| sibling.0.len() > depth) {
        let modules = siblings.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth));
        return modules.for_each(|module| merge_modules(g, x, module, depth + 1));
    }
    let distinct = Vec::from_iter(siblings.chunk_by(|a, b| a.1 == b.1));
    if distinct.len() < 2 {
        return;
    }
    let (key, mut shape) = (
        Key::merged(distinct.iter().map(|same| &same[0].1)),
        Axes::from(g.shape(x)),
    );
    let (axis, mut start) = (shape.len() - 1, 0);
    shape[axis] = key.outputs();
    let y = g.add(Op::Layer(Box::new(key)), &[x], &shape);
    for same in distinct {
        let len = same[0].1.outputs();
        let part = g.narrow(y, axis, start, len);
        same.iter().for_each(|sibling| g.alias(sibling.2, part));
        start += len;
    }
}
