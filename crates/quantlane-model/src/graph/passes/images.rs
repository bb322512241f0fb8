//! What follows a convolution and can stay in u8: activations, joins, pools and upsampling.
//!
//! Calibration then decides each edge: it is codes if its range is known and a reader can take them.

use std::collections::HashMap;

use quantlane::Activation;

use crate::graph::ir::{Graph, Id};
use crate::graph::key::{Form, Join, Key, Source, Window};
use crate::graph::op::{Arithmetic, Op, Pool, View};
use crate::graph::runtime::Runtime;

/// Where each feature map comes from.
type Sources = HashMap<Id, Source>;

pub(super) fn recognize_all<R: Runtime>(g: &mut Graph<R>) {
    let mut sources = Sources::new();
    g.rewrite(|g, v| {
        if let Some((op, inputs)) = activated(g, v)
            .or_else(|| with_shortcut(g, v))
            .or_else(|| joined(g, v, &sources))
            .or_else(|| pooled(g, v, &sources))
        {
            g.set(v, op, &inputs);
        }
        let source = match g.op(v) {
            Op::Layer(key) => source(key)?,
            Op::ConvSum(keys) => source(&keys[1])?,
            Op::Pool(pool) if *pool != Pool::Global && g.nodes[v].native.is_none() => {
                sources[&g.inputs(v)[0]]
            }
            _ => return None,
        };
        sources.insert(v, source).map(drop)
    });
}

fn source(key: &Key) -> Option<Source> {
    match &key.form {
        Form::Conv(_) => Some((key.parts[0].weight.param, 0)),
        Form::Join(_, sources) => Some((sources[0].0, sources[0].1 + 1)),
        _ => None,
    }
}

type Found = Option<(Op, Vec<Id>)>;

fn activated<R: Runtime>(g: &Graph<R>, v: Id) -> Found {
    let (&Op::Activate(activation), &[y]) = (g.op(v), g.inputs(v)) else {
        return None;
    };
    let takes = |key: &Key| match key.form {
        Form::Conv(_) => !key.has_activation(),
        Form::Join(Join::Sum, _) => !key.has_activation() && activation == Activation::Relu,
        _ => false,
    };
    let op = match g.op(g.sole(y)?) {
        Op::Layer(key) if takes(key) => Op::Layer(Box::new(key.with_activation(activation))),
        Op::ConvSum(keys) if takes(&keys[1]) => Op::ConvSum(Box::new([
            keys[0].clone(),
            keys[1].with_activation(activation),
        ])),
        _ => return None,
    };
    Some((op, g.inputs(y).to_vec()))
}

/// A sum with a convolution that nothing else reads, which then need not be rounded.
fn with_shortcut<R: Runtime>(g: &Graph<R>, v: Id) -> Found {
    g.either(v, Arithmetic::Add, |y, shortcut| {
        let (conv, _) = g.layer(y).filter(|(key, _)| {
            matches!(
                key.form,
                Form::Conv(Window {
                    output_padding: None,
                    ..
                })
            )
        })?;
        let sum = Key::new(Form::Join(Join::Sum, vec![source(conv)?]), Vec::new());
        (g.shape(y) == g.shape(shortcut)).then(|| {
            (
                Op::ConvSum(Box::new([conv.clone(), sum])),
                vec![g.inputs(y)[0], shortcut],
            )
        })
    })
}

fn joined<R: Runtime>(g: &Graph<R>, v: Id, sources: &Sources) -> Found {
    let join = match g.op(v) {
        Op::Binary(Arithmetic::Add) => Join::Sum,
        Op::Binary(Arithmetic::Mul) => Join::Product,
        Op::Cat(1) => Join::Cat,
        _ => return None,
    };
    let own = g
        .inputs(v)
        .iter()
        .map(|x| sources.get(x).copied())
        .collect::<Option<_>>()?;
    Some((
        Op::Layer(Box::new(Key::new(Form::Join(join, own), Vec::new()))),
        g.inputs(v).to_vec(),
    ))
}

fn pooled<R: Runtime>(g: &Graph<R>, v: Id, sources: &Sources) -> Found {
    let (pool, x) = match *g.op(v) {
        Op::Pool(pool) => (pool, g.inputs(v)[0]),
        _ => (Pool::Global, averaged(g, v)?),
    };
    let fits = match pool {
        Pool::Max(options) | Pool::Average(options) => options
            .windows(g.shape(x))
            .is_ok_and(|axes| axes.map(|axis| axis.len()) == g.shape(v)[2..]),
        _ => true,
    };
    (fits && sources.contains_key(&x)).then(|| (Op::Pool(pool), vec![x]))
}

/// The images whose channels `v` has the means of: over one axis and then the other, or over both as one.
fn averaged<R: Runtime>(g: &Graph<R>, v: Id) -> Option<Id> {
    let (inner, _) = g.mean(v).filter(|&(_, axis)| axis >= 2)?;
    let unshaped = g.operand(inner, &Op::View(View::Reshape)).unwrap_or(inner);
    let x = g
        .mean(unshaped)
        .filter(|&(_, axis)| axis >= 2)
        .map_or(unshaped, |(x, _)| x);
    let channels = g.shape(x).get(..2)?;
    (g.shape(inner)[..2] == *channels && g.size(v) == channels[0] * channels[1]).then_some(x)
}
