//! Takes a ResNet-18 that is written on candle-nn from its checkpoint to an int8 file, and runs that.
//!
//! `Cargo.toml` has `quantlane-candle-nn` take candle-nn's place. Only `main` knows of Quantlane.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::quantlane::Quantizer;
use candle_nn::{Conv2dConfig, Func, VarBuilder, batch_norm, conv2d_no_bias, linear};
use quantlane_example_pipelines::classify::{Classifier, tour};

fn main() -> std::process::ExitCode {
    tour(env!("CARGO_BIN_NAME"), |checkpoint, _, file| {
        let tensors = candle_core::safetensors::load(checkpoint, &Device::Cpu)?;
        let mut quantizer = Quantizer::new();
        let model = quantizer.build(
            VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu),
            resnet18,
        )?;
        quantizer.quantize()?;
        quantizer.save(file)?;

        let loaded = Quantizer::new().load(file, resnet18)?;
        Ok([model, loaded].map(classifier))
    })
}

fn classifier(model: Func<'static>) -> Classifier {
    Box::new(move |photo| {
        let x = Tensor::from_slice(&photo.values, &photo.shape, &Device::Cpu)?;
        Ok(model.forward(&x)?.flatten_all()?.to_vec1()?)
    })
}

fn resnet18(vb: VarBuilder) -> Result<Func<'static>> {
    let stem = unit([3, 64], 7, 2, ["conv1", "bn1"], &vb)?;
    let widths = [64, 64, 64, 128, 128, 256, 256, 512, 512];
    let blocks = (0..8).map(|i| {
        block(
            widths[i],
            widths[i + 1],
            &vb.pp(format!("layer{}.{}", 1 + i / 2, i % 2)),
        )
    });
    let (blocks, fc) = (
        blocks.collect::<Result<Vec<_>>>()?,
        linear(512, 1000, vb.pp("fc"))?,
    );
    Ok(Func::new(move |x| {
        let x = x
            .apply(&stem)?
            .relu()?
            .pad_with_zeros(2, 1, 1)?
            .pad_with_zeros(3, 1, 1)?
            .max_pool2d_with_stride(3, 2)?;
        blocks
            .iter()
            .try_fold(x, |x, block| x.apply(block))?
            .mean((2, 3))?
            .apply(&fc)
    }))
}

fn block(inputs: usize, outputs: usize, vb: &VarBuilder) -> Result<Func<'static>> {
    let first = unit([inputs, outputs], 3, outputs / inputs, ["conv1", "bn1"], vb)?;
    let second = unit([outputs; 2], 3, 1, ["conv2", "bn2"], vb)?;
    let downsample = (inputs != outputs)
        .then(|| unit([inputs, outputs], 1, 2, ["0", "1"], &vb.pp("downsample")))
        .transpose()?;
    Ok(Func::new(move |x| {
        (x.apply(&first)?.relu()?.apply(&second)? + x.apply(&downsample.as_ref())?)?.relu()
    }))
}

/// A convolution and its batch norm, with these `names`.
fn unit(
    [inputs, outputs]: [usize; 2],
    side: usize,
    stride: usize,
    names: [&str; 2],
    vb: &VarBuilder,
) -> Result<Func<'static>> {
    let config = Conv2dConfig {
        stride,
        padding: side / 2,
        ..Default::default()
    };
    let conv = conv2d_no_bias(inputs, outputs, side, config, vb.pp(names[0]))?;
    let norm = batch_norm(outputs, 1e-5, vb.pp(names[1]))?;
    Ok(Func::new(move |x| x.apply(&conv)?.apply_t(&norm, false)))
}
