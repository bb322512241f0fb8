//! What a classifier needs beside its weights: its preprocessing, and its classes' names and scoring.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use quantlane::ModelFile;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Preprocess;
use crate::cli::warn;
use crate::hub::Source;
use crate::json::{CONFIG, Json};

/// timm's configs leave out ImageNet's class names. This model's has them.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";
const IMAGENET_CLASSES: usize = 1000;

/// The `model_args` that only size the tensors, from which the network is read.
const SHAPE_ARGS: [&str; 7] = [
    "num_classes",
    "layers",
    "channels",
    "base_width",
    "stem_width",
    "block_reduce_first",
    "down_kernel_size",
];
/// The `model_args` that have no effect on a trained network.
const TRAINING_ARGS: [&str; 4] = [
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "zero_init_last",
];

/// It travels in a saved file, which then needs nothing else.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Card {
    pub(super) preprocess: Preprocess,
    /// Empty if they are unknown.
    names: Vec<String>,
    #[serde(default)]
    pub(super) scoring: Scoring,
}

/// How logits become scores, by the `problem_type` of transformers.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scoring {
    /// A softmax, or a sigmoid if there is only one class.
    #[default]
    SingleLabelClassification,
    /// A sigmoid of each.
    MultiLabelClassification,
    /// The logits themselves.
    Regression,
}

/// Class names, in timm's form or in that of transformers.
#[derive(Deserialize)]
struct Labels {
    label_names: Option<Vec<String>>,
    id2label: Option<HashMap<usize, String>>,
}

impl Card {
    /// Reads the config of `source`. A wrong model is thus refused before its weights are fetched.
    pub(super) fn of_timm(source: &Source) -> Result<Self> {
        let json = Json::fetch(source, CONFIG)?;
        let config = &json.value;
        let name = config.get("architecture").or(config.get("model_type"));
        ensure!(
            config["architecture"].as_str().is_some_and(is_plain_resnet),
            "it is not a plain ResNet in timm's layout, such as timm/resnet18.a1_in1k, nor a ViT in \
             that of transformers: its config.json describes {}",
            name.map_or("no architecture".into(), Value::to_string)
        );
        check_network(&json)?;
        let preprocess = Preprocess::from_timm(&json.part("pretrained_cfg")?)?;
        preprocess.check().context(CONFIG)?;
        Self::new(preprocess, json.require("num_classes")?, &json)
    }

    /// Takes the names of that many `classes`, and how they are scored, from the `config.json`.
    pub(super) fn new(preprocess: Preprocess, classes: usize, json: &Json) -> Result<Self> {
        let scoring = json.get("problem_type")?.unwrap_or_default();
        let names = class_names(classes, json).unwrap_or_else(|error| {
            warn(format_args!("classes are shown by number: {error:#}"));
            Vec::new()
        });
        Ok(Self {
            preprocess,
            names,
            scoring,
        })
    }

    pub(super) fn from_saved(file: &ModelFile) -> Result<Self> {
        let card: Self = serde_json::from_str(file.text("card")?)?;
        card.preprocess.check()?;
        Ok(card)
    }

    pub(super) fn insert_into(&self, file: &mut ModelFile) -> Result<()> {
        Ok(file.insert_text("card", &serde_json::to_string(self)?)?)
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

/// Refuses the settings that make timm build another network than the tensors' shapes suggest.
fn check_network(config: &Json) -> Result<()> {
    let (pretrained, args) = (config.part("pretrained_cfg")?, config.part("model_args")?);
    for json in [config, &pretrained, &args] {
        // These two are other ways to compute the average.
        if !matches!(json.value["global_pool"].as_str(), Some("fast" | "fastavg")) {
            json.expect("global_pool", "avg")?;
        }
    }
    pretrained.refuse(["custom_load"])?;
    pretrained.expect("label_offset", 0)?;
    pretrained.expect("hf_hub_filename", "model.safetensors")?;

    let defaults = [
        ("in_chans", Value::from(3)),
        ("output_stride", 32.into()),
        ("cardinality", 1.into()),
        ("act_layer", "relu".into()),
        ("norm_layer", "batchnorm2d".into()),
    ];
    let mut known = vec!["global_pool"];
    for (key, default) in defaults {
        args.expect(key, default)?;
        known.push(key);
    }
    known.extend(SHAPE_ARGS.into_iter().chain(TRAINING_ARGS));
    args.refuse_all_but(&known)
}

fn class_names(classes: usize, json: &Json) -> Result<Vec<String>> {
    let mut labels = Labels::deserialize(&json.value)?;
    if labels.label_names.is_none() {
        labels.label_names = json.part("pretrained_cfg")?.get("label_names")?;
    }
    let unnamed = labels.label_names.is_none() && labels.id2label.is_none();
    if unnamed && classes == IMAGENET_CLASSES {
        let imagenet = Json::fetch(&Source::Hub(IMAGENET_NAMES.into()), CONFIG)?;
        labels = Labels::deserialize(imagenet.value)?;
    }
    let by_index = |mut names: HashMap<_, _>| (0..).map_while(|i| names.remove(&i)).collect();
    let names = labels.label_names.or(labels.id2label.map(by_index));
    let names = names.context("config.json has no label_names or id2label")?;
    ensure!(
        names.len() == classes,
        "config.json has {} names for {} classes",
        names.len(),
        classes
    );
    Ok(names)
}
