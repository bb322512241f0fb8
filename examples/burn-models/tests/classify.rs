//! Runs `burn-classify` on tiny seeded models.

#[path = "../../pipelines/tests/classify_suite/mod.rs"]
mod suite;

const PROGRAM: &str = env!("CARGO_BIN_EXE_burn-classify");

#[test]
fn candle_writes_the_same_file_and_gives_the_same_bits() -> anyhow::Result<()> {
    use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
    use suite::tiny::{Kind, Tiny};
    use {burn_models::resnet as in_burn, candle_models::resnet as in_candle};

    let tiny = Tiny::new(Kind::Bottleneck);
    let sandbox = suite::Sandbox::with(&tiny);
    sandbox.run("--model model --save saved").quiet();
    let saved = std::fs::read(sandbox.path("saved"))?;
    let file = quantlane_candle::ModelFile::from_bytes(&saved)?;

    let preprocess: Preprocess = serde_json::from_value(tiny.config["pretrained_cfg"].clone())?;
    let float = in_candle::ResNet::load(&sandbox.path("model/model.safetensors"))?;
    let model = in_candle::QResNet::quantize(&float, default_calibration(&preprocess))?;
    let mut from_candle = model.to_file()?;
    from_candle.insert_text("card", file.text("card")?)?;
    assert!(from_candle.to_bytes()? == saved);

    let pixels = preprocess.apply(&suite::photo(0));
    let logits = model.forward(&in_candle::input(pixels.clone())?)?;
    let model = in_burn::QResNet::from_file(&quantlane_burn::ModelFile::from_bytes(&saved)?)?;
    assert_eq!(
        in_burn::values(model.forward(in_burn::input(pixels))?),
        logits.flatten_all()?.to_vec1::<f32>()?
    );
    Ok(())
}
