//! Attention: two products around a softmax, with any scales, masks and biases.

use std::collections::HashMap;

use crate::graph::ir::{Graph, Id};
use crate::graph::op::{Arithmetic, Op, View};
use crate::graph::runtime::{Runtime, Type};
use crate::graph::strided::Axes;

/// A score that is filled with this or less weighs nothing beside one that is not.
const HIDDEN: f64 = -1e4;

/// What happens to the scores before the softmax.
#[derive(Clone, Copy)]
enum Term {
    /// This is added, times that.
    Bias(Id, f64),
    /// Where this mask has this value, they become that.
    Fill(Id, bool, f64),
}

/// A bias, by what it is made of. Layers share theirs.
type Biases = HashMap<(Option<Id>, Id, Option<bool>, u64), Id>;

pub(super) fn recognize_all<R: Runtime>(g: &mut Graph<R>) {
    let mut biases = Biases::new();
    g.rewrite(|g, v| recognize(g, v, &mut biases));
}

fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id, biases: &mut Biases) -> Option<()> {
    let [weights, values] = g.operands(v, &Op::MatMul)?;
    let rank = g.shape(weights).len();
    let scores = g.operand(g.sole_uncast(weights)?, &Op::Softmax(rank - 1))?;
    let ([q, keys], scale, terms) =
        unwind(g, scores, 1.0, 8).filter(|_| (2..=4).contains(&rank))?;
    let ((q, q_scale), (keys, k_scale)) = (unscaled(g, q), unscaled(g, keys));
    let (scale, k) = ((scale * q_scale * k_scale) as f32, g.transpose(keys));
    let [q, k, values] = [q, k, values].map(|x| by_head(g, x));
    let [q_shape, k_shape, v_shape] = [q, k, values].map(|x| Axes::from(g.shape(x)));
    let is_shared = |axis: usize| k_shape[axis] == q_shape[axis] || k_shape[axis] == 1;
    if !(scale.is_normal()
        && scale > 0.0
        && k_shape[..3] == v_shape[..3]
        && is_shared(0)
        && is_shared(1))
    {
        return None;
    }
    let bias = terms.into_iter().fold(None, |before, term| {
        Some(with_term(g, before, term, biases))
    });
    let inputs = Vec::from_iter([q, k, values].into_iter().chain(bias));
    g.set(v, Op::Attention(scale, false), &inputs);
    Some(())
}

/// The operands of the product behind `v`, the scale of that in `v * scale`, and the terms in their order.
fn unwind<R: Runtime>(
    g: &Graph<R>,
    v: Id,
    scale: f64,
    depth: usize,
) -> Option<([Id; 2], f64, Vec<Term>)> {
    let v = g.sole_uncast(v)?;
    let before = |x: Id, scale: f64, term: Option<Term>| {
        let mut found = unwind(
            g,
            Some(x).filter(|&x| g.shape(x) == g.shape(v))?,
            scale,
            depth.checked_sub(1)?,
        )?;
        found.2.extend(term);
        Some(found)
    };
    let filled = |x, mask, when, fill: f64| {
        before(
            x,
            scale,
            Some(Term::Fill(
                mask,
                when,
                Some(fill * scale).filter(|&fill| fill <= HIDDEN)?,
            )),
        )
    };
    if let Some((x, factor)) = g.number(v, Arithmetic::Mul) {
        return before(x, scale * factor, None);
    }
    match (g.op(v), g.inputs(v)) {
        (Op::MatMul, &[q, keys]) => Some(([q, keys], scale, Vec::new())),
        (&Op::MaskFill(fill), &[x, mask]) => filled(x, mask, true, fill),
        (Op::MaskWhere, &[x, mask, other]) => match (g.nodes[x].scalar, g.nodes[other].scalar) {
            (_, Some(fill)) => filled(x, mask, true, fill),
            (fill, _) => filled(other, mask, false, fill?),
        },
        _ => g.either(v, Arithmetic::Add, |x, bias| {
            before(x, scale, Some(Term::Bias(bias, scale)))
        }),
    }
}

/// `(x, scale)`, where `v` is `x * scale`, before or after its views.
fn unscaled<R: Runtime>(g: &mut Graph<R>, v: Id) -> (Id, f64) {
    match (
        g.sole(v).and_then(|v| g.number(v, Arithmetic::Mul)),
        g.op(v).clone(),
    ) {
        (Some((x, factor)), _) if factor > 0.0 => {
            let (x, scale) = unscaled(g, x);
            (x, scale * factor)
        }
        (_, view @ Op::View(_)) if g.readers(v) == 1 => {
            let (shape, own) = (Axes::from(g.shape(v)), g.inputs(v)[0]);
            let (x, scale) = unscaled(g, own);
            (
                if x == own {
                    v
                } else {
                    g.add(view, &[x], &shape)
                },
                scale,
            )
        }
        _ => (v, 1.0),
    }
}

/// `v` with four axes. A batch of matrices has one head.
fn by_head<R: Runtime>(g: &mut Graph<R>, v: Id) -> Id {
    match *g.shape(v) {
        [rows, columns] => g.reshape(v, &[1, 1, rows, columns]),
        [batch, rows, columns] => g.reshape(v, &[batch, 1, rows, columns]),
        _ => v,
    }
}

/// The bias that stands for `term` after the bias `before`.
fn with_term<R: Runtime>(
    g: &mut Graph<R>,
    before: Option<Id>,
    term: Term,
    biases: &mut Biases,
) -> Id {
    let (mut x, when, number) = match term {
        Term::Bias(bias, scale) => (bias, None, scale),
        Term::Fill(mask, when, fill) => (mask, Some(when), fill),
    };
    *biases
        .entry((before, x, when, number.to_bits()))
        .or_insert_with(|| {
            if let Some(small) = g
                .operand(x, &Op::View(View::Expand))
                .filter(|&small| g.shape(small).len() == g.shape(x).len())
            {
                x = small;
            }
            let mut x = by_head(g, x);
            let shape = Axes::from_iter((0..4).map(|axis| {
                g.shape(x)[axis].max(before.map_or(1, |before| g.shape(before)[axis]))
            }));
            if let Some(when) = when {
                // Added, it must swallow the score as filling would, so that a row that is all hidden weighs its keys alike.
                let fill = if number.is_finite() {
                    (number * 1e20).max(f32::MIN.into())
                } else {
                    number
                };
                return g.push(
                    Op::MaskBias(fill as f32, when),
                    &Vec::from_iter([x].into_iter().chain(before)),
                    (&shape, Type::F32),
                    None,
                );
            }
            if number != 1.0 {
                let (own, dtype) = (Axes::from(g.shape(x)), g.dtype(x));
                let factor = g.constant(R::from_values(vec![number as f32], &[1; 4], dtype), dtype);
                x = g.add(Op::Binary(Arithmetic::Mul), &[x, factor], &own);
            }
            before.map_or(x, |before| {
                g.push(
                    Op::Binary(Arithmetic::Add),
                    &[before, x],
                    (&shape, Type::F32),
                    None,
                )
            })
        })
}

/// Has attention read each key head once, where the model repeats it for a group of queries.
pub(super) fn share_key_heads<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let (op @ Op::Attention(..), mut inputs) = (g.op(v).clone(), g.inputs(v).to_vec()) else {
        return None;
    };
    let once = |x: Id| {
        let repeated = g.operand(x, &Op::View(View::Reshape))?;
        let heads = g.operand(repeated, &Op::View(View::Expand))?;
        let (&[batch, count, 1, tokens, depth], &[_, _, group, ..]) =
            (g.shape(heads), g.shape(repeated))
        else {
            return None;
        };
        let fits = g.shape(x) == [batch, count * group, tokens, depth]
            && g.shape(repeated) == [batch, count, group, tokens, depth];
        fits.then_some((heads, [batch, count, tokens, depth]))
    };
    let (k, values) = (once(inputs[1])?, once(inputs[2])?);
    (k.1[1] == values.1[1]).then(|| {
        (inputs[1], inputs[2]) = (g.reshape(k.0, &k.1), g.reshape(values.0, &values.1));
        g.set(v, op, &inputs);
    })
}
