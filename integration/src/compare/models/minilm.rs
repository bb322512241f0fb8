//! MiniLM, from the tokens of one text to its pooled embedding.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Error, Result, ensure};
use burn::tensor::Device;
use quantlane::{Outliers, Recipe};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder};
use quantlane_example_pipelines::hub::Source;
use tokenizers::{Tokenizer, TruncationParams};

use super::feed::{Feed, Values};
use super::{Graphs, Ours, Workload};
use crate::answer::{Answer, Tolerance};
use crate::harness::{Case, Contender, Field, Label};

/// Prose, since random tokens would not give the activations that real text does.
pub const TEXT: &str = include_str!("prose.txt");

#[derive(Clone, Copy)]
pub struct MiniLm {
    /// Counting the two special ones.
    pub tokens: usize,
}

fn file(name: &str) -> Result<PathBuf> {
    Source::resolve("sentence-transformers/all-MiniLM-L6-v2")?.file(name)
}

fn config() -> Result<Config> {
    Config::load(file("config.json")?)
}

impl MiniLm {
    fn ids(self) -> Result<Vec<u32>> {
        let encode = |path| {
            let mut tokenizer = Tokenizer::from_file(path)?;
            tokenizer
                .with_padding(None)
                .with_truncation(Some(TruncationParams {
                    max_length: self.tokens,
                    ..TruncationParams::default()
                }))?;
            tokenizer.encode(TEXT, true)
        };
        let tokens = encode(file("tokenizer.json")?).map_err(Error::from_boxed)?;
        ensure!(tokens.len() == self.tokens, "the text is too short");
        Ok(tokens.get_ids().to_vec())
    }

    /// What rotation costs.
    pub fn beside_unrotated(self) -> Case {
        let label = Label {
            op: self.op(),
            case: self.case(),
            through: "candle",
            threads: 1,
            peer: "unrotated",
        };
        Case::new(label, move || {
            let batch = Rc::new(Batch::pack(&[self.ids()?], &config()?)?);
            let with = |recipe| {
                let float =
                    candle_models::bert::Embedder::load(&config()?, &file("model.safetensors")?)?;
                contender("quantlane", float.quantize(recipe)?, Rc::clone(&batch))
            };
            let plain = with(Recipe::new().with_outliers(Outliers::Ignore))?;
            Ok(Field::new(
                with(Recipe::new())?,
                vec![plain],
                Tolerance::Absolute(0.02),
            ))
        })
    }

    fn ours(self, int8: impl Encoder + 'static, float: impl Encoder + 'static) -> Result<Ours> {
        let batch = Rc::new(Batch::pack(&[self.ids()?], &config()?)?);
        Ok(Ours {
            int8: contender("quantlane", int8, Rc::clone(&batch))?,
            float: contender("f32", float, batch)?,
        })
    }
}

fn contender(
    way: &'static str,
    model: impl Encoder + 'static,
    batch: Rc<Batch>,
) -> Result<Contender> {
    let export = |embedding: Vec<f32>| Ok(Answer::new(&[1, embedding.len()], &embedding));
    Contender::new(way, move || model.embed(&batch), export)
}

impl Workload for MiniLm {
    // The embedding has length 1, and only the order of the sums differs.
    const F32_TOLERANCE: f32 = 1e-5;
    const CLASSIFIES: bool = false;

    fn min_cosine(self) -> f64 {
        // The published int8 file averages about 0.99.
        0.98
    }

    fn op(self) -> &'static str {
        "minilm"
    }

    fn case(self) -> String {
        format!("{} tokens", self.tokens)
    }

    fn in_candle(self) -> Result<Ours> {
        let load = || candle_models::bert::Embedder::load(&config()?, &file("model.safetensors")?);
        self.ours(load()?.quantize(Recipe::new())?, load()?)
    }

    fn in_burn(self) -> Result<Ours> {
        let weights = file("model.safetensors")?;
        let float = burn_models::bert::Embedder::load(&config()?, &weights, &Device::flex())?;
        self.ours(float.clone().quantize(Recipe::new())?, float)
    }

    fn graphs(self) -> Graphs {
        Graphs {
            float: "minilm-f32",
            onnxruntime: &["minilm-int8-published", "minilm-int8-optimized"],
            openvino: &["minilm-nncf"],
        }
    }

    fn feed(self) -> Result<Feed> {
        let ids = Vec::from_iter(self.ids()?.into_iter().map(i64::from));
        Ok(Feed {
            inputs: vec![
                ("input_ids", Values::I64(ids)),
                ("attention_mask", Values::I64(vec![1; self.tokens])),
                ("token_type_ids", Values::I64(vec![0; self.tokens])),
            ],
            shape: vec![1, self.tokens],
            outputs: config()?.hidden_size,
        })
    }
}
