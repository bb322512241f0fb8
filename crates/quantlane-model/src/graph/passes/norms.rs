//! Layer, RMS and group norms that are spelt in arithmetic, and the weights that follow a norm.

use quantlane::Activation;

use crate::graph::ir::{Graph, Id};
use crate::graph::op::{Arithmetic, Norm, Op, View};
use crate::graph::runtime::Runtime;

pub(super) fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let (op, inputs) = bare(g, v)
        .or_else(|| grouped(g, v))
        .or_else(|| affine(g, v))?;
    g.set(v, op, &inputs);
    Some(())
}

type Found = Option<(Op, Vec<Id>)>;

/// `x / sqrt(mean(x²) + epsilon)`, where `x` may be centred.
fn bare<R: Runtime>(g: &Graph<R>, v: Id) -> Found {
    let norm = |top: Id, mut spread: Id, mut power: f64| {
        while let Some((base, own)) = g.number(g.sole_uncast(spread)?, Arithmetic::Pow) {
            (spread, power) = (base, power * own);
        }
        let (variance, epsilon) = g.number(g.uncast(spread), Arithmetic::Add)?;
        let (squares, axis) = g
            .mean(variance)
            .filter(|_| power == -0.5 && (0.0..=1.0).contains(&epsilon))?;
        let pair = g
            .operands(squares, &Op::Binary(Arithmetic::Mul))
            .filter(|[a, b]| a == b)
            .map(|[x, _]| x);
        let squared = g.uncast(
            pair.or(g
                .number(squares, Arithmetic::Pow)
                .filter(|found| found.1 == 2.0)
                .map(|found| found.0))?,
        );
        let centred = |v: Id| {
            let [x, mean] = g.operands(v, &Op::Binary(Arithmetic::Sub))?;
            (g.mean(mean) == Some((x, axis))).then_some(x)
        };
        let (over, x) = match (centred(g.uncast(top)), centred(squared)) {
            (Some(x), Some(same)) if x == same => (Norm::Layer(axis), x),
            _ => (
                Norm::Rms(axis),
                Some(squared).filter(|&x| x == g.uncast(top))?,
            ),
        };
        Some((Op::Norm(over, epsilon, Activation::None), vec![x]))
    };
    match g.operands(v, &Op::Binary(Arithmetic::Div)) {
        Some([top, spread]) => norm(top, spread, -1.0),
        None => g.either(v, Arithmetic::Mul, |top, spread| norm(top, spread, 1.0)),
    }
}

/// A bare layer norm of `[n, groups, rest]`, between reshapes from and to `[n, c, ..]`.
fn grouped<R: Runtime>(g: &Graph<R>, v: Id) -> Found {
    let reshape = &Op::View(View::Reshape);
    let norm = g.sole_uncast(g.operand(v, reshape)?)?;
    let (&Op::Norm(Norm::Layer(2), epsilon, _), &[rows], &[batch, groups, _]) =
        (g.op(norm), g.inputs(norm), g.shape(norm))
    else {
        return None;
    };
    let x = g
        .operand(g.uncast(rows), reshape)
        .filter(|&x| g.shape(x) == g.shape(v))?;
    let fits =
        matches!(*g.shape(v), [n, channels, ..] if n == batch && channels.is_multiple_of(groups));
    fits.then(|| {
        (
            Op::Norm(Norm::Groups(groups), epsilon, Activation::None),
            vec![x],
        )
    })
}

/// A norm times its weight, and that plus its bias.
fn affine<R: Runtime>(g: &Graph<R>, v: Id) -> Found {
    let term = |arithmetic, held: usize| {
        g.either(v, arithmetic, |norm, term| {
            let norm = g.sole_uncast(norm)?;
            let &Op::Norm(over, _, Activation::None) = g.op(norm) else {
                return None;
            };
            let fits = g.inputs(norm).len() == held
                && g.lies_along(term, norm, over.axis())
                && (held == 1 || !matches!(over, Norm::Rms(_)));
            fits.then(|| (g.op(norm).clone(), [g.inputs(norm), &[term]].concat()))
        })
    };
    term(Arithmetic::Mul, 1).or_else(|| term(Arithmetic::Add, 2))
}
