//! A Llama's `config.json` and its checkpoint, in the layout of transformers.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use quantlane::{AttentionOptions, ModelFile, Rope};

use crate::checkpoint::Converter;
use crate::hub::{Source, Weights};
use crate::json::{CONFIG, Json};

/// The sizes of a Llama, named as in its `config.json`.
#[derive(Clone, Debug)]
pub struct LlamaConfig {
    /// Rows of the table of words.
    pub vocab_size: usize,
    /// The most tokens that a text may have.
    pub max_position_embeddings: usize,
    /// The width of a token's state.
    pub hidden_size: usize,
    /// The width inside a feed-forward block.
    pub intermediate_size: usize,
    /// Decoder layers.
    pub num_hidden_layers: usize,
    /// The heads of the queries, and those of the keys and values. It is causal.
    pub attention: AttentionOptions,
    /// The width of a head.
    pub head_dim: usize,
    /// The rotary positions.
    pub rope: Rope,
    /// Added to the mean square in each norm.
    pub rms_norm_eps: f64,
    /// Whether attention's layers have a bias.
    pub attention_bias: bool,
    /// Whether the feed-forward layers have one.
    pub mlp_bias: bool,
    /// Whether the table of words is also the output layer.
    pub tie_word_embeddings: bool,
}

impl LlamaConfig {
    /// Reads the `config.json` of `source`.
    ///
    /// # Errors
    /// If it cannot be read, describes anything but a Llama, or has a key that cannot be followed.
    pub fn fetch(source: &Source) -> Result<Self> {
        Self::from_json(&Json::fetch(source, CONFIG)?)
    }

    /// A key that is absent has the default of transformers.
    pub(super) fn from_json(json: &Json) -> Result<Self> {
        let kind = json.value["model_type"]
            .as_str()
            .or(json.value["architecture"].as_str())
            .unwrap_or("not stated");
        ensure!(
            kind == "llama",
            "its architecture is {kind}, but this program needs a Llama"
        );
        json.expect("architectures", vec!["LlamaForCausalLM"])?;
        json.expect("hidden_act", "silu")?;
        json.expect("is_causal", true)?;
        json.expect("partial_rotary_factor", 1.0)?;
        json.refuse(["rope_interleaved"])?;
        // A window counts only where the layers' types are not spelled out.
        match &json.get::<Vec<String>>("layer_types")?.unwrap_or_default()[..] {
            [] => json.refuse(["sliding_window", "attention_chunk_size"])?,
            types => {
                if let Some(other) = types.iter().find(|kind| *kind != "full_attention") {
                    bail!(
                        "{}: layer_types has {other:?}, but only \"full_attention\" is supported",
                        json.name
                    );
                }
            }
        }
        json.refuse_custom()?;

        let size = |key, default: usize| {
            let size = json.get::<u32>(key)?.map_or(default, |size| size as usize);
            ensure!(size > 0, "its {key} is 0");
            Ok(size)
        };
        let flag = |key| anyhow::Ok(json.get(key)?.unwrap_or(false));
        let (hidden_size, heads) = (size("hidden_size", 4096)?, size("num_attention_heads", 32)?);
        let (key_heads, head_dim) = (
            size("num_key_value_heads", heads)?,
            size("head_dim", hidden_size / heads)?,
        );
        ensure!(
            heads.is_multiple_of(key_heads),
            "its {heads} heads do not split among its num_key_value_heads of {key_heads}"
        );
        let max_position_embeddings = size("max_position_embeddings", 2048)?;
        Ok(Self {
            vocab_size: size("vocab_size", 32_000)?,
            max_position_embeddings,
            hidden_size,
            intermediate_size: size("intermediate_size", 11_008)?,
            num_hidden_layers: size("num_hidden_layers", 32)?,
            attention: AttentionOptions::new(heads)
                .with_key_heads(key_heads)
                .with_causal(true),
            head_dim,
            rope: rope(json, head_dim, max_position_embeddings)?,
            rms_norm_eps: json.get("rms_norm_eps")?.unwrap_or(1e-6),
            attention_bias: flag("attention_bias")?,
            mlp_bias: flag("mlp_bias")?,
            tie_word_embeddings: flag("tie_word_embeddings")?,
        })
    }

    /// The widths of the queries, the keys and the values.
    pub fn qkv_widths(&self) -> [usize; 3] {
        let AttentionOptions {
            heads, key_heads, ..
        } = self.attention;
        [heads, key_heads, key_heads].map(|heads| heads.saturating_mul(self.head_dim))
    }

    /// The float layers of the checkpoint at `path`, under the names that saved models have.
    ///
    /// # Errors
    /// If it cannot be read, or a tensor is missing, is not finite or does not fit these sizes.
    pub fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        let (hidden, inner, widths) = (self.hidden_size, self.intermediate_size, self.qkv_widths());
        let (mut to, table) = (
            Converter::new(Weights::load(path)?, ""),
            [self.vocab_size, hidden],
        );
        let (words, head) = ("model.embed_tokens.weight", "lm_head.weight");
        let [has_words, has_head] = [words, head].map(|name| to.weights.shape(name).is_some());
        // A tied table may be stored under either name.
        let only_head = self.tie_word_embeddings && has_head && !has_words;
        to.copy("words.weight", if only_head { head } else { words }, &table)?;
        if !self.tie_word_embeddings {
            to.copy("output.weight", head, &table)?;
        } else if has_words && has_head {
            ensure!(
                to.read(head, &table)? == to.read(words, &table)?,
                "tie_word_embeddings is true, but {head} is not the table of words"
            );
        }
        for i in 0..self.num_hidden_layers {
            let ours = |part| format!("layers.{i}.{part}");
            let theirs = |part: &str| format!("model.layers.{i}.{part}");
            let attention = |part, outputs| (theirs(&format!("self_attn.{part}_proj")), outputs);
            let mlp = |part, outputs| (theirs(&format!("mlp.{part}_proj")), outputs);
            let qkv = [
                attention("q", widths[0]),
                attention("k", widths[1]),
                attention("v", widths[2]),
            ];
            to.copy(
                &ours("attention_norm.weight"),
                &theirs("input_layernorm.weight"),
                &[hidden],
            )?;
            to.fused(&ours("qkv"), &qkv, hidden, self.attention_bias)?;
            to.fused(
                &ours("attention_output"),
                &[attention("o", hidden)],
                widths[0],
                self.attention_bias,
            )?;
            to.copy(
                &ours("mlp_norm.weight"),
                &theirs("post_attention_layernorm.weight"),
                &[hidden],
            )?;
            to.fused(
                &ours("gate_up"),
                &[mlp("gate", inner), mlp("up", inner)],
                hidden,
                self.mlp_bias,
            )?;
            to.fused(&ours("down"), &[mlp("down", hidden)], inner, self.mlp_bias)?;
        }
        to.copy("norm.weight", "model.norm.weight", &[hidden])?;
        Ok(to.file)
    }
}

fn rope(config: &Json, depth: usize, context: usize) -> Result<Rope> {
    // The first is the older name, and wins.
    let old = config.part("rope_scaling")?;
    let json = if old.keys().next().is_some() {
        old
    } else {
        config.part("rope_parameters")?
    };
    let base = json
        .get("rope_theta")?
        .or(config.get("rope_theta")?)
        .unwrap_or(10_000.0);
    let plain = Rope::new(depth, base).context("its head_dim or rope_theta is unusable")?;
    let scaled = |scale: &dyn Fn(f64) -> f64| {
        let frequencies = plain
            .frequencies()
            .iter()
            .map(|&frequency| scale(frequency.into()) as f32);
        Rope::from_frequencies(&Vec::from_iter(frequencies)).with_context(|| json.name.clone())
    };
    json.expect("partial_rotary_factor", 1.0)?;
    let kind: Option<String> = json.get("rope_type")?.or(json.get("type")?);
    match kind.as_deref().unwrap_or("default") {
        "default" => Ok(plain),
        "linear" => {
            let factor: f64 = json.require("factor")?;
            scaled(&|frequency| frequency / factor)
        }
        "llama3" => {
            let [factor, low, high] = ["factor", "low_freq_factor", "high_freq_factor"]
                .map(|key| json.require::<f64>(key));
            let (factor, low, high) = (factor?, low?, high?);
            // Unlike with rope_theta, the outer key wins.
            let key = "original_max_position_embeddings";
            let trained = config.get(key)?.or(json.get(key)?).unwrap_or(context) as f64;
            // A pair that turned often in training keeps its speed, and one that hardly did is slowed.
            scaled(&|frequency| {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            })
        }
        other => bail!(
            "{}: rope_type is {other:?}, but only default, linear and llama3 are supported",
            json.name
        ),
    }
}
