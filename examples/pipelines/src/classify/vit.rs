//! A vision transformer's configuration and checkpoint, in the layout of transformers.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use quantlane::ModelFile;
use quantlane_example_support::destination::Kind;
use serde::{Deserialize, Serialize};

use super::Preprocess;
use super::card::Card;
use super::resnet::ResNet;
use crate::checkpoint::Converter;
use crate::hub::{Source, Weights};
use crate::json::{CONFIG, Json};
use crate::model::Description;

/// A saved ViT has its [`VitConfig`] under this name.
const SIZES: &str = "vit.json";

/// The sizes of a vision transformer, named as in its `config.json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct VitConfig {
    /// The side of a photo.
    pub image_size: usize,
    /// The side of the patch that makes a token.
    pub patch_size: usize,
    /// The width of a token's state.
    pub hidden_size: usize,
    /// The width inside a feed-forward block.
    pub intermediate_size: usize,
    /// Encoder layers.
    pub num_hidden_layers: usize,
    /// Heads of each layer's attention.
    pub num_attention_heads: usize,
    /// Added to the variance in each layer norm.
    pub layer_norm_eps: f64,
    /// Whether the queries, keys and values have a bias.
    pub qkv_bias: bool,
    /// Classes.
    pub num_labels: usize,
}

impl VitConfig {
    /// Reads the `config.json` of `source`.
    ///
    /// # Errors
    /// If it cannot be read, or describes anything but a ViT classifier with GELU.
    pub fn fetch(source: &Source) -> Result<Self> {
        Self::from_json(&Json::fetch(source, CONFIG)?)
    }

    /// A key that is absent has the default of transformers.
    fn from_json(json: &Json) -> Result<Self> {
        json.expect("model_type", "vit")?;
        json.expect("architectures", vec!["ViTForImageClassification"])?;
        json.expect("hidden_act", "gelu")?;
        json.expect("num_channels", 3)?;
        json.refuse(["is_causal"])?;
        json.refuse_custom()?;
        let size = |key, default| anyhow::Ok(json.get(key)?.unwrap_or(default));
        let config = Self {
            image_size: size("image_size", 224)?,
            patch_size: size("patch_size", 16)?,
            hidden_size: size("hidden_size", 768)?,
            intermediate_size: size("intermediate_size", 3072)?,
            num_hidden_layers: size("num_hidden_layers", 12)?,
            num_attention_heads: size("num_attention_heads", 12)?,
            layer_norm_eps: json.get("layer_norm_eps")?.unwrap_or(1e-12),
            qkv_bias: json.get("qkv_bias")?.unwrap_or(true),
            num_labels: json.value["id2label"]
                .as_object()
                .map_or(size("num_labels", 2)?, serde_json::Map::len),
        };
        config.check()?;
        json.expect("head_dim", config.hidden_size / config.num_attention_heads)?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let Self {
            image_size,
            patch_size,
            hidden_size: hidden,
            num_attention_heads: heads,
            ..
        } = *self;
        ensure!(
            hidden > 0 && hidden.is_multiple_of(heads),
            "its hidden_size of {hidden} does not divide into {heads} heads"
        );
        ensure!(
            (1..=image_size).contains(&patch_size) && u16::try_from(image_size).is_ok(),
            "its patch_size of {patch_size} does not fit its image_size of {image_size}"
        );
        Ok(())
    }

    /// The patches of a photo, and the class token before them.
    pub fn tokens(&self) -> usize {
        (self.image_size / self.patch_size).pow(2) + 1
    }

    /// The float layers of the checkpoint at `path`, under the names that saved models have.
    ///
    /// # Errors
    /// If it cannot be read, or a tensor is missing, is not finite or does not fit these sizes.
    pub fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        let (hidden, inner, patch) = (self.hidden_size, self.intermediate_size, self.patch_size);
        let mut to = Converter::new(Weights::load(path)?, "vit.");
        let projection = |part| format!("embeddings.patch_embeddings.projection.{part}");
        let filters = [hidden, 3, patch, patch];
        to.copy("patches.weight", &projection("weight"), &filters)?;
        to.copy("patches.bias", &projection("bias"), &[hidden])?;
        for (name, source, rows) in [
            ("class_token", "embeddings.cls_token", 1),
            ("positions", "embeddings.position_embeddings", self.tokens()),
        ] {
            to.insert(name, &to.read(source, &[1, rows, hidden])?, &[rows, hidden])?;
        }
        for i in 0..self.num_hidden_layers {
            to.encoder_layer(i, "attention.attention", [hidden, inner], self.qkv_bias)?;
            for (name, source) in [
                ("attention_norm", "layernorm_before"),
                ("intermediate_norm", "layernorm_after"),
            ] {
                let source = format!("encoder.layer.{i}.{source}");
                to.norm(&format!("layers.{i}.{name}"), &source, hidden)?;
            }
        }
        to.norm("norm", "layernorm", hidden)?;
        to.prefix = "";
        to.linear("classifier", "classifier", [self.num_labels, hidden])?;
        Ok(to.file)
    }
}

pub(super) struct Vit {
    card: Card,
    config: VitConfig,
}

impl Vit {
    /// Whether `source` claims to be one.
    pub(super) fn is_at(source: &Source) -> Result<bool> {
        if let Source::Saved(path) = source {
            let tensors = &[SIZES];
            return Ok(Kind {
                tensors,
                ..Self::SAVED
            }
            .is_at(path));
        }
        let json = Json::fetch(source, CONFIG).with_context(|| format!("cannot use {source}"))?;
        Ok(json.value["model_type"] == "vit")
    }
}

impl AsRef<Card> for Vit {
    fn as_ref(&self) -> &Card {
        &self.card
    }
}

impl Description for Vit {
    type Config = VitConfig;
    const SAVED: Kind = ResNet::SAVED;

    fn fetch(source: &Source) -> Result<Self> {
        let json = Json::fetch(source, CONFIG)?;
        let config = VitConfig::from_json(&json)?;
        source.refuse_adapter()?;
        let preprocess = Preprocess::from_transformers(
            &Json::fetch(source, "preprocessor_config.json")?,
            config.image_size as u32,
        )?;
        Ok(Self {
            card: Card::new(preprocess, config.num_labels, &json)?,
            config,
        })
    }

    fn from_saved(file: &mut ModelFile) -> Result<Self> {
        let config: VitConfig = serde_json::from_str(file.text(SIZES)?)?;
        config.check()?;
        Ok(Self {
            card: Card::from_saved(file)?,
            config,
        })
    }

    fn insert_into(&self, _: &VitConfig, file: &mut ModelFile) -> Result<()> {
        file.insert_text(SIZES, &serde_json::to_string(&self.config)?)?;
        self.card.insert_into(file)
    }

    fn config(&self, _: &ModelFile) -> Result<VitConfig> {
        Ok(self.config.clone())
    }

    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile> {
        self.config.read_checkpoint(path)
    }
}
