//! Burn's recorded operations, as the nodes of a graph.

use std::collections::HashMap;

use burn::backend::flex::FlexTensor;
use burn_ir::{
    ActivationOperationIr as Act, AttentionOpIr, BaseOperationIr as Base,
    FloatOperationIr as Float, InterpolateModeIr, IrVisitorMut, ModuleOperationIr as Nn,
    NumericOperationIr as Num, OperationIr, PadModeIr, ScalarIr, TensorId, TensorIr, TensorStatus,
};
use quantlane::{Activation, Error, ErrorKind, Pool2dOptions, Result};
use quantlane_model::FloatType;
use quantlane_model::graph::{
    Arithmetic, Graph, Id, Norm, Op, Param, Pool, Reduction, Runtime, Type, View, Window,
};

use super::capture::Recording;
use super::kinds::type_of;
use super::panics::{OP, STATE};
use super::runtime::Dynamic;

/// The graph of a `recording` of a model that has these `params`, on these `inputs`.
pub(super) fn lower(
    recording: Recording,
    params: &[Param<Dynamic>],
    inputs: &[FlexTensor],
) -> Result<Graph<Dynamic>> {
    let (mut g, mut nodes) = (Graph::<Dynamic>::default(), HashMap::new());
    for (i, (&id, param)) in recording.params.iter().zip(params).enumerate() {
        let v = *nodes.entry(id).or_insert(g.push(
            Op::Param(i),
            &[],
            (&param.shape, param.dtype),
            None,
        ));
        if let Some(x) = param
            .tensor
            .as_ref()
            .filter(|x| x.layout().num_elements() == 1)
        {
            g.set_scalar(v, Dynamic::values(x)[0]);
        }
    }
    for (i, (&id, x)) in recording.inputs.iter().zip(inputs).enumerate() {
        nodes.insert(
            id,
            g.push(
                Op::Input(i),
                &[],
                (x.layout().shape(), type_of(x.dtype())),
                None,
            ),
        );
    }
    for (id, data) in recording.constants {
        let dtype = type_of(data.dtype());
        nodes
            .entry(id)
            .or_insert_with(|| g.constant(FlexTensor::from_data(data), dtype));
    }
    let node = |nodes: &HashMap<_, Id>, id: TensorId| {
        nodes
            .get(&id)
            .copied()
            .ok_or_else(|| Error::new(ErrorKind::Argument, OP, STATE))
    };
    for operation in recording.operations {
        let results = Vec::from_iter(operation.outputs().cloned());
        if results.iter().all(|result| nodes.contains_key(&result.id)) {
            continue;
        }
        let operands = operation
            .inputs()
            .map(|x| node(&nodes, x.id))
            .collect::<Result<Vec<_>>>()?;
        let first = &results[0];
        let kind = (&first.shape[..], type_of(first.dtype));
        if results.len() > 1 {
            let tuple = g.push(Op::Tuple, &operands, kind, Some(native(operation)));
            for (i, result) in results.iter().enumerate() {
                nodes.insert(
                    result.id,
                    g.push(
                        Op::Part(i),
                        &[tuple],
                        (&result.shape, type_of(result.dtype)),
                        None,
                    ),
                );
            }
            continue;
        }
        let is_empty = operation.nodes().iter().any(|x| x.shape.contains(&0));
        let v = match (&operation, is_empty) {
            (OperationIr::Module(Nn::Attention(o)), false) if is_plain(o) => {
                attention(&mut g, o, &operands)
            }
            _ => {
                let (op, scalar) = (
                    known(&operation, first).filter(|op| !is_empty || *op == Op::Random),
                    fill(&operation),
                );
                let v = g.push(
                    op.unwrap_or(Op::Opaque),
                    &operands,
                    kind,
                    Some(native(operation)),
                );
                scalar.into_iter().for_each(|value| g.set_scalar(v, value));
                v
            }
        };
        nodes.insert(first.id, v);
    }
    for id in recording.outputs {
        g.output(node(&nodes, id)?);
    }
    Ok(g)
}

/// `operation` for an interpreter of its own, which may write over each operand that it reads once.
fn native(mut operation: OperationIr) -> OperationIr {
    struct Statuses(Vec<TensorId>);

    impl IrVisitorMut for Statuses {
        fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
            tensor.status = match self.0.iter().filter(|&&id| id == tensor.id).count() {
                0 => TensorStatus::NotInit,
                1 => TensorStatus::ReadWrite,
                _ => TensorStatus::ReadOnly,
            };
        }
    }

    let mut statuses = Statuses(operation.inputs().map(|x| x.id).collect());
    operation.visit_mut(&mut statuses);
    operation
}

/// The one value that `operation` fills its result with.
fn fill(operation: &OperationIr) -> Option<f64> {
    match operation {
        OperationIr::BaseFloat(Base::Zeros(_)) => Some(0.0),
        OperationIr::BaseFloat(Base::Ones(_)) => Some(1.0),
        OperationIr::NumericFloat(_, Num::Full(o)) => Some(o.value.elem()),
        _ => None,
    }
}

/// What `operation` is, if a pass has a use for that. Its operands stay in Burn's order.
fn known(operation: &OperationIr, result: &TensorIr) -> Option<Op> {
    match operation {
        OperationIr::BaseFloat(o) => view(o, result).map(Op::View).or_else(|| base(o)),
        OperationIr::BaseInt(o) | OperationIr::BaseBool(o) => view(o, result).map(Op::View),
        OperationIr::NumericFloat(_, o) => numeric(o),
        OperationIr::NumericInt(_, Num::IntRandom(_)) => Some(Op::Random),
        OperationIr::Float(_, o) => float(o),
        OperationIr::Activation(o) => activation(o),
        OperationIr::Module(o) => module(o),
        _ => None,
    }
}

fn view(operation: &Base, result: &TensorIr) -> Option<View> {
    let axes = 0..result.shape.num_dims();
    Some(match operation {
        Base::Reshape(_) => View::Reshape,
        Base::Permute(o) => View::Permute(o.axes[..].into()),
        Base::SwapDims(o) => View::Permute(
            axes.map(|axis| {
                if axis == o.dim1 {
                    o.dim2
                } else if axis == o.dim2 {
                    o.dim1
                } else {
                    axis
                }
            })
            .collect(),
        ),
        Base::Expand(_) => View::Expand,
        Base::RepeatDim(o) if o.tensor.shape[o.dim] == 1 => View::Expand,
        Base::Slice(o) if o.ranges.iter().all(|range| range.step == 1) => {
            let start = |axis: usize| {
                let len = o.tensor.shape[axis];
                let range = o
                    .ranges
                    .get(axis)
                    .map_or(0..len, |range| range.to_range(len));
                (range.len() == result.shape[axis] && range.end <= len).then_some(range.start)
            };
            View::Narrow(axes.map(start).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn base(operation: &Base) -> Option<Op> {
    Some(match operation {
        Base::Cast(_) => Op::Cast,
        Base::Cat(o) => Op::Cat(o.dim),
        Base::MaskFill(o) => Op::MaskFill(o.value.elem()),
        Base::MaskWhere(_) => Op::MaskWhere,
        Base::Select(o) if o.dim == 0 && o.tensor.shape.num_dims() == 2 => Op::Gather,
        _ => return None,
    })
}

fn numeric(operation: &Num) -> Option<Op> {
    use Arithmetic::{Add, Div, Mul, Pow, Sub};
    let is = |scalar: ScalarIr, value: f64| scalar.elem::<f64>() == value;
    Some(match operation {
        Num::Add(_) => Op::Binary(Add),
        Num::Sub(_) => Op::Binary(Sub),
        Num::Mul(_) => Op::Binary(Mul),
        Num::Div(_) => Op::Binary(Div),
        Num::Powi(_) => Op::Binary(Pow),
        Num::AddScalar(o) => Op::Scalar(Add, o.rhs.elem()),
        Num::SubScalar(o) => Op::Scalar(Sub, o.rhs.elem()),
        Num::MulScalar(o) => Op::Scalar(Mul, o.rhs.elem()),
        Num::DivScalar(o) => Op::Scalar(Div, o.rhs.elem()),
        Num::PowiScalar(o) => Op::Scalar(Pow, o.rhs.elem()),
        Num::Neg(_) => Op::Scalar(Mul, -1.0),
        Num::SumDim(o) => Op::Reduce(Reduction::Sum, o.axis),
        Num::SumDims(o) if o.axes.len() == 1 => Op::Reduce(Reduction::Sum, o.axes[0]),
        Num::MeanDim(o) => Op::Reduce(Reduction::Mean, o.axis),
        Num::MaxDim(o) => Op::Reduce(Reduction::Max, o.axis),
        Num::ClampMin(o) if is(o.rhs, 0.0) => Op::Activate(Activation::Relu),
        Num::Clamp(o) if is(o.min, 0.0) && is(o.max, 6.0) => Op::Activate(Activation::Relu6),
        Num::Pad(o) if matches!(o.mode, PadModeIr::Constant(value) if is(value, 0.0)) => {
            Op::Pad(o.padding.clone())
        }
        _ => return None,
    })
}

fn float(operation: &Float) -> Option<Op> {
    Some(match operation {
        Float::Matmul(_) => Op::MatMul,
        Float::Exp(_) => Op::Exp,
        Float::Erf(_) => Op::Erf,
        Float::Tanh(_) => Op::Activate(Activation::Tanh),
        Float::Sqrt(_) => Op::Scalar(Arithmetic::Pow, 0.5),
        Float::Recip(_) => Op::Scalar(Arithmetic::Pow, -1.0),
        Float::PowfScalar(o) => Op::Scalar(Arithmetic::Pow, o.rhs.elem()),
        Float::Powf(_) => Op::Binary(Arithmetic::Pow),
        Float::Random(_) => Op::Random,
        _ => return None,
    })
}

fn activation(operation: &Act) -> Option<Op> {
    Some(Op::Activate(match operation {
        Act::Relu(_) => Activation::Relu,
        Act::LeakyRelu(o) if o.rhs.elem::<f32>().is_finite() => Activation::LeakyRelu(o.rhs.elem()),
        Act::Gelu(_) => Activation::Gelu,
        Act::Sigmoid(_) => Activation::Sigmoid,
        Act::HardSigmoid(o)
            if (o.alpha.elem::<f32>() * 6.0 - 1.0).abs() < 1e-5 && o.beta.elem::<f32>() == 0.5 =>
        {
            Activation::HardSigmoid
        }
        Act::Softmax(o) => return Some(Op::Softmax(o.axis)),
        Act::LogSoftmax(o) => return Some(Op::LogSoftmax(o.axis)),
        _ => return None,
    }))
}

fn module(operation: &Nn) -> Option<Op> {
    let conv = |stride,
                [(top, bottom), (left, right)]: [(usize, usize); 2],
                dilation,
                groups,
                output_padding| {
        Op::Conv(Window {
            stride,
            padding: [top, left, bottom, right],
            dilation,
            groups,
            output_padding,
        })
    };
    let pool = |kernel, stride, [rows, columns]: [usize; 2], ceil_mode| {
        Pool2dOptions::new(kernel)
            .with_stride(stride)
            .with_padding([rows, columns, rows, columns])
            .with_ceil_mode(ceil_mode)
    };
    let epsilon =
        |epsilon: ScalarIr| Some(epsilon.elem()).filter(|epsilon| (0.0..=1.0).contains(epsilon));
    Some(match operation {
        Nn::Linear(_) => Op::MatMul,
        Nn::Embedding(_) => Op::Gather,
        Nn::Conv1d(burn_ir::Conv1dOpIr { options: o, .. }) => conv(
            [1, o.stride[0]],
            [(0, 0), o.padding[0]],
            [1, o.dilation[0]],
            o.groups,
            None,
        ),
        Nn::Conv2d(burn_ir::Conv2dOpIr { options: o, .. }) => {
            conv(o.stride, o.padding, o.dilation, o.groups, None)
        }
        Nn::ConvTranspose1d(burn_ir::ConvTranspose1dOpIr { options: o, .. }) => conv(
            [1, o.stride[0]],
            [0, o.padding[0]].map(|len| (len, len)),
            [1, o.dilation[0]],
            o.groups,
            Some([0, o.padding_out[0]]),
        ),
        Nn::ConvTranspose2d(burn_ir::ConvTranspose2dOpIr { options: o, .. }) => conv(
            o.stride,
            o.padding.map(|len| (len, len)),
            o.dilation,
            o.groups,
            Some(o.padding_out),
        ),
        Nn::BatchNorm(o) => Op::BatchNorm(epsilon(o.epsilon)?, Activation::None),
        Nn::LayerNorm(o) => Op::Norm(
            Norm::Layer(o.input.shape.num_dims() - 1),
            epsilon(o.epsilon)?,
            Activation::None,
        ),
        Nn::MaxPool2d(o) if o.dilation == [1, 1] => Op::Pool(Pool::Max(pool(
            o.kernel_size,
            o.stride,
            o.padding,
            o.ceil_mode,
        ))),
        Nn::AvgPool2d(o) => Op::Pool(Pool::Average(
            pool(o.kernel_size, o.stride, o.padding, o.ceil_mode)
                .with_count_padding(o.count_include_pad),
        )),
        Nn::AdaptiveAvgPool2d(o) if o.output_size == [1, 1] => Op::Pool(Pool::Global),
        Nn::Interpolate(o)
            if o.options.mode == InterpolateModeIr::Nearest
                && (2..4).all(|axis| is_exact(o.x.shape[axis], o.out.shape[axis])) =>
        {
            Op::Pool(Pool::Nearest)
        }
        _ => return None,
    })
}

/// Whether Flex, which multiplies by a rounded ratio, takes each of `new` pixels from the right one of `old`.
fn is_exact(old: usize, new: usize) -> bool {
    (0..new).all(|i| (i as f64 * (old as f64 / new as f64)) as usize == i * old / new)
}

fn scale(o: &AttentionOpIr) -> f32 {
    o.options
        .scale
        .map_or(1.0 / (o.query.shape[3] as f32).sqrt(), ScalarIr::elem)
}

fn is_plain(o: &AttentionOpIr) -> bool {
    let [q, k, v] = [&o.query, &o.key, &o.value].map(|x| &x.shape);
    o.options.softcap.is_none()
        && scale(o).is_normal()
        && scale(o) > 0.0
        && k[..3] == v[..3]
        && q[0] == k[0]
        && q[1].is_multiple_of(k[1])
}

/// The `operands` are the three, then any mask, then any bias.
fn attention(g: &mut Graph<Dynamic>, o: &AttentionOpIr, operands: &[Id]) -> Id {
    let mut inputs = operands.to_vec();
    if let Some(mask) = &o.mask {
        let shape = Vec::from_iter((0..4).map(|axis| {
            mask.shape[axis].max(o.attn_bias.as_ref().map_or(1, |bias| bias.shape[axis]))
        }));
        let bias = g.push(
            Op::MaskBias(f32::NEG_INFINITY, true),
            &operands[3..],
            (&shape, Type::Float(FloatType::F32)),
            None,
        );
        inputs.splice(3.., [bias]);
    }
    g.push(
        Op::Attention(scale(o), o.options.is_causal),
        &inputs,
        (&o.out.shape, type_of(o.out.dtype)),
        None,
    )
}
