//! Activations and softmaxes that are spelt in arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use quantlane::Activation;

use super::matching::is_near;
use crate::graph::ir::{Graph, Id};
use crate::graph::op::{Arithmetic, Op, Reduction};
use crate::graph::runtime::Runtime;

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

const X: Cubic = [0.0, 1.0, 0.0, 0.0];
const SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Each is `x * (scale * function(cubic) + offset)`.
const GATED: [(Activation, Op, Cubic, [f64; 2]); 5] = [
    (
        Activation::Gelu,
        Op::Erf,
        [0.0, FRAC_1_SQRT_2, 0.0, 0.0],
        [0.5, 0.5],
    ),
    (
        Activation::GeluTanh,
        Op::Activate(Activation::Tanh),
        [0.0, SLOPE, 0.0, SLOPE * 0.044715],
        [0.5, 0.5],
    ),
    (
        Activation::Silu,
        Op::Activate(Activation::Sigmoid),
        X,
        [1.0, 0.0],
    ),
    (
        Activation::HardSwish,
        Op::Activate(Activation::HardSigmoid),
        X,
        [1.0, 0.0],
    ),
    (
        Activation::HardSwish,
        Op::Activate(Activation::Relu6),
        [3.0, 1.0, 0.0, 0.0],
        [1.0 / 6.0, 0.0],
    ),
];

pub(super) fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let (op, x) = gated(g, v)
        .or_else(|| hard_sigmoid(g, v))
        .or_else(|| softmax(g, v))?;
    (g.shape(x) == g.shape(v)).then(|| g.set(v, op, &[x]))
}

fn gated<R: Runtime>(g: &Graph<R>, v: Id) -> Option<(Op, Id)> {
    let (product, outer) = match g.number(v, Arithmetic::Mul) {
        Some((product, factor)) => (g.sole(product)?, factor),
        None => (v, 1.0),
    };
    g.either(product, Arithmetic::Mul, |x, gate| {
        let (function, scale, offset) = g.affine(g.sole(gate)?);
        let argument = *g.inputs(g.sole(function)?).first()?;
        let scaled = g
            .number(x, Arithmetic::Mul)
            .map(|(x, inner)| (x, inner * outer));
        [Some((x, outer)), scaled]
            .into_iter()
            .flatten()
            .find_map(|(x, factor)| {
                let mut known = GATED.into_iter().filter(|(_, op, _, wanted)| {
                    op == g.op(function) && all_near(&[scale * factor, offset * factor], wanted)
                });
                let (activation, ..) = known.find(|(_, _, wanted, _)| {
                    cubic(g, argument, x, 6).is_some_and(|found| all_near(&found, wanted))
                })?;
                Some((Op::Activate(activation), x))
            })
    })
}

fn all_near(values: &[f64], wanted: &[f64]) -> bool {
    values
        .iter()
        .zip(wanted)
        .all(|(&value, &wanted)| is_near(value, wanted))
}

/// `v` as a polynomial in `x`, of at most `depth` steps.
fn cubic<R: Runtime>(g: &Graph<R>, v: Id, x: Id, depth: usize) -> Option<Cubic> {
    if v == x {
        return Some(X);
    }
    let of = |v| cubic(g, v, x, depth.checked_sub(1)?);
    let times = |a: Cubic, b: Cubic| {
        let mut product = [0.0; 7];
        (0..16).for_each(|i| product[i / 4 + i % 4] += a[i / 4] * b[i % 4]);
        product
            .first_chunk()
            .copied()
            .filter(|_| product[4..] == [0.0; 3])
    };
    let (arithmetic, a, b) = match (g.with_number(v), g.op(v), g.inputs(v)) {
        (Some((Arithmetic::Pow, a, power @ (2.0 | 3.0))), ..) => {
            return (1..power as usize).try_fold(of(a)?, |all, _| times(all, of(a)?));
        }
        (Some((arithmetic, a, c)), ..) => (arithmetic, of(a)?, [c, 0.0, 0.0, 0.0]),
        (_, &Op::Binary(arithmetic), &[a, b]) => (arithmetic, of(a)?, of(b)?),
        _ => return None,
    };
    match arithmetic {
        Arithmetic::Add => Some(std::array::from_fn(|i| a[i] + b[i])),
        Arithmetic::Mul => times(a, b),
        _ => None,
    }
}

/// `relu6(x + 3) / 6`.
fn hard_sigmoid<R: Runtime>(g: &Graph<R>, v: Id) -> Option<(Op, Id)> {
    let (clamped, factor) = g.number(v, Arithmetic::Mul)?;
    let (x, offset) = g.number(
        g.operand(g.sole(clamped)?, &Op::Activate(Activation::Relu6))?,
        Arithmetic::Add,
    )?;
    (is_near(factor, 1.0 / 6.0) && offset == 3.0)
        .then_some((Op::Activate(Activation::HardSigmoid), x))
}

/// `exp(x - max(x)) / sum(exp(x - max(x)))`.
fn softmax<R: Runtime>(g: &Graph<R>, v: Id) -> Option<(Op, Id)> {
    let [terms, total] = g.operands(v, &Op::Binary(Arithmetic::Div))?;
    let &Op::Reduce(Reduction::Sum, axis) = g.op(g.sole(total)?) else {
        return None;
    };
    let [x, max] = g.operands(g.operand(terms, &Op::Exp)?, &Op::Binary(Arithmetic::Sub))?;
    let fits = g.inputs(total) == [terms]
        && g.readers(terms) == 2
        && g.operand(max, &Op::Reduce(Reduction::Max, axis)) == Some(x);
    fits.then_some((Op::Softmax(axis), x))
}
