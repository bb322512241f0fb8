//! The models of candle-transformers, each with its published weights and an input.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Error, Result};
use candle_core::{D, DType, Device, IndexOp, Module, Tensor};
use candle_nn::VarBuilder;
use quantlane_candle::Quantizer;
use quantlane_example_pipelines::classify::Preprocess;
use quantlane_example_pipelines::hub::Source;
use quantlane_example_support::photo::SAMPLES;
use quantlane_integration::compare::models::TEXT;
use quantlane_integration::compare::{Answer, ways};
use serde::de::DeserializeOwned;
use theirs::models::whisper;
use tokenizers::Tokenizer;

const CPU: &Device = &Device::Cpu;

/// A model that holds its input.
pub type Run = Box<dyn Fn() -> candle_core::Result<Tensor>>;
pub type Build = Box<dyn Fn(VarBuilder<'static>) -> candle_core::Result<Run>>;

/// One model, from each of the three copies of its source.
pub struct Subject {
    pub weights: VarBuilder<'static>,
    pub theirs: Build,
    pub ours: Build,
    pub edited: Build,
    /// What of an output counts.
    pub answer: fn(Tensor) -> Result<Answer>,
}

impl Subject {
    fn giving_logits(self) -> Self {
        Self {
            answer: centred,
            ..self
        }
    }

    /// The model that `build` makes, in int8, with its answer from before that.
    pub fn quantized(&self, build: &Build) -> Result<(Quantizer, Run, Tensor)> {
        let mut quantizer = Quantizer::new();
        let run = quantizer.build(self.weights.clone(), build)?;
        let float = run()?;
        quantizer.calibrate([()], |()| run())?;
        quantizer.quantize()?;
        Ok((quantizer, run, float))
    }
}

/// Softmax ignores what a row of logits has in common, which in a language model may dwarf the rest.
pub fn centred(logits: Tensor) -> Result<Answer> {
    ways::from_candle(logits.broadcast_sub(&logits.mean_keepdim(1)?)?)
}

/// A [`Subject`]. The block sees one copy as `models`, and clones of the `$held` values. It gives the closure that runs.
macro_rules! subject {
    ($weights:expr, [$($held:ident),*], |$models:ident, $vb:ident| $build:block) => {{
        let [theirs, ours, edited] = subject!(@ [theirs ours edited] { $(let $held = $held.clone();)* } $models $vb $build);
        Ok(Subject { weights: VarBuilder::from_tensors($weights, DType::F32, CPU), theirs, ours, edited, answer: ways::from_candle })
    }};
    (@ [$($copy:ident)+] $clones:tt $models:ident $vb:ident $build:block) => {
        [$(subject!(@ $copy $clones $models $vb $build)),+]
    };
    (@ $copy:ident { $($clones:tt)* } $models:ident $vb:ident $build:block) => {{
        use ::$copy::models as $models;
        $($clones)*
        Box::new(move |$vb: VarBuilder<'static>| {
            $($clones)*
            Ok(Box::new($build) as Run)
        }) as Build
    }};
}

fn tensors(name: &str) -> Result<HashMap<String, Tensor>> {
    Ok(candle_core::safetensors::load(
        Source::resolve(name)?.weights()?,
        CPU,
    )?)
}

fn text(name: &str, file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(Source::resolve(name)?.file(file)?)?)
}

fn parse<T: DeserializeOwned>(json: &str) -> candle_core::Result<T> {
    serde_json::from_str(json).map_err(candle_core::Error::wrap)
}

pub fn tokenizer(name: &str) -> Result<Tokenizer> {
    Tokenizer::from_file(Source::resolve(name)?.file("tokenizer.json")?).map_err(Error::from_boxed)
}

/// The first tokens of the benchmark's prose, as `[1, count]`.
fn prose(name: &str, count: usize) -> Result<Tensor> {
    let tokens = tokenizer(name)?
        .encode(TEXT, false)
        .map_err(Error::from_boxed)?;
    Ok(Tensor::new(&tokens.get_ids()[..count], CPU)?.unsqueeze(0)?)
}

fn photo() -> Result<Tensor> {
    let pixels = Preprocess::default().apply(&SAMPLES[0].decode()?);
    Ok(Tensor::from_vec(pixels.values, &pixels.shape, CPU)?)
}

/// MiniLM, which gives the unit-length embedding of `ids`.
pub fn bert(ids: &[u32]) -> Result<Subject> {
    let name = "sentence-transformers/all-MiniLM-L6-v2";
    let (config, ids) = (
        text(name, "config.json")?,
        Tensor::new(ids, CPU)?.unsqueeze(0)?,
    );
    subject!(tensors(name)?, [config, ids], |models, vb| {
        let model = models::bert::BertModel::load(vb, &parse(&config)?)?;
        move || {
            let y = model.forward(&ids, &ids.zeros_like()?, None)?.i(0)?;
            // A product, since candle's sums across rows are slow.
            let sum = Tensor::ones((1, y.dim(0)?), DType::F32, CPU)?.matmul(&y)?;
            sum.broadcast_div(&sum.sqr()?.sum_all()?.sqrt()?)
        }
    })
}

/// The published weights have transformers' names, and no classifier. This one's is made up.
pub fn dinov2() -> Result<Subject> {
    let renames = [
        ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
        ("embeddings.position_embeddings", "pos_embed"),
        ("embeddings.", ""),
        ("encoder.layer", "blocks"),
        ("attention.output.dense", "attn.proj"),
        ("attention.attention.query", "attn.qkv"),
        ("layer_scale", "ls"),
        ("lambda1", "gamma"),
        ("layernorm", "norm"),
    ];
    let (published, mut weights, photo) =
        (tensors("facebook/dinov2-small")?, HashMap::new(), photo()?);
    for (name, tensor) in &published {
        let tensor = match name.contains("query") {
            true => Tensor::cat(
                &["query", "key", "value"].map(|part| &published[&name.replace("query", part)]),
                0,
            )?,
            false => tensor.clone(),
        };
        weights.insert(
            renames
                .iter()
                .fold(name.clone(), |name, (old, new)| name.replace(old, new)),
            tensor,
        );
    }
    for (name, shape) in [("head.weight", &[1000, 768][..]), ("head.bias", &[1000])] {
        weights.insert(
            name.into(),
            Tensor::from_vec(quantlane_integration::weights(shape, 0.05, 0), shape, CPU)?,
        );
    }
    subject!(weights, [photo], |models, vb| {
        let model = models::dinov2::vit_small(vb)?;
        move || model.forward(&photo)
    })
}

pub fn t5() -> Result<Subject> {
    let name = "google-t5/t5-small";
    let (config, ids) = (text(name, "config.json")?, prose(name, 48)?);
    subject!(tensors(name)?, [config, ids], |models, vb| {
        let model = models::t5::T5ForConditionalGeneration::load(vb, &parse(&config)?)?;
        move || model.clone().forward(&ids, &Tensor::new(&[[0u32]], CPU)?)
    })
}

/// SmolLM2, which gives the logits after a prompt of so many `tokens`.
pub fn llama(tokens: usize) -> Result<Subject> {
    let name = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let (config, ids) = (text(name, "config.json")?, prose(name, tokens)?);
    subject!(tensors(name)?, [config, ids], |models, vb| {
        let config = parse::<models::llama::LlamaConfig>(&config)?.into_config(false);
        let (model, empty) = (
            models::llama::Llama::load(vb, &config)?,
            models::llama::Cache::new(true, DType::F32, &config, CPU)?,
        );
        move || model.forward(&ids, 0, &mut empty.clone())
    })
    .map(Subject::giving_logits)
}

pub fn resnet() -> Result<Subject> {
    let photo = photo()?;
    subject!(tensors("timm/resnet18.a1_in1k")?, [photo], |models, vb| {
        let model = models::resnet::resnet18(1000, vb)?;
        move || model.forward(&photo)
    })
}

pub const WHISPER: &str = "openai/whisper-tiny";
pub const WHISPER_WORDS: usize = 51_865;

/// The 30 seconds of spectrogram that start with the sentence of this `number`.
pub fn spectrogram(number: usize) -> Result<Tensor> {
    let bytes = std::fs::read(crate::generated(&format!("speech-{number}.f32")))?;
    let samples = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
    let preprocessor: serde_json::Value = parse(&text(WHISPER, "preprocessor_config.json")?)?;
    let filters: Vec<Vec<f32>> = serde_json::from_value(preprocessor["mel_filters"].clone())?;
    let mel = whisper::audio::pcm_to_mel(
        &parse(&text(WHISPER, "config.json")?)?,
        &samples,
        &filters.concat(),
    );
    Ok(Tensor::from_vec(mel, (1, filters.len(), ()), CPU)?
        .narrow(2, 0, whisper::N_FRAMES)?
        .contiguous()?)
}

/// It transcribes the sentence of this `number` greedily, and gives the logits of each token.
pub fn whisper(number: usize) -> Result<Subject> {
    let (config, mel, tokenizer) = (
        text(WHISPER, "config.json")?,
        spectrogram(number)?,
        tokenizer(WHISPER)?,
    );
    let [end, prompt @ ..] = [
        whisper::EOT_TOKEN,
        whisper::SOT_TOKEN,
        "<|en|>",
        whisper::TRANSCRIBE_TOKEN,
        whisper::NO_TIMESTAMPS_TOKEN,
    ]
    .map(|token| tokenizer.token_to_id(token).expect("Whisper has it"));
    subject!(tensors(WHISPER)?, [config, mel], |models, vb| {
        let model = RefCell::new(models::whisper::model::Whisper::load(&vb, parse(&config)?)?);
        move || {
            let (model, mut ids, mut all) = (&mut *model.borrow_mut(), prompt.to_vec(), Vec::new());
            let audio = model.encoder.forward(&mel, true)?;
            while ids.last() != Some(&end) && all.len() < 64 {
                let y = model.decoder.forward(
                    &Tensor::new(&ids[..], CPU)?.unsqueeze(0)?,
                    &audio,
                    all.is_empty(),
                )?;
                let logits = model
                    .decoder
                    .final_linear(&y.i((.., ids.len() - 1..))?)?
                    .flatten_all()?;
                ids.push(logits.argmax(D::Minus1)?.to_scalar()?);
                all.push(logits);
            }
            Tensor::stack(&all, 0)
        }
    })
    .map(Subject::giving_logits)
}
