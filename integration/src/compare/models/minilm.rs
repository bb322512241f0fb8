//! MiniLM, from the tokens of one text to its pooled embedding.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::{Error, Result, ensure};
use quantlane::{Outliers, Recipe};
use quantlane_example_pipelines::embed::{Batch, Config, read_bert};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_pipelines::model::Open;
use tokenizers::{Tokenizer, TruncationParams};

use super::feed::{Feed, Values};
use super::{Graphs, Ours, Workload};
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::{Case, Contender, Field, Label};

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
    pub fn ids(self) -> Result<Vec<u32>> {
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
            let with =
                |recipe| self.contender(candle_models::open::<candle_models::Bert>, Some(recipe));
            let plain = with(Recipe::new().with_outliers(Outliers::Ignore))?;
            Ok(Field::new(
                with(Recipe::new())?,
                vec![plain],
                Tolerance::Absolute(0.02),
            ))
        })
    }

    fn ours(self, open: Open<Config, Batch>) -> Result<Ours> {
        Ok(Ours {
            int8: self.contender(open, Some(Recipe::new()))?,
            float: self.contender(open, None)?,
        })
    }

    /// In int8 by `recipe`, or else in f32.
    fn contender(self, open: Open<Config, Batch>, recipe: Option<Recipe>) -> Result<Contender> {
        let config = config()?;
        let mut model = open(read_bert(&config, &file("model.safetensors")?)?, &config)?;
        let mut way = "f32";
        if let Some(recipe) = recipe {
            model.configure("*", recipe)?;
            model.quantize(&mut std::iter::empty())?;
            way = "quantlane";
        }
        let (model, batch) = (RefCell::new(model), Batch::pack(&[self.ids()?], &config)?);
        let embed = move || Ok(batch.pool(&model.borrow_mut().run(&batch)?));
        let export = |embedding: Vec<f32>| Ok(Answer::new(&[1, embedding.len()], &embedding));
        Contender::new(way, embed, export)
    }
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
        self.ours(candle_models::open::<candle_models::Bert>)
    }

    fn in_burn(self) -> Result<Ours> {
        self.ours(burn_models::open::<burn_models::Bert>)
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
