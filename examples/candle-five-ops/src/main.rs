//! Puts a photo through Quantlane's five operations in candle, beside the built-in way to each.

use std::process::ExitCode;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use quantlane_candle::{Activation, Overflow, Quantized, ScatterMode};
use quantlane_example_support::five_ops::{self, Inputs, Operation, Output, Report, SLOPE, Values};

fn main() -> ExitCode {
    five_ops::main(env!("CARGO_BIN_NAME"), |inputs, report| {
        let pixels = Tensor::from_slice(&inputs.pixels, &inputs.shape, &Device::Cpu)?;
        let centred = Tensor::from_slice(&inputs.centred, &inputs.shape, &Device::Cpu)?;
        relu(&centred, report)?;
        widening_sub(&pixels, inputs, report)?;
        quantized_add(&pixels, inputs, report)?;
        scatter(&centred, inputs, report)?;
        interleave(&pixels, report)
    })
}

fn relu(x: &Tensor, report: &mut Report) -> Result<()> {
    let ours = || Ok(quantlane_candle::relu(x)?);
    report.compare(Operation::Relu, export, &ours, &[&|| Ok(x.relu()?)])?;

    let ours = || Ok(quantlane_candle::leaky_relu(x, SLOPE)?);
    // Right for slopes from 0 to 1, in fewer passes than `candle_nn::ops::leaky_relu`.
    let builtin = || Ok(x.maximum(&(x * SLOPE)?)?);
    report.compare(Operation::LeakyRelu, export, &ours, &[&builtin])
}

fn widening_sub(a: &Tensor, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let b = Tensor::from_slice(&inputs.background, &inputs.shape, &Device::Cpu)?;
    let ours = || Ok(quantlane_candle::widening_sub(a, &b, Overflow::Saturate)?);
    // The cast from f32 saturates.
    let in_f32 = || {
        let difference = (a.to_dtype(DType::F32)? - b.to_dtype(DType::F32)?)?;
        Ok(difference.to_dtype(DType::I16)?)
    };
    // A byte less an i16 can only overflow upwards, so a floor under `b` prevents it.
    let in_i16 = || {
        let a = a.to_dtype(DType::I16)?;
        Ok((&a - b.maximum(&(&a - f64::from(i16::MAX))?)?)?)
    };
    report.compare(Operation::WideningSub, export, &ours, &[&in_f32, &in_i16])
}

fn quantized_add(pixels: &Tensor, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let mirrored = Tensor::from_slice(&inputs.mirrored, &inputs.shape, &Device::Cpu)?;
    let blend = inputs.blend;
    let (a, b) = (
        Quantized::new(pixels.clone(), blend.a),
        Quantized::new(mirrored, blend.b),
    );
    let ours = || {
        let sum = quantlane_candle::quantized_add(&a, &b, blend.output, Activation::None)?;
        Ok(sum.into_codes())
    };
    let [ra, rb, t] = blend.coefficients();
    let builtin = || {
        let a = a.codes().to_dtype(DType::F32)?.affine(ra, t)?;
        let b = b.codes().to_dtype(DType::F32)?.affine(rb, 0.0)?;
        Ok((a + b)?.to_dtype(DType::U8)?)
    };
    report.compare(Operation::QuantizedAdd, export, &ours, &[&builtin])
}

fn scatter(x: &Tensor, inputs: &Inputs, report: &mut Report) -> Result<()> {
    let rows = Tensor::new(&inputs.rows[..], &Device::Cpu)?;
    let updates = Tensor::from_slice(&inputs.updates, &inputs.updates_shape, &Device::Cpu)?;
    let ours = || {
        Ok(quantlane_candle::scatter(
            x,
            1,
            &rows,
            &updates,
            ScatterMode::Add,
        )?)
    };
    let builtin = || Ok(x.index_add(&rows, &updates, 1)?);
    report.compare(Operation::Scatter, export, &ours, &[&builtin])
}

fn interleave(x: &Tensor, report: &mut Report) -> Result<()> {
    let ours = || Ok(quantlane_candle::interleave_4x4(x)?);
    let (channels, height, width) = x.dims3()?;
    let groups = height.div_ceil(4);
    let grouped = || {
        x.pad_with_zeros(1, 0, 4 * groups - height)?
            .reshape((channels, groups, 4, width))
    };
    let packed = (channels, groups, 4 * width);
    let by_transposing = || Ok(grouped()?.transpose(2, 3)?.reshape(packed)?);
    // `cat` has a fast path for contiguous parts.
    let by_stacking = || {
        let grouped = grouped()?;
        let row = |r| grouped.get_on_dim(2, r)?.contiguous();
        Ok(Tensor::stack(&[row(0)?, row(1)?, row(2)?, row(3)?], 3)?.reshape(packed)?)
    };
    report.compare(
        Operation::Interleave,
        export,
        &ours,
        &[&by_transposing, &by_stacking],
    )
}

fn export(tensor: Tensor) -> Result<Output> {
    let flat = tensor.flatten_all()?;
    let values = match flat.dtype() {
        DType::U8 => Values::U8(flat.to_vec1()?),
        DType::I16 => Values::I16(flat.to_vec1()?),
        _ => Values::F32(flat.to_vec1()?),
    };
    Ok(Output {
        shape: tensor.dims().to_vec(),
        values,
    })
}
