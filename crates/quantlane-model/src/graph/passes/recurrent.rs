//! The steps of an LSTM or a GRU: all the gates in two layers, and one kernel after them.

use quantlane::Activation::{self, Sigmoid, Tanh};

use crate::graph::ir::{Graph, Id};
use crate::graph::key::Key;
use crate::graph::op::{Arithmetic, Op};
use crate::graph::runtime::Runtime;

/// A plain linear layer, and its input.
type Product = (Key, Id);

pub(super) fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let &[rows, width] = g.shape(v) else {
        return None;
    };
    if let Some((gates, [old, cell])) = lstm(g, v) {
        let [x, h] = merged(g, &gates, [rows, width])?;
        let gates = g.add(Op::Binary(Arithmetic::Add), &[x, h], &[rows, 4 * width]);
        let state = g.add(Op::LstmCell, &[gates, old], &[2, rows, width]);
        // The cell's first, while it is sure to be live.
        for (node, place) in [(cell, 1), (v, 0)] {
            let part = g.narrow(state, 0, place, 1);
            g.alias(node, part);
        }
    } else {
        let (gates, hidden) = gru(g, v)?;
        let [x, h] = merged(g, &gates, [rows, width])?;
        g.set(v, Op::GruCell, &[x, h, hidden]);
    }
    Some(())
}

/// The `gates` as two layers, if they read the same two inputs.
fn merged<R: Runtime>(
    g: &mut Graph<R>,
    gates: &[[Product; 2]],
    [rows, width]: [usize; 2],
) -> Option<[Id; 2]> {
    let inputs = gates[0].each_ref().map(|product| product.1);
    let fits = |side: usize| {
        gates
            .iter()
            .all(|gate| gate[side].1 == inputs[side] && gate[side].0.outputs() == width)
    };
    (fits(0) && fits(1)).then(|| {
        [0, 1].map(|side| {
            let key = Key::merged(gates.iter().map(|gate| &gate[side].0));
            g.add(
                Op::Layer(Box::new(key)),
                &[inputs[side]],
                &[rows, gates.len() * width],
            )
        })
    })
}

/// The product that `v` is, in the `shape` of the state.
fn product<R: Runtime>(g: &Graph<R>, v: Id, shape: &[usize]) -> Option<Product> {
    let (key, node) = g
        .layer(v)
        .filter(|(key, _)| key.is_plain_linear() && g.shape(v) == shape)?;
    Some((key.clone(), g.inputs(node)[0]))
}

/// The two products whose sum `v` is the `activation` of.
fn gate<R: Runtime>(
    g: &Graph<R>,
    v: Id,
    activation: Activation,
    shape: &[usize],
) -> Option<[Product; 2]> {
    let [x, h] = g.operands(
        g.sole(g.operand(v, &Op::Activate(activation))?)?,
        &Op::Binary(Arithmetic::Add),
    )?;
    Some([product(g, x, shape)?, product(g, h, shape)?])
}

/// `sigmoid(o) * tanh(cell)`, where `cell` is `sigmoid(f) * old + sigmoid(i) * tanh(g)`.
fn lstm<R: Runtime>(g: &Graph<R>, v: Id) -> Option<([[Product; 2]; 4], [Id; 2])> {
    let gate = |gated, activation| gate(g, g.sole(gated)?, activation, g.shape(v));
    g.either(v, Arithmetic::Mul, |o, squashed| {
        let cell = g.operand(g.sole(squashed)?, &Op::Activate(Tanh))?;
        g.either(cell, Arithmetic::Add, |kept, added| {
            let (f, old) = g.either(g.sole(kept)?, Arithmetic::Mul, |f, old| {
                Some((gate(f, Sigmoid)?, old))
            })?;
            let (i, candidate) = g.either(g.sole(added)?, Arithmetic::Mul, |i, candidate| {
                Some((gate(i, Sigmoid)?, gate(candidate, Tanh)?))
            })?;
            (g.shape(old) == g.shape(v))
                .then_some(([i, f, candidate, gate(o, Sigmoid)?], [old, cell]))
        })
    })
}

/// `tanh(x_n + sigmoid(r) * h_n) * (1 - z) + z * hidden`, where `z` is a sigmoid.
fn gru<R: Runtime>(g: &Graph<R>, v: Id) -> Option<([[Product; 2]; 3], Id)> {
    let shape = g.shape(v);
    g.either(v, Arithmetic::Add, |added, kept| {
        g.either(g.sole(added)?, Arithmetic::Mul, |candidate, share| {
            let (z, -1.0, 1.0) = g.affine(g.sole(share)?) else {
                return None;
            };
            let hidden = g.either(g.sole(kept)?, Arithmetic::Mul, |same, hidden| {
                (same == z && g.shape(hidden) == shape).then_some(hidden)
            })?;
            let sum = g.sole(g.operand(g.sole(candidate)?, &Op::Activate(Tanh))?)?;
            g.either(sum, Arithmetic::Add, |x, reset| {
                let (r, h) = g.either(g.sole(reset)?, Arithmetic::Mul, |r, h| {
                    Some((gate(g, g.sole(r)?, Sigmoid, shape)?, product(g, h, shape)?))
                })?;
                Some((
                    [
                        r,
                        gate(g, z, Sigmoid, shape).filter(|_| g.readers(z) == 2)?,
                        [product(g, x, shape)?, h],
                    ],
                    hidden,
                ))
            })
        })
    })
}
