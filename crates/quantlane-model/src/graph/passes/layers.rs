//! Products, convolutions and lookups whose weights are a parameter, with their biases and batch norms.

use std::collections::HashSet;

use quantlane::{Activation, QLinear};

use crate::graph::ir::{Graph, Id};
use crate::graph::key::{Folded, Form, Key, Part, Slice, Window};
use crate::graph::library::Library;
use crate::graph::op::{Arithmetic, Op};
use crate::graph::runtime::Runtime;
use crate::graph::strided::{Axes, Strided};

pub(super) fn recognize_all<R: Runtime>(g: &mut Graph<R>, library: &Library<R>) {
    let lens = Vec::from_iter(library.params.iter().map(|param| param.size()));
    let lookups = g.live().filter(|&v| *g.op(v) == Op::Gather);
    let tables = HashSet::from_iter(
        lookups.filter_map(|v| slice(g, g.inputs(v)[0], |layout| Some(layout.clone()))),
    );
    g.rewrite(|g, v| {
        let found = match g.op(v) {
            Op::MatMul if g.slice(g.inputs(v)[1]).is_none() => {
                return product_from_the_left(g, v, &lens);
            }
            Op::MatMul => product(g, v, &tables),
            Op::Gather => slice(g, g.inputs(v)[0], |layout| Some(layout.clone()))
                .map(|table| (key(Form::Table, table, None), g.inputs(v)[1])),
            &Op::Conv(window) => convolution(g, v, window),
            &Op::BatchNorm(epsilon, Activation::None) => normalized(g, v, epsilon),
            _ => biased(g, v, &lens),
        };
        let (key, x) = found.filter(|(key, _)| is_supported(key, &lens))?;
        g.set(v, Op::Layer(Box::new(key)), &[x]);
        Some(())
    });
}

/// A layer, and its input.
type Found = Option<(Key, Id)>;

fn key(form: Form, weight: Slice, bias: Option<Slice>) -> Key {
    Key::new(form, vec![Part { weight, bias }])
}

/// Whether a file could hold `key`, and a kernel run it. Weights that repeat, as broadcast ones do, are not.
fn is_supported(key: &Key, lens: &[usize]) -> bool {
    let repeats = |slice: &Slice| {
        slice
            .layout
            .shape
            .iter()
            .zip(&slice.layout.strides)
            .any(|(&len, &stride)| len > 1 && stride == 0)
    };
    key.is_valid(lens)
        && !key.held().any(repeats)
        && key.parts[0].shape()[1..].iter().product::<usize>() <= QLinear::MAX_INPUTS
}

/// What `arrange` makes of the parameter that `v` is a view of.
fn slice<R: Runtime>(
    g: &Graph<R>,
    v: Id,
    arrange: impl FnOnce(&Strided) -> Option<Strided>,
) -> Option<Slice> {
    let Slice { param, layout } = g.slice(v)?;
    Some(Slice {
        param,
        layout: arrange(&layout)?.canonical(),
    })
}

fn vector<R: Runtime>(g: &Graph<R>, v: Id) -> Option<Slice> {
    slice(g, v, |layout| layout.reshaped(&[layout.count()]))
}

/// The bias that is the operand `v`, if there is one. It is `None` if that is no parameter.
fn bias<R: Runtime>(g: &Graph<R>, v: Option<&Id>) -> Option<Option<Slice>> {
    v.map_or(Some(None), |&v| vector(g, v).map(Some))
}

/// The one matrix that `v` is for every entry of a batch, with its `axes` in this order.
fn matrix<R: Runtime>(g: &Graph<R>, v: Id, axes: [usize; 2]) -> Option<Slice> {
    slice(g, v, |layout| {
        let outer = layout.shape.len().checked_sub(2)?;
        (0..outer)
            .all(|axis| layout.shape[axis] == 1 || layout.strides[axis] == 0)
            .then(|| layout.permuted(&axes.map(|axis| outer + axis)))
    })
}

/// A product with a table that is also looked up is that table's, so that the two are held as one.
fn product<R: Runtime>(g: &Graph<R>, v: Id, tables: &HashSet<Slice>) -> Found {
    let inputs = g.inputs(v);
    let (weight, bias) = (matrix(g, inputs[1], [1, 0])?, bias(g, inputs.get(2))?);
    let is_rowwise =
        g.size(inputs[0]) / weight.layout.shape[1] * weight.layout.shape[0] == g.size(v);
    let form = if bias.is_none() && tables.contains(&weight) {
        Form::Table
    } else {
        Form::Linear
    };
    is_rowwise.then(|| (key(form, weight, bias), g.rows(inputs[0])))
}

/// `weight * x` is the transpose of a linear layer on the transpose of `x`.
fn product_from_the_left<R: Runtime>(g: &mut Graph<R>, v: Id, lens: &[usize]) -> Option<()> {
    let [weight, x] = g.operands(v, &Op::MatMul)?;
    let weight = matrix(g, weight, [0, 1]).filter(|weight| {
        g.size(x) / weight.layout.shape[1] * weight.layout.shape[0] == g.size(v)
    })?;
    let key = Some(key(Form::Linear, weight, None)).filter(|key| is_supported(key, lens))?;
    let (rows, mut shape) = (g.transpose(x), Axes::from(g.shape(v)));
    let rank = shape.len();
    shape.swap(rank - 2, rank - 1);
    let y = g.add(Op::Layer(Box::new(key)), &[rows], &shape);
    let y = g.transpose(y);
    g.alias(v, y);
    Some(())
}

/// It takes over any zeros that were put around its input.
fn convolution<R: Runtime>(g: &Graph<R>, v: Id, mut window: Window) -> Found {
    let (inputs, groups) = (g.inputs(v), window.groups);
    let weight = slice(g, inputs[1], |layout| {
        let (first, second, kernel) = match layout.shape[..] {
            [first, second, len] => (first, second, [1, len]),
            [first, second, height, width] => (first, second, [height, width]),
            _ => return None,
        };
        let grouped = layout.reshaped(&[
            groups,
            first
                .checked_div(groups)
                .filter(|each| each * groups == first)?,
            second,
            kernel[0],
            kernel[1],
        ])?;
        Some(if window.output_padding.is_some() {
            grouped.permuted(&[0, 2, 1, 3, 4])
        } else {
            grouped
        })
    })?;
    let mut x = inputs[0];
    if let (Op::Pad(zeros), None) = (g.op(x), window.output_padding)
        && let [(0, 0), (0, 0), ref rows @ .., (left, right)] = zeros[..]
    {
        let (top, bottom) = rows.first().copied().unwrap_or_default();
        window
            .padding
            .iter_mut()
            .zip([top, left, bottom, right])
            .for_each(|(padding, more)| *padding += more);
        x = g.inputs(x)[0];
    }
    Some((key(Form::Conv(window), weight, bias(g, inputs.get(2))?), x))
}

/// The layer that `y` is the result of, with the axis of `y` that has its outputs, unless it has a norm.
fn open<R: Runtime>(g: &Graph<R>, y: Id) -> Option<(Key, Id, usize)> {
    let (key, node) = g.layer(y).filter(|(key, _)| key.norm.is_none())?;
    let axis = match key.form {
        Form::Linear => g.shape(y).len() - 1,
        Form::Conv(_) => 1,
        _ => return None,
    };
    (g.shape(y)[axis] == key.outputs()).then(|| (key.clone(), g.inputs(node)[0], axis))
}

fn biased<R: Runtime>(g: &Graph<R>, v: Id, lens: &[usize]) -> Found {
    g.either(v, Arithmetic::Add, |y, bias| {
        let (mut key, x, _) = open(g, y)
            .filter(|(key, _, axis)| key.parts[0].bias.is_none() && g.lies_along(bias, y, *axis))?;
        let (bias, is_whole) = (vector(g, bias)?, |slice: &Slice| {
            slice.layout.fills(lens[slice.param])
        });
        // One row of a table of positions is no bias: it would make another layer of each position.
        (is_whole(&bias) || !is_whole(&key.parts[0].weight))
            .then(|| key.parts[0].bias = Some(bias))?;
        Some((key, x))
    })
}

fn normalized<R: Runtime>(g: &Graph<R>, v: Id, epsilon: f64) -> Found {
    let (mut key, x, _) = open(g, g.inputs(v)[0]).filter(|&(_, _, axis)| axis == 1)?;
    let [a, b, c, d] = [1, 2, 3, 4].map(|i| vector(g, g.inputs(v)[i]));
    key.norm = Some(Folded {
        tensors: [a?, b?, c?, d?],
        epsilon: (epsilon as f32).to_bits(),
    });
    Some((key, x))
}
