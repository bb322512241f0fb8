//! The Burn adapter beside Burn's own operations.
//!
//! Every call gets clones of its operands, so neither side can reuse an operand's buffer.

use anyhow::Result;
use burn::tensor::IntDType::{I16, I32, U8};
use burn::tensor::kind::Basic;
use burn::tensor::{
    DType, Device, Element, FloatDType, IndexingUpdateOp, Int, Tensor, TensorData, activation,
};
use quantlane_burn::{Activation, Overflow, Quantized, ScatterMode};
use quantlane_example_support::five_ops::SLOPE;

use super::workload::{Op, Operand, Variant, Workload, blend};
use crate::compare::harness::{Contender, Field};
use crate::compare::ways::burn as way;

/// Our way and the built-in ones.
type Ways = Result<(Contender, Vec<Contender>)>;
type Pair<const D: usize> = (Tensor<D, Int>, Tensor<D, Int>);

pub fn beside_builtins(work: &Workload) -> Result<Field> {
    let float = match work.variant {
        Variant::F16 => DType::F16,
        Variant::Bf16 => DType::BF16,
        _ => DType::F32,
    };
    let floats = |operand: Operand<f32>| -> Tensor<2> { tensor(operand, float) };
    let (ours, theirs) = match (work.op, work.shape.len()) {
        (Op::Relu, _) => relu(&floats(work.first())),
        (Op::LeakyRelu, _) => leaky_relu(&floats(work.first())),
        (Op::SubU8, 2) => sub_u8::<2>(&bytes(work)),
        (Op::SubU8, _) => sub_u8::<3>(&bytes(work)),
        (Op::SubSaturate, _) => {
            sub_saturate(&(ints::<i16, 2>(work.first()), ints::<u8, 2>(work.second())))
        }
        (Op::QuantizedAdd, 2) => quantized_add::<2>(&bytes(work)),
        (Op::QuantizedAdd, _) => quantized_add::<3>(&bytes(work)),
        (Op::ScatterAdd, _) => {
            let index = ints(Operand {
                values: work.index(),
                shape: vec![work.shape[0]],
                transposed: false,
            });
            scatter_add(&(floats(work.first()), index, floats(work.second())))
        }
        (Op::InterleaveU8, _) => interleave(&ints::<u8, 2>(work.first())),
        (Op::InterleaveF32, _) => interleave(&floats(work.first())),
    }?;
    Ok(work.field(ours, theirs))
}

fn relu(x: &Tensor<2>) -> Ways {
    let ours = way("quantlane", x, |x| Ok(quantlane_burn::relu(x)?))?;
    Ok((ours, vec![way("relu", x, |x| Ok(activation::relu(x)))?]))
}

fn leaky_relu(x: &Tensor<2>) -> Ways {
    let ours = way("quantlane", x, |x| {
        Ok(quantlane_burn::leaky_relu(x, SLOPE)?)
    })?;
    let builtin = way("leaky_relu", x, |x| Ok(activation::leaky_relu(x, SLOPE)))?;
    Ok((ours, vec![builtin]))
}

fn sub_u8<const D: usize>(operands: &Pair<D>) -> Ways {
    let ours = way("quantlane", operands, |(a, b)| {
        Ok(quantlane_burn::widening_sub(a, b, Overflow::Wrap)?)
    })?;
    let in_i16 = way("in i16", operands, |(a, b)| Ok(a.cast(I16) - b.cast(I16)))?;
    Ok((ours, vec![in_i16]))
}

fn sub_saturate(operands: &Pair<2>) -> Ways {
    let ours = way("quantlane", operands, |(a, b)| {
        Ok(quantlane_burn::widening_sub(a, b, Overflow::Saturate)?)
    })?;
    let theirs = vec![
        // The cast from f32 saturates.
        way("in f32", operands, |(a, b)| {
            Ok((to_f32(a) - to_f32(b)).cast(I16))
        })?,
        // Taking away a byte can only overflow downwards.
        way("in i32", operands, |(a, b)| {
            Ok((a.cast(I32) - b.cast(I32)).clamp_min(i16::MIN).cast(I16))
        })?,
        way("in i16", operands, |(a, b)| {
            let b = b.cast(I16);
            Ok(a.max_pair(b.clone().add_scalar(i16::MIN)) - b)
        })?,
    ];
    Ok((ours, theirs))
}

fn quantized_add<const D: usize>(operands: &Pair<D>) -> Ways {
    let blend = blend()?;
    let ours = way("quantlane", operands, move |(a, b)| {
        let (a, b) = (Quantized::new(a, blend.a), Quantized::new(b, blend.b));
        Ok(quantlane_burn::quantized_add(a, b, blend.output, Activation::None)?.into_codes())
    })?;
    let [ra, rb, t] = blend.coefficients();
    let in_f32 = way("in f32", operands, move |(a, b)| {
        Ok((to_f32(a) * ra + (to_f32(b) * rb + t)).cast(U8))
    })?;
    Ok((ours, vec![in_f32]))
}

fn scatter_add(operands: &(Tensor<2>, Tensor<1, Int>, Tensor<2>)) -> Ways {
    let ours = way("quantlane", operands, |(x, index, updates)| {
        Ok(quantlane_burn::scatter(
            x,
            0,
            index,
            updates,
            ScatterMode::Add,
        )?)
    })?;
    let builtin = way("select_assign", operands, |(x, index, updates)| {
        Ok(x.select_assign(0, index, updates, IndexingUpdateOp::Add))
    })?;
    Ok((ours, vec![builtin]))
}

fn interleave<K: Basic + 'static>(x: &Tensor<2, K>) -> Ways {
    let ours = way("quantlane", x, |x| Ok(quantlane_burn::interleave_4x4(x)?))?;
    let [rows, columns] = x.dims();
    let (grouped, packed) = ([rows / 4, 4, columns], [rows / 4, 4 * columns]);
    let builtin = way("swap_dims", x, move |x| {
        Ok(x.reshape(grouped).swap_dims(1, 2).reshape(packed))
    })?;
    Ok((ours, vec![builtin]))
}

fn to_f32<const D: usize>(x: Tensor<D, Int>) -> Tensor<D> {
    x.cast(FloatDType::F32)
}

fn bytes<const D: usize>(work: &Workload) -> Pair<D> {
    (ints::<u8, D>(work.first()), ints::<u8, D>(work.second()))
}

fn ints<E: Element, const D: usize>(operand: Operand<E>) -> Tensor<D, Int> {
    tensor(operand, E::dtype())
}

fn tensor<E: Element, const D: usize, K: Basic>(operand: Operand<E>, dtype: DType) -> Tensor<D, K> {
    let data = TensorData::new(operand.values, operand.shape);
    let stored = Tensor::from_data(data, (&Device::flex(), dtype));
    if operand.transposed {
        stored.swap_dims(0, 1)
    } else {
        stored
    }
}
