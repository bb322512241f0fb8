//! The operations that hold no weights, on tensors.

use quantlane::{
    Activation, AttentionMask, AttentionOptions, BatchNorm, Result, View, batch_norm,
    batched_attention, gated_product, group_norm, gru_cell, layer_norm, log_softmax, lstm_cell,
    rms_norm, rope_with_tables, softmax,
};

use super::ir::Node;
use super::op::{Arithmetic, Norm, Op};
use super::runtime::{Runtime, Type, reshape, restride};
use super::strided::{Axes, Strided};
use crate::backend::FloatType;
use crate::run::infer;

/// Whether a kernel of ours computes `op`.
pub(crate) fn has_kernel(op: &Op) -> bool {
    use Op::{
        Activate, Attention, BatchNorm, Gate, GruCell, LogSoftmax, LstmCell, Norm, Rope, Softmax,
    };
    matches!(
        op,
        Activate(_)
            | Softmax(_)
            | LogSoftmax(_)
            | Norm(..)
            | BatchNorm(..)
            | Attention(..)
            | Gate(_)
            | Rope(_)
            | LstmCell
            | GruCell
    )
}

/// The value of a `node` that is no layer, and has one result. Attention may be in `integer`s.
pub(crate) fn evaluate<R: Runtime>(
    node: &Node<R>,
    mut operands: impl Iterator<Item = R::Floats>,
    integer: bool,
) -> Result<R::Floats> {
    let shape = &node.shape[..];
    let mut next = || operands.next().expect("a node has its operands");
    let y = match node.op {
        Op::View(ref view) => {
            let x = next();
            return Ok(match view.of(&R::layout(&x), shape) {
                Some(layout) => R::with_layout(x, layout),
                None => reshape::<R>(x, shape),
            });
        }
        // Masks and biases meet in f32, whatever the model's type.
        Op::Binary(Arithmetic::Add) if node.native.is_none() && node.dtype == Type::F32 => R::add(
            R::cast(next(), FloatType::F32)?,
            R::cast(next(), FloatType::F32)?,
        )?,
        Op::Binary(Arithmetic::Add) => return R::add(next(), next()),
        Op::Binary(Arithmetic::Mul) => return R::multiply(next(), next()),
        Op::MaskBias(fill, when) => mask_bias::<R>(shape, (next(), when, fill), operands.next())?,
        Op::Activate(activation) => R::activate(next(), activation)?,
        Op::Softmax(axis) => {
            infer::<R, 1>("softmax", &["x"], [next()], |cx, [x]| softmax(cx, x, axis))?
        }
        Op::LogSoftmax(axis) => infer::<R, 1>("log_softmax", &["x"], [next()], |cx, [x]| {
            log_softmax(cx, x, axis)
        })?,
        Op::Norm(over, epsilon, activation) => normalize::<R>(
            (over, epsilon, activation),
            next(),
            [operands.next(), operands.next()],
        )?,
        Op::BatchNorm(epsilon, activation) => {
            normalize_batch::<R>(next(), &[(); 4].map(|()| next()), epsilon, activation)?
        }
        Op::Attention(scale, causal) => attend::<R>(
            [(); 3].map(|()| next()),
            operands.next(),
            scale,
            [causal, integer],
        )?,
        Op::Gate(activation) => infer::<R, 2>(
            "gated_product",
            &["a", "b"],
            [next(), next()],
            |cx, [a, b]| gated_product(cx, a, b, activation),
        )?,
        Op::Rope(interleaved) => infer::<R, 3>(
            "rope",
            &["x", "cos", "sin"],
            [next(), next(), next()],
            |cx, [x, cos, sin]| rope_with_tables(cx, x, cos, sin, interleaved),
        )?,
        Op::LstmCell => infer::<R, 2>(
            "lstm_cell",
            &["gates", "cell"],
            [next(), next()],
            |cx, [gates, cell]| lstm_cell(cx, gates, cell),
        )?,
        Op::GruCell => infer::<R, 3>(
            "gru_cell",
            &["input", "recurrent", "hidden"],
            [next(), next(), next()],
            |cx, [x, h, state]| gru_cell(cx, x, h, state),
        )?,
        _ => {
            return Ok(R::interpret(
                node.native.as_ref().expect("no pass makes such a node"),
                operands,
            )
            .remove(0));
        }
    };
    // A pattern may have had casts inside it.
    match node.dtype {
        Type::Float(dtype) => R::cast(reshape::<R>(y, shape), dtype),
        _ => unreachable!("kernels give floats"),
    }
}

fn filled<R: Runtime>(value: f32, shape: &[usize]) -> R::Floats {
    restride::<R>(R::from_values(vec![value], &[1], Type::F32), |one| {
        one.expanded(shape)
    })
}

fn mask_bias<R: Runtime>(
    shape: &[usize],
    (mask, when, fill): (R::Floats, bool, f32),
    covered: Option<R::Floats>,
) -> Result<R::Floats> {
    let expand = |x| restride::<R>(x, |layout| layout.expanded(shape));
    let covered = covered
        .map(|bias| R::cast(bias, FloatType::F32))
        .transpose()?;
    let (fill, rest) = (
        filled::<R>(fill, shape),
        covered.map_or_else(|| filled::<R>(0.0, shape), expand),
    );
    Ok(if when {
        R::choose(expand(mask), fill, rest)
    } else {
        R::choose(expand(mask), rest, fill)
    })
}

fn normalize<R: Runtime>(
    (over, epsilon, activation): (Norm, f64, Activation),
    x: R::Floats,
    [weight, bias]: [Option<R::Floats>; 2],
) -> Result<R::Floats> {
    let (shape, axis) = (R::layout(&x).shape, over.axis());
    let vector = |x: Option<_>, default| {
        x.map_or_else(
            || filled::<R>(default, &shape[axis..=axis]),
            |x| reshape::<R>(x, &shape[axis..=axis]),
        )
    };
    let (weight, names) = (vector(weight, 1.0), &["x", "weight", "bias"]);
    let last = |x| match axis + 1 == shape.len() {
        true => x,
        false => restride::<R>(x, |layout| {
            let mut axes = Axes::from_iter(0..shape.len());
            axes.swap(axis, shape.len() - 1);
            layout.permuted(&axes)
        }),
    };
    match over {
        Norm::Groups(groups) => infer::<R, 3>(
            "group_norm",
            names,
            [x, weight, vector(bias, 0.0)],
            |cx, [x, weight, bias]| group_norm(cx, x, groups, weight, bias, epsilon, activation),
        ),
        Norm::Layer(_) => infer::<R, 3>(
            "layer_norm",
            names,
            [last(x), weight, vector(bias, 0.0)],
            |cx, [x, weight, bias]| layer_norm(cx, x, weight, bias, epsilon),
        )
        .map(last),
        Norm::Rms(_) => infer::<R, 2>(
            "rms_norm",
            &["x", "weight"],
            [last(x), weight],
            |cx, [x, weight]| rms_norm(cx, x, weight, epsilon),
        )
        .map(last),
    }
}

/// The row-major values of the floats `x`.
pub(crate) fn floats<R: Runtime>(x: &R::Floats) -> Result<Vec<f32>> {
    R::read(x, |cx, x| x.to_vec(cx))
}

/// Lends `read` the batch norm that has this weight, bias, mean and variance.
pub(crate) fn with_batch_norm<R: Runtime, T>(
    tensors: &[R::Floats; 4],
    epsilon: f64,
    read: impl FnOnce(BatchNorm) -> Result<T>,
) -> Result<T> {
    let [weight, bias, mean, variance] = tensors.each_ref().map(floats::<R>);
    read(BatchNorm::new(&mean?, &variance?, epsilon).with_affine(&weight?, &bias?))
}

pub(crate) fn normalize_batch<R: Runtime>(
    x: R::Floats,
    tensors: &[R::Floats; 4],
    epsilon: f64,
    activation: Activation,
) -> Result<R::Floats> {
    with_batch_norm::<R, _>(tensors, epsilon, |norm| {
        infer::<R, 1>("batch_norm", &["x"], [x], |cx, [x]| {
            batch_norm(cx, x, norm, activation)
        })
    })
}

fn attend<R: Runtime>(
    operands: [R::Floats; 3],
    bias: Option<R::Floats>,
    scale: f32,
    [causal, integer]: [bool; 2],
) -> Result<R::Floats> {
    let [q, k, v] = operands.each_ref().map(|x| R::layout(x).shape);
    let options = AttentionOptions::new(q[1])
        .with_key_heads(k[1])
        .with_scale(scale)
        .with_causal(causal)
        .with_integer(integer);
    let run = |bias: Option<&View<f32>>| {
        let mask = bias.cloned().map(AttentionMask::Bias);
        infer::<R, 3>(
            "attention",
            &["q", "k", "v"],
            operands.clone(),
            |cx, [q, k, v]| batched_attention(cx, q, k, v, mask.as_ref(), options),
        )
    };
    let y = match bias {
        None => run(None)?,
        Some(bias) => R::read(&bias, |_, bias| run(Some(bias)))?,
    };
    Ok(R::with_layout(
        y,
        Strided::row_major(&[q[0], q[2], q[1], v[3]]).permuted(&[0, 2, 1, 3]),
    ))
}
