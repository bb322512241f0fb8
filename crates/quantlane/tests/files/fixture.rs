//! A version-1 file, which every later release must read. It is never regenerated.

use quantlane::{
    Activation, Context, Conv2dOptions, LayerOptions, ModelFile, QConv2d, QLinear, QParams,
    QWeights, Result, View,
};

use crate::contexts;

pub const BYTES: &[u8] = include_bytes!("version1.safetensors");

/// The same entries as they are saved now, with a checksum.
pub const SAVED: &[u8] = include_bytes!("version1-checksum.safetensors");

const EMBEDDING: [f32; 6] = [0.0, 1.0, -2.5, 0.125, 1024.0, -7.0];

fn fc() -> Result<(QWeights, LayerOptions)> {
    let weights = QWeights::new(
        vec![-128, -1, 0, 127],
        &[2, 2],
        &[0.5, 0.25],
        Some(&[1.0, -2.0]),
    )?;
    let options = LayerOptions::new()
        .with_activation(Activation::LeakyRelu(0.125))
        .with_input(QParams::u8(0.5, 10)?)
        .with_output(QParams::u8(2.0, 200)?);
    Ok((weights, options))
}

fn conv() -> Result<(QWeights, LayerOptions, Conv2dOptions)> {
    let codes = vec![1, 2, 3, 4, -5, -6, -7, -8];
    let weights = QWeights::new(codes, &[2, 1, 2, 2], &[0.125, 2.0], Some(&[0.0, 3.0]))?;
    let window = Conv2dOptions::new()
        .with_stride([2, 1])
        .with_padding([0, 1, 2, 3])
        .with_dilation([1, 2])
        .with_groups(2);
    Ok((
        weights,
        LayerOptions::new().with_activation(Activation::Relu6),
        window,
    ))
}

#[test]
fn reads_as_written() -> Result<()> {
    let file = ModelFile::from_bytes(BYTES)?;
    assert!(
        file.names()
            .eq(["classes", "conv", "embedding", "fc", "sum"])
    );
    assert!(file.contains("fc") && !file.contains("fc.weight"));
    assert_eq!(file.text("classes")?, "cat\ncafé");
    assert_eq!(file.params("sum")?, QParams::i8(0.75, -3)?);
    assert_eq!(file.tensor("embedding")?.shape(), [2, 3]);
    assert_eq!(file.tensor("embedding")?.into_vec(), EMBEDDING);
    for cx in contexts() {
        let layer = file.conv2d(&cx, "conv")?;
        assert_eq!(
            (layer.to_weights(), layer.options(), layer.conv_options()),
            conv()?
        );
        let layer = file.linear(&cx, "fc")?;
        assert_eq!((layer.to_weights(), layer.options()), fc()?);
        // (-128 - 2) * 0.5 + 1 = -64, of which an eighth leaks, and 254 * 0.25 - 2.
        let y = layer.forward(&cx, &View::from(&[1.0f32, 2.0]))?;
        assert_eq!(y.into_vec(), [-8.0, 61.5]);
    }
    Ok(())
}

#[test]
fn i8_bytes_are_twos_complement() -> Result<()> {
    let stored = safetensors::SafeTensors::deserialize(BYTES).unwrap();
    assert_eq!(
        stored.tensor("fc.weight").unwrap().data(),
        [0x80, 0xFF, 0x00, 0x7F]
    );
    let layer = ModelFile::from_bytes(BYTES)?.linear(&Context::new()?, "fc")?;
    assert_eq!(layer.to_weights().codes(), [-128, -1, 0, 127]);
    Ok(())
}

#[test]
fn every_instruction_set_writes_the_same_bytes() -> Result<()> {
    for cx in contexts() {
        let mut file = ModelFile::new();
        let (weights, options) = fc()?;
        file.insert_linear("fc", &QLinear::new(&cx, &weights)?.with_options(options)?)?;
        let (weights, options, window) = conv()?;
        file.insert_conv2d(
            "conv",
            &QConv2d::new(&cx, &weights, window)?.with_options(options)?,
        )?;
        file.insert_params("sum", QParams::i8(0.75, -3)?)?;
        file.insert_tensor("embedding", &View::new(&EMBEDDING, &[2, 3])?)?;
        file.insert_text("classes", "cat\ncafé")?;
        assert_eq!(file.to_bytes()?, SAVED);
    }
    // Loading inserts the entries in another order.
    assert_eq!(ModelFile::from_bytes(BYTES)?.to_bytes()?, SAVED);
    Ok(())
}
