//! Each of our operations, made of a framework's own.

use quantlane::{Activation, CodeType, Overflow, QParams, ScatterMode};

use crate::framework::Binary::{Add, Div, Max, Min, Mul, Sub};
use crate::framework::{Binary, Tensor};
use crate::host::{DType, Host};
use crate::op::{Op, Params};

pub fn builtin<T: Tensor>(op: &Op, inputs: &[T]) -> T {
    let x = &inputs[0];
    match op {
        Op::Relu if x.dtype().is_float() => x.relu(),
        Op::Relu => x.scalar(Max, 0.0),
        Op::LeakyRelu(slope) => x.leaky_relu(*slope),
        Op::QuantizedRelu(params) => x.binary(Max, &spread(x, params).1.cast(x.dtype())),
        Op::WideningSub(overflow) => {
            let exact = x.cast(DType::I32).binary(Sub, &inputs[1].cast(DType::I32));
            match overflow {
                Overflow::Saturate => saturate(&exact, DType::I16),
                _ => exact.cast(DType::I16),
            }
        }
        Op::Quantize(params) => {
            let (scale, zero, dtype) = spread(x, params);
            saturate(
                &round_to_even(&x.binary(Div, &scale)).binary(Add, &zero),
                dtype,
            )
        }
        Op::Dequantize(params) => dequantize(x, params),
        Op::QuantizedAdd(params, activation) => quantized(Add, inputs, *params, *activation),
        Op::QuantizedSub(params, activation) => quantized(Sub, inputs, *params, *activation),
        Op::Scatter {
            dim, index, mode, ..
        } => scatter(x, *dim, index, &inputs[1], *mode),
        Op::Interleave => {
            let [batch, rows, columns] = x.shape();
            let groups = rows.div_ceil(4);
            let padding = Host::full(x.dtype(), [batch, 4 * groups - rows, columns], 0.0);
            let blocks = x
                .cat(&x.constant(&padding), 1)
                .reshape([batch * groups, 4, columns]);
            blocks.transpose(1, 2).reshape([batch, groups, 4 * columns])
        }
        Op::Deinterleave(rows) => {
            let [batch, groups, width] = x.shape();
            let blocks = x.reshape([batch * groups, width / 4, 4]).transpose(1, 2);
            blocks
                .reshape([batch, 4 * groups, width / 4])
                .narrow(1, 0, *rows)
        }
    }
}

/// The scales and zero points, in f32 and ready to broadcast, and the type of the codes.
fn spread<T: Tensor>(x: &T, params: &Params) -> (T, T, DType) {
    let (axis, slices) = match params {
        Params::Tensor(params) => (0, std::slice::from_ref(params)),
        Params::Axis(params) => (params.axis(), params.slices()),
    };
    let mut shape = [1; 3];
    shape[axis] = slices.len();
    let scale = Host::new(DType::F32, shape, slices.iter().map(|p| p.scale()));
    let zero = Host::new(DType::F32, shape, slices.iter().map(|p| p.zero_point()));
    let dtype = if slices[0].code_type() == CodeType::I8 {
        DType::I8
    } else {
        DType::U8
    };
    (x.constant(&scale), x.constant(&zero), dtype)
}

fn dequantize<T: Tensor>(x: &T, params: &Params) -> T {
    let (scale, zero, _) = spread(x, params);
    x.cast(DType::F32).binary(Sub, &zero).binary(Mul, &scale)
}

fn quantized<T: Tensor>(
    op: Binary,
    inputs: &[T],
    [a, b, out]: [QParams; 3],
    activation: Activation,
) -> T {
    let a = dequantize(&inputs[0], &Params::Tensor(a));
    let mut real = a.binary(op, &dequantize(&inputs[1], &Params::Tensor(b)));
    if activation == Activation::Relu {
        real = real.relu();
    }
    let codes = real
        .scalar(Div, out.scale().into())
        .scalar(Add, out.zero_point().into());
    saturate(&round_to_even(&codes), inputs[0].dtype())
}

/// candle's `round` sends ties away from zero, but every f32 addition rounds them to even.
fn round_to_even<T: Tensor>(x: &T) -> T {
    const NO_FRACTION: f64 = 1.5 * (1 << 23) as f64;
    x.scalar(Add, NO_FRACTION).scalar(Sub, NO_FRACTION)
}

fn saturate<T: Tensor>(x: &T, dtype: DType) -> T {
    let (low, high) = dtype.range();
    x.scalar(Max, low).scalar(Min, high).cast(dtype)
}

fn scatter<T: Tensor>(x: &T, dim: usize, index: &[i64], updates: &T, mode: ScatterMode) -> T {
    let len = x.shape()[dim] as i64;
    // Neither framework counts an index from the end.
    let index: Vec<_> = index.iter().map(|i| i.rem_euclid(len)).collect();
    let overwrite = |updates: &T| {
        let last_update = |slice| index.iter().rposition(|&i| i == slice);
        let sources = (0..len).map(|slice| last_update(slice).map_or(slice, |u| len + u as i64));
        x.cat(updates, dim)
            .select(dim, &sources.collect::<Vec<_>>())
    };
    let start = match mode {
        ScatterMode::Overwrite => return overwrite(updates),
        ScatterMode::Add => x.clone(),
        _ => overwrite(&x.constant(&Host::full(x.dtype(), updates.shape(), 0.0))),
    };
    if x.dtype().is_float() {
        return start.index_add(dim, &index, updates);
    }
    // A built-in sum that overflows panics in a debug build, whereas a narrowing cast wraps.
    start
        .cast(DType::I64)
        .index_add(dim, &index, &updates.cast(DType::I64))
        .cast(x.dtype())
}
