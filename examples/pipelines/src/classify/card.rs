//! What a classifier needs beside its weights: its preprocessing and the names of its classes.

use std::collections::HashMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Preprocess;
use crate::cli::warn;
use crate::hub::Source;

/// timm's configs leave out ImageNet's class names. This model's has them.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";
const IMAGENET_CLASSES: usize = 1000;

/// It travels in a saved file, which then needs nothing else.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Card {
    pub(super) preprocess: Preprocess,
    /// Empty if they are unknown.
    names: Vec<String>,
}

/// The parts of a timm `config.json` that matter here.
#[derive(Deserialize)]
struct Config {
    num_classes: usize,
    pretrained_cfg: Preprocess,
    #[serde(flatten)]
    labels: Value,
}

/// Class names, in timm's form or in that of transformers.
#[derive(Deserialize)]
struct Labels {
    label_names: Option<Vec<String>>,
    id2label: Option<HashMap<usize, String>>,
}

impl Card {
    /// Reads the config of `source`. A wrong model is thus refused before its weights are fetched.
    pub(super) fn fetch(source: &Source) -> Result<Self> {
        let config: Value = read_config(source)?;
        let name = config.get("architecture").or(config.get("model_type"));
        ensure!(
            config["architecture"].as_str().is_some_and(is_plain_resnet),
            "{source} is not a plain ResNet in timm's layout, such as timm/resnet18.a1_in1k: its \
             config.json describes {}",
            name.map_or("no architecture".into(), Value::to_string)
        );
        let unusable = || format!("cannot use the config.json of {source}");
        let config = Config::deserialize(config).with_context(unusable)?;
        config.pretrained_cfg.check().with_context(unusable)?;
        let names = class_names(&config).unwrap_or_else(|error| {
            warn(format_args!("classes are shown by number: {error:#}"));
            Vec::new()
        });
        Ok(Self {
            preprocess: config.pretrained_cfg,
            names,
        })
    }

    pub(super) fn from_json(json: &str) -> Result<Self> {
        let card: Self = serde_json::from_str(json)?;
        card.preprocess.check()?;
        Ok(card)
    }

    pub(super) fn name(&self, class: usize) -> String {
        let name = self.names.get(class).cloned();
        name.unwrap_or_else(|| format!("class {class}"))
    }
}

/// Some variants, such as `resnetblur50`, have a plain ResNet's tensors but compute something else.
fn is_plain_resnet(architecture: &str) -> bool {
    let depth = match architecture.strip_prefix("wide_resnet") {
        Some(rest) => rest.strip_suffix("_2"),
        None => architecture.strip_prefix("resnet"),
    };
    depth.is_some_and(|depth| depth.parse::<u32>().is_ok())
}

fn class_names(config: &Config) -> Result<Vec<String>> {
    let mut labels = Labels::deserialize(&config.labels)?;
    let unnamed = labels.label_names.is_none() && labels.id2label.is_none();
    if unnamed && config.num_classes == IMAGENET_CLASSES {
        labels = read_config(&Source::Hub(IMAGENET_NAMES.into()))?;
    }
    let by_index = |mut names: HashMap<_, _>| (0..).map_while(|i| names.remove(&i)).collect();
    let names = labels.label_names.or(labels.id2label.map(by_index));
    let names = names.context("config.json has no label_names or id2label")?;
    ensure!(
        names.len() == config.num_classes,
        "config.json has {} names for {} classes",
        names.len(),
        config.num_classes
    );
    Ok(names)
}

fn read_config<T: DeserializeOwned>(source: &Source) -> Result<T> {
    let path = source.file("config.json")?;
    let read = || {
        let file = encoding_rs_io::DecodeReaderBytes::new(fs::File::open(&path)?);
        anyhow::Ok(serde_json::from_reader(std::io::BufReader::new(file))?)
    };
    read().with_context(|| format!("cannot read {path:?}"))
}
