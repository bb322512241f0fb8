//! Quantized layers in Burn's records.

use burn::module::Module;
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, Device, Tensor};
use burn_nn::LayerNormConfig;
use quantlane_burn::{
    Activation, Conv2dOptions, LayerNorm, LayerOptions, ModelFile, QConv2d, QLinear, QParams,
    QWeights, Result,
};

#[derive(Module, Debug)]
struct Model {
    conv: QConv2d,
    linear: Vec<QLinear>,
    norm: LayerNorm,
}

/// Every weight is `code`, and the options depend on it too.
fn model(code: i8, outputs: usize) -> Result<Model> {
    let weights =
        |shape: &[usize]| QWeights::new(vec![code; shape.iter().product()], shape, &[0.5], None);
    let (window, options) = match code {
        0 => Default::default(),
        _ => (
            Conv2dOptions::new().with_stride([2, 3]),
            LayerOptions::new()
                .with_activation(Activation::LeakyRelu(0.25))
                .with_input(QParams::u8(1.0, 3)?)
                .with_output(QParams::u8(2.0, 4)?),
        ),
    };
    let norm = LayerNormConfig::new(3).init(&Device::flex());
    Ok(Model {
        conv: QConv2d::from_weights(&weights(&[2, 3, 3, 3])?, window)?.with_options(options)?,
        linear: vec![QLinear::from_weights(&weights(&[outputs, 2])?)?.with_options(options)?],
        norm: LayerNorm::from_float(&norm, code.into())?,
    })
}

fn content(model: &Model) -> Result<Vec<u8>> {
    let mut file = ModelFile::new();
    file.insert_conv2d("conv", &model.conv)?;
    file.insert_linear("linear", &model.linear[0])?;
    file.insert_layer_norm("norm", &model.norm)?;
    file.to_bytes()
}

fn saved() -> Vec<u8> {
    let record = model(77, 32).unwrap().into_record();
    record.into_bytes().unwrap().to_vec()
}

fn record(bytes: Vec<u8>) -> ModuleRecord {
    ModuleRecord::from_bytes(Bytes::from_bytes_vec(bytes)).unwrap()
}

#[test]
fn a_fresh_model_gets_the_saved_weights_and_options() -> Result<()> {
    let loaded = model(0, 32)?.load_record(record(saved()));
    assert_eq!(content(&loaded)?, content(&model(77, 32)?)?);
    let y = loaded.linear[0].forward(Tensor::<1>::ones([2], &Device::flex()))?;
    assert_eq!(y.into_data(), [77f32; 32].into());
    Ok(())
}

#[test]
fn a_layer_of_another_size_is_an_error() -> Result<()> {
    let error = model(0, 33)?.try_load_record(record(saved())).unwrap_err();
    assert!(error.to_string().contains("linear.0.kernel"), "{error}");
    Ok(())
}

#[test]
fn a_damaged_layer_is_not_loaded() {
    let mut bytes = saved();
    let weights = bytes.windows(64).position(|run| run == [77; 64]).unwrap();
    bytes[weights] ^= 1;
    let error = model(0, 32)
        .unwrap()
        .try_load_record(record(bytes.clone()))
        .unwrap_err();
    assert!(error.to_string().contains("the file is damaged"), "{error}");
    let unloaded = model(0, 32)
        .unwrap()
        .load_record(record(bytes).allow_partial(true));
    assert!(content(&unloaded).is_err());
}

#[test]
fn a_record_of_release_6d1ddeb_opens_whole() -> Result<()> {
    let bytes = include_bytes!("../../released/6d1ddeb-layers.bpk");
    let loaded = model(0, 32)?.load_record(record(bytes.to_vec()));
    assert_eq!(content(&loaded)?, content(&model(77, 32)?)?);
    Ok(())
}
