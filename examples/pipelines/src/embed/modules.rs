//! Reads the modules of a sentence-transformers model, which `modules.json` lists.

use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use super::head::{Activation, Dense, Head, Pooling};
use crate::hub::{Source, Weights};
use crate::json::{Json, read_text};

const MODULES: &str = "modules.json";

/// The older way to choose the pooling, in the order in which the results are joined.
const POOLING_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::Cls),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLen),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::LastToken),
];

/// What a module reads and writes, which is the pooled embedding unless these say otherwise.
const FEATURE_KEYS: [&str; 2] = ["module_input_name", "module_output_name"];

/// The settings of the Transformer module are in `sentence_NAME_config.json`, for the first of
/// these that the model has.
const TRANSFORMER_NAMES: [&str; 7] = [
    "bert",
    "roberta",
    "distilbert",
    "camembert",
    "albert",
    "xlm-roberta",
    "xlnet",
];

/// What a model's modules ask for.
#[derive(Default)]
pub struct Modules {
    /// Whether it has a `modules.json`.
    pub listed: bool,
    pub max_seq_length: Option<usize>,
    pub do_lower_case: bool,
    pub head: Head,
    /// Whether the pooling leaves out the tokens of a prompt.
    pub excludes_prompt: bool,
    /// Whether the last module scales to length 1.
    pub normalized: bool,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Modules {
    pub fn fetch(source: &Source) -> Result<Self> {
        let mut modules = Self::default();
        let Some(path) = source.optional_file(MODULES)? else {
            // Part of a model may have been copied, and what there is of it still holds.
            modules.read_transformer(source, &TRANSFORMER_NAMES[..1])?;
            modules.read_pooling(&Json::fetch_optional(source, "1_Pooling/config.json")?)?;
            return Ok(modules);
        };
        modules.listed = true;
        let list: Vec<Module> = serde_json::from_str(&read_text(&path)?).context(MODULES)?;
        for (place, module) in list.iter().enumerate() {
            let Module { path, class } = module;
            let config = || module.file("config.json");
            match (place, class_name(class, "sentence_transformers.")) {
                (0, "Transformer") => {
                    ensure!(
                        path.is_empty(),
                        "{MODULES}: a Transformer in the subfolder {path:?} is not supported"
                    );
                    modules.read_transformer(source, &TRANSFORMER_NAMES)?;
                }
                (1, "Pooling") => modules.read_pooling(&Json::fetch(source, &config()?)?)?,
                (2.., "Dense") => {
                    let layer = module.read_dense(source, modules.normalized)?;
                    modules.head.layers.push(layer);
                    modules.normalized = false;
                }
                (2.., "Normalize") => {
                    check_features(&Json::fetch_optional(source, &config()?)?, &[])?;
                    modules.normalized = true;
                }
                (2.., "Dropout") => {}
                _ => bail!(
                    "{MODULES}: module {place} is {class:?}, but only a Transformer, a Pooling and \
                     then Dense, Normalize or Dropout modules are supported"
                ),
            }
        }
        ensure!(list.len() > 1, "{MODULES} lists no Pooling module");
        Ok(modules)
    }

    fn read_transformer(&mut self, source: &Source, names: &[&str]) -> Result<()> {
        for name in names {
            let json = Json::fetch_optional(source, &format!("sentence_{name}_config.json"))?;
            if json.keys().next().is_none() {
                continue;
            }
            let text = json!({ "method": "forward", "method_output_name": "last_hidden_state" });
            json.expect("transformer_task", "feature-extraction")?;
            json.expect("modality_config", json!({ "text": text }))?;
            json.expect("module_output_name", "token_embeddings")?;
            self.max_seq_length = json.get("max_seq_length")?;
            self.do_lower_case = json.get("do_lower_case")?.unwrap_or(false);
            return json.refuse_all_but(&[
                "transformer_task",
                "modality_config",
                "module_output_name",
                "max_seq_length",
                "do_lower_case",
                // These two choose how the same answer is computed.
                "backend",
                "unpad_inputs",
            ]);
        }
        Ok(())
    }

    fn read_pooling(&mut self, json: &Json) -> Result<()> {
        let mut known = vec![
            "embedding_dimension",
            "word_embedding_dimension",
            "pooling_mode",
            "include_prompt",
        ];
        let mut flagged = Vec::new();
        for (key, pooling) in POOLING_FLAGS {
            known.push(key);
            if json.get(key)?.unwrap_or(false) {
                flagged.push(pooling);
            }
        }
        if json.value["pooling_mode"].is_string() {
            self.head.pooling = vec![json.require("pooling_mode")?];
        } else if let Some(modes) = json.get("pooling_mode")? {
            self.head.pooling = modes;
        } else if !flagged.is_empty() {
            self.head.pooling = flagged;
        }
        self.excludes_prompt = !json.get("include_prompt")?.unwrap_or(true);
        json.refuse_all_but(&known)
    }
}

impl Module {
    fn file(&self, name: &str) -> Result<String> {
        let path = &self.path;
        let mut parts = Path::new(path).components();
        ensure!(
            !path.is_empty() && parts.all(|part| matches!(part, Component::Normal(_))),
            "{MODULES}: the path {path:?} is not a folder inside the model"
        );
        Ok(format!("{}/{name}", path.trim_end_matches('/')))
    }

    fn read_dense(&self, source: &Source, normalize_input: bool) -> Result<Dense> {
        let json = Json::fetch(source, &self.file("config.json")?)?;
        check_features(
            &json,
            &["in_features", "out_features", "bias", "activation_function"],
        )?;
        let class: Option<String> = json.get("activation_function")?;
        let activation = match class.as_deref().map(|class| class_name(class, "torch.nn.")) {
            None | Some("Tanh") => Activation::Tanh,
            Some("Identity") => Activation::Identity,
            Some("ReLU") => Activation::Relu,
            Some(_) => bail!(
                "{}: activation_function is {}, but only Tanh, Identity and ReLU are supported",
                json.name,
                json.value["activation_function"]
            ),
        };
        let (outputs, inputs) = (json.require("out_features")?, json.require("in_features")?);
        ensure!(inputs > 0, "{}: in_features is 0", json.name);

        let file = self.file("model.safetensors")?;
        let weights = Weights::load(source.file(&file)?)?;
        let get = |name, shape: &[usize]| weights.get(name, shape).with_context(|| file.clone());
        Ok(Dense {
            name: self.path.clone(),
            normalize_input,
            activation,
            weight: get("linear.weight", &[outputs, inputs])?,
            bias: if json.get("bias")?.unwrap_or(true) {
                get("linear.bias", &[outputs])?
            } else {
                vec![0.0; outputs]
            },
        })
    }
}

/// Refuses a module that does not work on the pooled embedding, or has keys beside the `known`.
fn check_features(json: &Json, known: &[&str]) -> Result<()> {
    for key in FEATURE_KEYS {
        json.expect(key, "sentence_embedding")?;
    }
    json.refuse_all_but(&[known, &FEATURE_KEYS].concat())
}

/// The last part of a Python class's path, which outlasts moves within `package`. It is empty for
/// a class from anywhere else.
fn class_name<'a>(class: &'a str, package: &str) -> &'a str {
    let inside = class.strip_prefix(package);
    inside
        .and_then(|path| path.rsplit('.').next())
        .unwrap_or("")
}
