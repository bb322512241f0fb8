//! A Llama of one block, with its cache, gives the same bits in both frameworks however it is fed.

use burn::module::Module;
use burn::tensor::{Device, Int, Tensor, TensorData};
use quantlane::{Activation, AttentionOptions, ModelFile, Rope, View};
use quantlane_burn::nn;
use quantlane_integration::Result;
use quantlane_integration::pairs::Output;

use super::{error, weights};

const WORDS: usize = 50;
const WIDTH: usize = 40;
const KEYS: usize = 20;
const INNER: usize = 72;
const OPTIONS: AttentionOptions = AttentionOptions::new(4).with_key_heads(2).with_causal(true);
const EPSILON: f64 = 1e-5;

fn rope() -> Rope {
    Rope::new(10, 1e4).unwrap()
}

fn checkpoint() -> Result<ModelFile> {
    let mut file = ModelFile::new();
    for (layer, shape) in [
        ("words", &[WORDS, WIDTH][..]),
        ("before", &[WIDTH]),
        ("qkv", &[WIDTH + 2 * KEYS, WIDTH]),
        ("out", &[WIDTH, WIDTH]),
        ("after", &[WIDTH]),
        ("gate_up", &[2 * INNER, WIDTH]),
        ("down", &[WIDTH, INNER]),
    ] {
        let name = format!("{layer}.weight");
        file.insert_tensor(&name, &View::new(&weights(&name, shape), shape)?)?;
    }
    Ok(file)
}

/// Feeds a text to `step`, `chunk` tokens at a time, and gives every token's logits.
fn feed<T: Output>(chunk: usize, mut step: impl FnMut(&[u32]) -> Result<T>) -> Result<Vec<f32>> {
    let (ids, mut logits) = (
        Vec::from_iter((0..21).map(|i| i * 17 % WORDS as u32)),
        Vec::new(),
    );
    for ids in ids.chunks(chunk) {
        logits.extend(step(ids)?.read()?.1);
    }
    Ok(logits)
}

/// The logits of the model in `file`, and then the file of its int8 form.
fn in_candle(file: ModelFile, chunk: usize) -> Result<(Vec<f32>, ModelFile)> {
    use quantlane_candle::nn::{self, Module};

    let in_float = file.contains("words.weight");
    let mut quantizer = quantlane_candle::Quantizer::new();
    let (words, before, qkv, attention, out, after, gate_up, gate, down) =
        quantizer.load_file(file.into(), |vb| {
            Ok((
                nn::embedding(WORDS, WIDTH, vb.pp("words"))?,
                nn::rms_norm(WIDTH, EPSILON, vb.pp("before"))?,
                nn::fused_linear(
                    WIDTH,
                    [("q", WIDTH), ("k", KEYS), ("v", KEYS)],
                    false,
                    vb.pp("qkv"),
                )?,
                nn::Attention::from_options(OPTIONS).with_rope(rope()),
                nn::linear_no_bias(WIDTH, WIDTH, vb.pp("out"))?,
                nn::rms_norm(WIDTH, EPSILON, vb.pp("after"))?,
                nn::fused_linear(
                    WIDTH,
                    [("gate", INNER), ("up", INNER)],
                    false,
                    vb.pp("gate_up"),
                )?,
                nn::Gate::new(Activation::Silu),
                nn::linear_no_bias(INNER, WIDTH, vb.pp("down"))?,
            ))
        })?;
    let mut cache = nn::AttentionCache::new();
    let logits = feed(chunk, |ids| {
        let x = words.forward(&candle_core::Tensor::new(ids, &candle_core::Device::Cpu)?)?;
        let [q, k, v] = qkv.forward(&before.forward(&x)?)?;
        let x = out.forward_residual(&attention.forward_cached(&q, &k, &v, &mut cache)?, &x)?;
        let [a, b] = gate_up.forward(&after.forward(&x)?)?;
        Ok(words.project(&down.forward_residual(&gate.forward(&a, &b)?, &x)?)?)
    })?;
    if in_float {
        quantizer.quantize()?;
    }
    Ok((logits, quantizer.to_file()?.into()))
}

#[derive(Module, Debug)]
struct Llama {
    words: nn::Embedding,
    before: nn::RmsNorm,
    qkv: nn::FusedLinear<3>,
    attention: nn::Attention,
    out: nn::Linear,
    after: nn::RmsNorm,
    gate_up: nn::FusedLinear<2>,
    gate: nn::Gate,
    down: nn::Linear,
}

/// As [`in_candle`].
fn in_burn(file: ModelFile, chunk: usize) -> Result<(Vec<f32>, ModelFile)> {
    let in_float = file.contains("words.weight");
    let (device, mut quantizer) = (Device::flex(), quantlane_burn::Quantizer::new());
    let linear = |inputs, outputs| {
        nn::LinearConfig::new(inputs, outputs)
            .with_bias(false)
            .init(&device)
    };
    let norm = || {
        nn::RmsNormConfig::new(WIDTH)
            .with_epsilon(EPSILON)
            .init(&device)
    };
    let empty = Llama {
        words: nn::EmbeddingConfig::new(WORDS, WIDTH).init(&device),
        before: norm(),
        qkv: nn::FusedLinear::new([WIDTH, KEYS, KEYS].map(|outputs| linear(WIDTH, outputs)))?
            .with_names(["q", "k", "v"]),
        attention: nn::Attention::from_options(OPTIONS).with_rope(rope()),
        out: linear(WIDTH, WIDTH),
        after: norm(),
        gate_up: nn::FusedLinear::new([INNER; 2].map(|outputs| linear(WIDTH, outputs)))?
            .with_names(["gate", "up"]),
        gate: nn::Gate::new(Activation::Silu),
        down: linear(INNER, WIDTH),
    };
    let (net, mut cache) = (
        quantizer.load_file(file.into(), empty)?,
        nn::AttentionCache::new(),
    );
    let logits = feed(chunk, |ids| {
        let ids =
            Tensor::<2, Int>::from_data(TensorData::new(ids.to_vec(), [1, ids.len()]), &device);
        let x = net.words.forward(ids).squeeze_dim::<2>(0);
        let [q, k, v] = net.qkv.forward(net.before.forward(x.clone()))?;
        let x = net
            .out
            .forward_residual(net.attention.forward_cached(q, k, v, &mut cache)?, x)?;
        let [a, b] = net.gate_up.forward(net.after.forward(x.clone()))?;
        Ok(net
            .words
            .project(net.down.forward_residual(net.gate.forward(a, b)?, x)?)?)
    })?;
    if in_float {
        quantizer.quantize()?;
    }
    Ok((logits, quantizer.to_file(&net)?.into()))
}

#[test]
fn the_same_bits_in_both_frameworks_however_the_text_is_split() -> Result<()> {
    let (float, saved) = in_candle(checkpoint()?, 21)?;
    let (int8, _) = in_candle(saved.clone(), 21)?;
    assert!(
        (1e-4..0.03).contains(&error(&int8, &float)),
        "{}",
        error(&int8, &float)
    );
    for chunk in [21, 8, 1] {
        for run in [in_candle, in_burn] {
            let (logits, file) = run(checkpoint()?, chunk)?;
            assert!(error(&logits, &float) < 1e-5);
            assert!(file.to_bytes()? == saved.to_bytes()?);
            assert_eq!(run(file, chunk)?.0, int8, "{chunk} at a time");
        }
    }
    Ok(())
}

#[test]
fn a_tied_table_is_held_once() -> Result<()> {
    use quantlane_candle::nn::{self, Module};

    let (mut file, mut quantizer) = (ModelFile::new(), quantlane_candle::Quantizer::new());
    file.insert_tensor(
        "words.weight",
        &View::new(&weights("words", &[512, 256]), &[512, 256])?,
    )?;
    let words = quantizer.load_file(file.into(), |vb| nn::embedding(512, 256, vb.pp("words")))?;
    quantizer.quantize()?;
    let ids = candle_core::Tensor::new(&[511u32, 0, 17], &candle_core::Device::Cpu)?;
    let (rows, bytes, saved) = (
        words.forward(&ids)?,
        quantizer.size_in_bytes(),
        quantizer.to_file()?.to_bytes()?,
    );
    words.project(&rows)?;
    assert!(quantizer.size_in_bytes() < bytes + bytes / 4);
    assert_eq!(
        words.forward(&ids)?.to_vec2::<f32>()?,
        rows.to_vec2::<f32>()?
    );
    assert!(quantizer.to_file()?.to_bytes()? == saved);
    Ok(())
}
