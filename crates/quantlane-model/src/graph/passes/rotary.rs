//! Rotary positions, as Burn and as transformers spell them.

use crate::graph::ir::{Graph, Id};
use crate::graph::op::{Arithmetic, Op, Reduction, View};
use crate::graph::runtime::Runtime;

pub(super) fn recognize<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let Some([x, cos, sin]) = rotated_half(g, v).or_else(|| two_halves(g, v)) else {
        return by_matrix(g, v);
    };
    (g.shape(x) == g.shape(v) && g.shape(cos) == g.shape(sin))
        .then(|| g.set(v, Op::Rope(false), &[x, cos, sin]))
}

/// What `v` is the first or the `second` half of, along the last axis.
fn whole<R: Runtime>(g: &Graph<R>, v: Id, second: bool) -> Option<Id> {
    let (Op::View(View::Narrow(starts)), &[x], (&len, outer)) =
        (g.op(v), g.inputs(v), g.shape(v).split_last()?)
    else {
        return None;
    };
    (g.shape(x).split_last() == Some((&(2 * len), outer))
        && starts.last() == Some(&(usize::from(second) * len)))
    .then_some(x)
}

/// The two parts that `v` joins along its last axis.
fn halves<R: Runtime>(g: &Graph<R>, v: Id) -> Option<[Id; 2]> {
    g.operands(v, &Op::Cat(g.shape(v).len().checked_sub(1)?))
}

/// The table that `v` multiplies `x` by.
fn table<R: Runtime>(g: &Graph<R>, v: Id, x: Id) -> Option<Id> {
    g.either(g.sole(v)?, Arithmetic::Mul, |own, table| {
        (own == x && g.shape(table).last() == g.shape(x).last()).then_some(table)
    })
}

/// `x * cos + cat(-second, first) * sin`.
fn rotated_half<R: Runtime>(g: &Graph<R>, v: Id) -> Option<[Id; 3]> {
    g.either(v, Arithmetic::Add, |straight, crossed| {
        g.either(g.sole(crossed)?, Arithmetic::Mul, |swapped, _| {
            let [negated, first] = halves(g, swapped)?;
            let (second, _) = g
                .number(negated, Arithmetic::Mul)
                .filter(|found| found.1 == -1.0)?;
            let x = whole(g, first, false).filter(|&x| whole(g, second, true) == Some(x))?;
            Some([x, table(g, straight, x)?, table(g, crossed, swapped)?])
        })
    })
}

/// `cat(first * cos - second * sin, second * cos + first * sin)`.
fn two_halves<R: Runtime>(g: &Graph<R>, v: Id) -> Option<[Id; 3]> {
    let [low, high] = halves(g, v)?;
    let [straight, crossed] = g.operands(g.sole(low)?, &Op::Binary(Arithmetic::Sub))?;
    let half = |product, second| {
        g.either(product, Arithmetic::Mul, |half, _| {
            Some((half, whole(g, half, second)?))
        })
    };
    let ((first, x), (second, same)) = (half(straight, false)?, half(crossed, true)?);
    let [cos, sin] = [table(g, straight, first)?, table(g, crossed, second)?];
    let mirrored = |a, b| {
        (table(g, a, second)? == cos && table(g, b, first)? == sin && x == same)
            .then_some([x, cos, sin])
    };
    g.either(g.sole(high)?, Arithmetic::Add, mirrored)
}

/// Each pair `(a, b)` times a matrix, for `(a, -b)` and `(b, a)`, and each of those dot `(cos, sin)`.
fn by_matrix<R: Runtime>(g: &mut Graph<R>, v: Id) -> Option<()> {
    let reshape = &Op::View(View::Reshape);
    let terms = g.sole(g.operand(v, &Op::Reduce(Reduction::Sum, 3))?)?;
    let (&[batch, tokens, depth, 2], [spread, turns]) = (
        g.shape(terms),
        g.operands(terms, &Op::Binary(Arithmetic::Mul))?,
    ) else {
        return None;
    };
    let [pairs, signs] = g.operands(g.sole(g.operand(g.sole(spread)?, reshape)?)?, &Op::MatMul)?;
    let &Op::Constant(constant) = g.op(signs) else {
        return None;
    };
    let fits = g.shape(pairs) == [batch, tokens, depth / 2, 2]
        && g.shape(turns) == [1, tokens, depth, 2]
        && g.shape(signs) == [1, 1, 2, 4];
    if !fits
        || g.size(spread) != g.size(terms)
        || R::values(&g.constants[constant]) != [1.0, 0.0, 0.0, 1.0, 0.0, -1.0, 1.0, 0.0]
    {
        return None;
    }
    // The heads may not be one axis with the batch, short of a copy.
    let heads = g
        .operand(pairs, reshape)
        .filter(|&x| g.shape(x).ends_with(&[tokens, depth]));
    let x = heads.unwrap_or_else(|| g.reshape(pairs, &[batch, tokens, depth]));
    let [cos, sin] = [0, 1].map(|column| {
        let table = g.narrow(turns, 3, column, 1);
        g.reshape(table, &[tokens, depth])
    });
    let shape = g.shape(x).to_vec();
    let y = g.add(Op::Rope(true), &[x, cos, sin], &shape);
    g.alias(v, y);
    Some(())
}
