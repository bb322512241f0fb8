//! The program of `scripts/check/outside-models`, which supplies the two modules.

#[allow(dead_code)]
mod theirs {
    pub mod bert;
    pub mod vit;
}

#[allow(dead_code)]
mod ours {
    pub mod bert;
    pub mod vit;
}

use anyhow::ensure;
use candle::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane_candle::Quantizer;
use quantlane_example_pipelines::classify::Preprocess;
use quantlane_example_pipelines::hub::Source;
use quantlane_example_support::photo::SAMPLES;

const CPU: &Device = &Device::Cpu;

fn main() -> anyhow::Result<()> {
    let (vb, config) = open("sentence-transformers/all-MiniLM-L6-v2")?;
    let ids = Tensor::new(&[[101u32, 1996, 4937, 3062, 6680, 2006, 1996, 4010, 3332, 102]], CPU)?;
    let types = ids.zeros_like()?;
    let expected = theirs::bert::BertModel::load(vb.clone(), &serde_json::from_str(&config)?)?;
    let config = serde_json::from_str(&config)?;
    check(
        vb,
        |vb| ours::bert::BertModel::load(vb, &config),
        |model| model.forward(&ids, &types, None),
        &expected.forward(&ids, &types, None)?,
    )?;

    let (vb, config) = open("google/vit-base-patch16-224")?;
    let pixels = Preprocess::default().apply(&SAMPLES[0].decode()?);
    let photo = Tensor::from_vec(pixels.values, &pixels.shape, CPU)?;
    let expected = theirs::vit::Model::new(&serde_json::from_str(&config)?, 1000, vb.clone())?;
    let config = serde_json::from_str(&config)?;
    check(vb, |vb| ours::vit::Model::new(&config, 1000, vb), |model| model.forward(&photo), &expected.forward(&photo)?)
}

fn open(name: &str) -> anyhow::Result<(VarBuilder<'static>, String)> {
    println!("== {name}");
    let source = Source::resolve(name)?;
    let tensors = candle::safetensors::load(source.file("model.safetensors")?, CPU)?;
    let config = std::fs::read_to_string(source.file("config.json")?)?;
    Ok((VarBuilder::from_tensors(tensors, DType::F32, CPU), config))
}

fn check<M>(
    vb: VarBuilder,
    construct: impl Fn(VarBuilder) -> Result<M>,
    run: impl Fn(&M) -> Result<Tensor>,
    expected: &Tensor,
) -> anyhow::Result<()> {
    let values = |y: &Tensor| y.flatten_all()?.to_vec1::<f32>();
    let mut quantizer = Quantizer::new();
    let model = quantizer.build(vb, &construct)?;
    ensure!(values(&run(&model)?)? == values(expected)?, "in float it differs from candle-nn");
    let float_bytes = quantizer.size_in_bytes();

    quantizer.quantize()?;
    let y = run(&model)?;
    let length = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let error = length(&(&y - expected)?)? / length(expected)?;
    ensure!((1e-4..0.05).contains(&error), "the error in int8 is {error}");

    quantizer.save("saved.safetensors")?;
    let loaded = Quantizer::new().load("saved.safetensors", &construct)?;
    ensure!(values(&run(&loaded)?)? == values(&y)?, "it differs once saved");
    println!(
        "ok: {} layers, {} MB to {} MB, an error of {:.1}%, and the same bits once saved",
        quantizer.names().count(),
        float_bytes / 1_000_000,
        quantizer.size_in_bytes() / 1_000_000,
        error * 100.0
    );
    Ok(())
}
