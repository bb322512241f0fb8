//! The candle adapter beside candle's own operations.

use anyhow::Result;
use candle_core::DType::{self, F32, I16, U8};
use candle_core::{Device, Tensor, WithDType};
use quantlane_candle::{Activation, Overflow, Quantized, ScatterMode};
use quantlane_example_support::five_ops::SLOPE;

use super::workload::{Op, Operand, Variant, Workload, blend};
use crate::compare::harness::{Contender, Field};
use crate::compare::ways::candle as way;

/// Our way and the built-in ones.
type Ways = Result<(Contender, Vec<Contender>)>;

pub fn beside_builtins(work: &Workload) -> Result<Field> {
    let float = match work.variant {
        Variant::F16 => DType::F16,
        Variant::Bf16 => DType::BF16,
        _ => F32,
    };
    let floats = |operand| tensor::<f32>(operand, float);
    let bytes = |operand| tensor::<u8>(operand, U8);
    let (ours, theirs) = match work.op {
        Op::Relu => relu(&[floats(work.first())?]),
        Op::LeakyRelu => leaky_relu(&[floats(work.first())?]),
        Op::SubU8 => sub_u8(&[bytes(work.first())?, bytes(work.second())?]),
        Op::SubSaturate => {
            sub_saturate(&[tensor::<i16>(work.first(), I16)?, bytes(work.second())?])
        }
        Op::QuantizedAdd => quantized_add(&[bytes(work.first())?, bytes(work.second())?]),
        Op::ScatterAdd => {
            let index = Tensor::new(work.index(), &Device::Cpu)?;
            scatter_add(&[floats(work.first())?, index, floats(work.second())?])
        }
        Op::InterleaveU8 => interleave(&[bytes(work.first())?]),
        Op::InterleaveF32 => interleave(&[floats(work.first())?]),
    }?;
    Ok(work.field(ours, theirs))
}

fn relu(x: &[Tensor; 1]) -> Ways {
    let ours = way("quantlane", x, |[x]| Ok(quantlane_candle::relu(x)?))?;
    Ok((ours, vec![way("relu", x, |[x]| Ok(x.relu()?))?]))
}

fn leaky_relu(x: &[Tensor; 1]) -> Ways {
    let ours = way("quantlane", x, |[x]| {
        Ok(quantlane_candle::leaky_relu(x, SLOPE)?)
    })?;
    let theirs = vec![
        way("leaky_relu", x, |[x]| {
            Ok(candle_nn::ops::leaky_relu(x, SLOPE)?)
        })?,
        // Right for slopes from 0 to 1. It reads `x` twice, so a strided one is gathered first.
        way("maximum", x, |[x]| {
            let x = x.contiguous()?;
            Ok(x.maximum(&(&x * SLOPE)?)?)
        })?,
    ];
    Ok((ours, theirs))
}

fn sub_u8(operands: &[Tensor; 2]) -> Ways {
    let ours = way("quantlane", operands, |[a, b]| {
        Ok(quantlane_candle::widening_sub(a, b, Overflow::Wrap)?)
    })?;
    let in_i16 = way("in i16", operands, |[a, b]| {
        Ok(a.to_dtype(I16)?.broadcast_sub(&b.to_dtype(I16)?)?)
    })?;
    Ok((ours, vec![in_i16]))
}

fn sub_saturate(operands: &[Tensor; 2]) -> Ways {
    let ours = way("quantlane", operands, |[a, b]| {
        Ok(quantlane_candle::widening_sub(a, b, Overflow::Saturate)?)
    })?;
    let theirs = vec![
        // The cast from f32 saturates.
        way("in f32", operands, |[a, b]| {
            Ok((a.to_dtype(F32)? - b.to_dtype(F32)?)?.to_dtype(I16)?)
        })?,
        // Taking away a byte can only overflow downwards, so a floor under `a` prevents it.
        way("in i16", operands, |[a, b]| {
            let b = b.to_dtype(I16)?;
            Ok((a.maximum(&(&b + f64::from(i16::MIN))?)? - b)?)
        })?,
    ];
    Ok((ours, theirs))
}

fn quantized_add(operands: &[Tensor; 2]) -> Ways {
    let blend = blend()?;
    let a = Quantized::new(operands[0].clone(), blend.a);
    let b = Quantized::new(operands[1].clone(), blend.b);
    let ours = way("quantlane", &[], move |[]| {
        Ok(quantlane_candle::quantized_add(&a, &b, blend.output, Activation::None)?.into_codes())
    })?;
    let [ra, rb, t] = blend.coefficients();
    let in_f32 = way("in f32", operands, move |[a, b]| {
        let a = a.to_dtype(F32)?.affine(ra, 0.0)?;
        let b = b.to_dtype(F32)?.affine(rb, t)?;
        Ok(a.broadcast_add(&b)?.to_dtype(U8)?)
    })?;
    Ok((ours, vec![in_f32]))
}

fn scatter_add(operands: &[Tensor; 3]) -> Ways {
    let ours = way("quantlane", operands, |[x, index, updates]| {
        Ok(quantlane_candle::scatter(
            x,
            0,
            index,
            updates,
            ScatterMode::Add,
        )?)
    })?;
    let mut theirs = vec![way("index_add", operands, |[x, index, updates]| {
        Ok(x.index_add(index, &updates.contiguous()?, 0)?)
    })?];
    // An index for each element can pay when rows are short. Making it is not timed.
    let [x, index, updates] = operands.clone();
    let index = index.unsqueeze(1)?.broadcast_as(x.shape())?.contiguous()?;
    theirs.push(way(
        "scatter_add",
        &[x, index, updates],
        |[x, index, updates]| Ok(x.scatter_add(index, &updates.contiguous()?, 0)?),
    )?);
    Ok((ours, theirs))
}

fn interleave(x: &[Tensor; 1]) -> Ways {
    let ours = way("quantlane", x, |[x]| {
        Ok(quantlane_candle::interleave_4x4(x)?)
    })?;
    let (rows, columns) = x[0].dims2()?;
    let (grouped, packed) = ((rows / 4, 4, columns), (rows / 4, 4 * columns));
    let mut theirs = vec![
        way("transpose", x, move |[x]| {
            Ok(x.reshape(grouped)?.transpose(1, 2)?.reshape(packed)?)
        })?,
        // `cat` has a fast path for contiguous parts.
        way("stack", x, move |[x]| {
            let x = x.reshape(grouped)?;
            let row = |r| x.get_on_dim(1, r)?.contiguous();
            Ok(Tensor::stack(&[row(0)?, row(1)?, row(2)?, row(3)?], 2)?.reshape(packed)?)
        })?,
    ];
    if !x[0].is_contiguous() {
        // Splitting the rows as they are stored saves a copy.
        theirs.push(way("transpose back", x, move |[x]| {
            let stored = x.t()?.reshape((columns, rows / 4, 4))?;
            Ok(stored.transpose(0, 1)?.reshape(packed)?)
        })?);
    }
    Ok((ours, theirs))
}

fn tensor<T: WithDType>(operand: Operand<T>, dtype: DType) -> Result<Tensor> {
    let stored = Tensor::from_vec(operand.values, operand.shape, &Device::Cpu)?.to_dtype(dtype)?;
    Ok(if operand.transposed {
        stored.t()?
    } else {
        stored
    })
}
