//! Each model through quantize, save and load.

use std::iter::zip;
use std::path::Path;

use anyhow::{Error, Result, ensure};
use burn::tensor::Device;
use candle_core::Tensor;
use onnx::{minilm, resnet18};
use quantlane_burn::{Compiled, Constructed, compile};
use quantlane_candle::Quantizer;
use quantlane_example_pipelines::classify::{Preprocess, default_calibration};
use quantlane_example_support::photo::SAMPLES;
use quantlane_integration::compare::{Answer, models, ways};

use crate::candle::{self, Build, Subject};
use crate::from_onnx::{self, values};

pub fn all(texts: &Path) -> Result<()> {
    compiled_minilm(&std::fs::read_to_string(texts)?)?;
    compiled_resnet()?;
    let (bert, t5) = (
        candle::bert(&models::minilm_by_hand(128)?.0)?,
        candle::t5()?,
    );
    for (name, subject) in [("BERT", &bert), ("T5", &t5)] {
        round_trip(name, subject, &subject.ours)?;
        round_trip(&format!("{name}, edited"), subject, &subject.edited)?;
    }
    for (name, subject) in [
        ("DINOv2", candle::dinov2()?),
        ("Llama", candle::llama(128)?),
        ("ResNet", candle::resnet()?),
    ] {
        round_trip(name, &subject, &subject.ours)?;
    }
    let tokenizer = candle::tokenizer(candle::WHISPER)?;
    let words = |logits: Tensor| {
        tokenizer
            .decode(&logits.argmax(1)?.to_vec1()?, true)
            .map_err(Error::from_boxed)
    };
    for (number, spoken) in include_str!("sentences.txt").lines().enumerate() {
        let subject = candle::whisper(number)?;
        for (name, build) in [
            ("Whisper", &subject.ours),
            ("Whisper, edited", &subject.edited),
        ] {
            let [float, int8] = round_trip(name, &subject, build)?.map(words);
            let (float, int8) = (float?, int8?);
            ensure!(
                float == int8,
                "{name} hears {int8:?} in int8, and {float:?} in f32"
            );
            let heard = spoken.split(' ').filter(|word| int8.contains(word)).count();
            ensure!(
                2 * heard > spoken.split(' ').count(),
                "{name} hears {int8:?} for {spoken:?}"
            );
            println!("    it hears what f32 hears:{int8}");
        }
    }
    Ok(())
}

/// It gives the answers of candle-nn and of int8.
fn round_trip(name: &str, subject: &Subject, build: &Build) -> Result<[Tensor; 2]> {
    let expected = (subject.theirs)(subject.weights.clone())?()?;
    let (quantizer, run, float) = subject.quantized(build)?;
    let (y, exact) = (run()?, (subject.answer)(expected.clone())?);
    let (float, int8) = ((subject.answer)(float)?, (subject.answer)(y.clone())?);
    // An edit may ask for attention in integers from the start.
    let limit = if std::ptr::eq(build, &subject.ours) {
        1e-4
    } else {
        0.08
    };
    ensure!(
        float.error(&exact) < limit,
        "{name} differs from candle-nn's in float"
    );
    let error = int8.error(&exact);
    ensure!(
        (1e-4..0.08).contains(&error),
        "{name}'s error in int8 is {error}"
    );

    let file = crate::generated("saved.safetensors");
    quantizer.save(&file)?;
    ensure!(
        (subject.answer)(Quantizer::new().load(&file, build)?()?)?.values == int8.values,
        "{name} differs once saved"
    );
    let (layers, megabytes) = (
        quantizer.names().count(),
        file.metadata()?.len() / 1_000_000,
    );
    println!(
        "ok: {name}: {layers} layers, {megabytes} MB, an error of {:.1}%, and the same bits once saved",
        error * 100.0
    );
    Ok([expected, y])
}

fn compiled_minilm(texts: &str) -> Result<()> {
    let mut tokenizer = candle::tokenizer("sentence-transformers/all-MiniLM-L6-v2")?;
    tokenizer.with_padding(None);
    let encode = |text| {
        tokenizer
            .encode(text, true)
            .map(|tokens| from_onnx::text(tokens.get_ids()))
    };
    let texts = texts
        .lines()
        .map(encode)
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::from_boxed)?;
    ensure!(!texts.is_empty(), "there are no texts");

    let float = from_onnx::minilm();
    let mut model = Compiled::new(
        from_onnx::constructed(float.clone()),
        from_onnx::embed,
        &texts[0],
    )?;
    model.quantize()?;
    let loaded = Compiled::load_file(
        model.to_file()?,
        from_onnx::constructed(minilm::Model::new(&Device::flex())),
        from_onnx::embed,
    )?;
    let steps = model.steps(&texts[0])?;
    for (step, count) in [
        ("attention", 6),
        ("linear+gelu", 6),
        ("linear+sum", 12),
        ("layer_norm", 13),
    ] {
        ensure!(
            steps.iter().filter(|own| *own == step).count() == count,
            "MiniLM's steps are {steps:?}"
        );
    }
    let mut total = 0.0;
    for text in &texts {
        let y = values(model.forward(text.clone())?)?;
        ensure!(
            y == values(loaded.forward(text.clone())?)?,
            "MiniLM differs once saved"
        );
        total += zip(y, values(from_onnx::embed(&float, text.clone()))?)
            .map(|(a, b)| f64::from(a * b))
            .sum::<f64>();
    }
    let cosine = total / texts.len() as f64;
    ensure!(cosine >= 0.9995, "MiniLM's mean cosine is {cosine}");
    println!(
        "ok: MiniLM from ONNX: {} steps, a mean cosine of {cosine:.5} on {} texts, and the same bits once saved",
        steps.len(),
        texts.len()
    );
    Ok(())
}

fn compiled_resnet() -> Result<()> {
    let (float, preprocess, forward) = (
        from_onnx::resnet(),
        Preprocess::default(),
        resnet18::Model::forward,
    );
    let samples =
        Vec::from_iter(default_calibration(&preprocess).map(|photo| burn_models::input(&photo)));
    let photo = burn_models::input(&preprocess.apply(&SAMPLES[0].decode()?));
    let expected: Answer = ways::from_burn(float.forward(photo.clone()))?;
    let model = compile(
        Constructed::new(float, resnet18::Model::new),
        forward,
        &samples,
    )?;
    let blank = Constructed::new(resnet18::Model::new(&Device::flex()), resnet18::Model::new);
    let (y, loaded) = (
        ways::from_burn(model.forward(photo.clone())?)?,
        Compiled::load_file(model.to_file()?, blank, forward)?,
    );
    ensure!(
        ways::from_burn(loaded.forward(photo.clone())?)?.values == y.values,
        "ResNet-18 differs once saved"
    );
    let (error, steps) = (y.error(&expected), model.steps(&photo)?);
    ensure!(
        (1e-4..0.03).contains(&error),
        "ResNet-18's error in int8 is {error}"
    );
    ensure!(
        steps
            .iter()
            .all(|step| step.starts_with(char::is_lowercase)),
        "ResNet-18's steps are {steps:?}"
    );
    println!(
        "ok: ResNet-18 from ONNX: {} steps, an error of {:.1}%, and the same bits once saved",
        steps.len(),
        error * 100.0
    );
    Ok(())
}
