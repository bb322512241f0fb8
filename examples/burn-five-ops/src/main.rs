//! Puts a photo through Quantlane's five operations in Burn, beside the built-in way to each.
//!
//! Every timed call takes clones of its inputs, so neither side can reuse an input's buffer.

use std::process::ExitCode;

use anyhow::Result;
use burn::tensor::{
    DType, Device, Element, FloatDType, IndexingUpdateOp, Int, IntDType, Tensor, TensorData,
    activation,
};
use quantlane_burn::{Activation, Overflow, Quantized, ScatterMode};
use quantlane_example_support::five_ops::{self, Inputs, Operation, Output, Report, SLOPE, Values};

fn main() -> ExitCode {
    five_ops::main(env!("CARGO_BIN_NAME"), |inputs, report| {
        let pixels = ints(&inputs.pixels, inputs.shape);
        let centred = floats(&inputs.centred, inputs.shape);
        relu(&centred, report)?;
        widening_sub(&pixels, inputs, report)?;
        quantized_add(&pixels, inputs, report)?;
        scatter(&centred, inputs, report)?;
        interleave(&pixels, report)
    })
}

fn relu(x: &Tensor<3>, report: &mut Report) -> Result<()> {
    let ours = || Ok(quantlane_burn::relu(x.clone())?);
    let builtin = || Ok(activation::relu(x.clone()));
    report.compare(Operation::Relu, export_floats, &ours, &[&builtin])?;

    let ours = || Ok(quantlane_burn::leaky_relu(x.clone(), SLOPE)?);
    let builtin = || Ok(activation::leaky_relu(x.clone(), SLOPE));
    report.compare(Operation::LeakyRelu, export_floats, &ours, &[&builtin])
}

fn widening_sub(a: &Tensor<3, Int>, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let b = ints(&inputs.background, inputs.shape);
    let ours = || {
        Ok(quantlane_burn::widening_sub(
            a.clone(),
            b.clone(),
            Overflow::Saturate,
        )?)
    };
    // The cast from f32 saturates.
    let in_f32 = || Ok((to_f32(a) - to_f32(&b)).cast(IntDType::I16));
    // A byte less an i16 can only overflow upwards.
    let in_i32 = || {
        let difference = a.clone().cast(IntDType::I32) - b.clone().cast(IntDType::I32);
        Ok(difference.clamp_max(i16::MAX).cast(IntDType::I16))
    };
    let in_i16 = || {
        let a = a.clone().cast(IntDType::I16);
        let floored = b.clone().max_pair(a.clone().sub_scalar(i16::MAX));
        Ok(a - floored)
    };
    report.compare(
        Operation::WideningSub,
        export_ints,
        &ours,
        &[&in_f32, &in_i32, &in_i16],
    )
}

fn quantized_add(pixels: &Tensor<3, Int>, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let blend = inputs.blend;
    let a = Quantized::new(pixels.clone(), blend.a);
    let b = Quantized::new(ints(&inputs.mirrored, inputs.shape), blend.b);
    let ours = || {
        let (a, b) = (a.clone(), b.clone());
        Ok(quantlane_burn::quantized_add(a, b, blend.output, Activation::None)?.into_codes())
    };
    let [ra, rb, t] = blend.coefficients();
    let builtin = || Ok((to_f32(a.codes()) * ra + to_f32(b.codes()) * rb + t).cast(IntDType::U8));
    report.compare(Operation::QuantizedAdd, export_ints, &ours, &[&builtin])
}

fn scatter(x: &Tensor<3>, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let rows = ints(&inputs.rows, [inputs.rows.len()]);
    let updates = floats(&inputs.updates, inputs.updates_shape);
    let ours = || {
        let (rows, updates) = (rows.clone(), updates.clone());
        Ok(quantlane_burn::scatter(
            x.clone(),
            1,
            rows,
            updates,
            ScatterMode::Add,
        )?)
    };
    let builtin = || {
        let (rows, updates) = (rows.clone(), updates.clone());
        Ok(x.clone()
            .select_assign(1, rows, updates, IndexingUpdateOp::Add))
    };
    report.compare(Operation::Scatter, export_floats, &ours, &[&builtin])
}

fn interleave(x: &Tensor<3, Int>, report: &mut Report) -> Result<()> {
    let ours = || Ok(quantlane_burn::interleave_4x4(x.clone())?);
    let [channels, height, width] = x.dims();
    let groups = height.div_ceil(4);
    let padding = (4 * groups > height).then(|| {
        Tensor::zeros(
            [channels, 4 * groups - height, width],
            (&x.device(), DType::U8),
        )
    });
    let builtin = || {
        let padded = match &padding {
            Some(padding) => Tensor::cat(vec![x.clone(), padding.clone()], 1),
            None => x.clone(),
        };
        let grouped = padded.reshape([channels, groups, 4, width]);
        Ok(grouped
            .swap_dims(2, 3)
            .reshape([channels, groups, 4 * width]))
    };
    report.compare(Operation::Interleave, export_ints, &ours, &[&builtin])
}

fn floats(values: &[f32], shape: [usize; 3]) -> Tensor<3> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), &Device::flex())
}

fn ints<E: Element, const D: usize>(values: &[E], shape: [usize; D]) -> Tensor<D, Int> {
    // Without the dtype, Burn would convert the values to i32.
    Tensor::from_data(
        TensorData::new(values.to_vec(), shape),
        (&Device::flex(), E::dtype()),
    )
}

fn to_f32(x: &Tensor<3, Int>) -> Tensor<3> {
    x.clone().cast(FloatDType::F32)
}

fn export_floats(tensor: Tensor<3>) -> Result<Output> {
    let shape = tensor.dims().to_vec();
    Ok(Output {
        shape,
        values: Values::F32(tensor.into_data().try_into_vec()?),
    })
}

fn export_ints(tensor: Tensor<3, Int>) -> Result<Output> {
    let (shape, data) = (tensor.dims().to_vec(), tensor.into_data());
    let values = match data.dtype() {
        DType::U8 => Values::U8(data.try_into_vec()?),
        _ => Values::I16(data.try_into_vec()?),
    };
    Ok(Output { shape, values })
}
