//! A seeded BERT, small enough to run unoptimized, in the files that the Hub would give.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::suite::fixtures::Tensors;

/// Not a multiple of any vector's width, so that tails are run too.
pub const HIDDEN: usize = 36;
pub const HEADS: usize = 3;
pub const LAYERS: usize = 2;
pub const EPSILON: f64 = 1e-3;
pub const POSITIONS: usize = 24;
pub const MAX_SEQ_LENGTH: usize = 16;
const INNER: usize = 50;
const SPECIAL: [&str; 4] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"];
pub const WORDS: [&str; 9] = ["the", "a", "cat", "dog", "sat", "ran", "on", "mat", "rain"];

/// The ids of a text made of [`WORDS`], between `[CLS]` and `[SEP]`.
pub fn ids(text: &str) -> Vec<u32> {
    let id = |word: &str| {
        let mut vocabulary = SPECIAL.iter().chain(&WORDS);
        vocabulary
            .position(|known| known.eq_ignore_ascii_case(word))
            .unwrap() as u32
    };
    format!("[CLS] {text} [SEP]")
        .split_whitespace()
        .map(id)
        .collect()
}

pub struct Tiny {
    pub tensors: Tensors,
    /// By file name.
    pub json: BTreeMap<&'static str, Value>,
}

impl Tiny {
    pub fn new() -> Self {
        let json = [
            ("config.json", config()),
            ("tokenizer.json", tokenizer()),
            (
                "sentence_bert_config.json",
                json!({ "max_seq_length": MAX_SEQ_LENGTH }),
            ),
        ];
        Self {
            tensors: tensors(),
            json: json.into(),
        }
    }
}

fn config() -> Value {
    json!({
        "model_type": "bert",
        "hidden_act": "gelu",
        "vocab_size": SPECIAL.len() + WORDS.len(),
        "max_position_embeddings": POSITIONS,
        "type_vocab_size": 2,
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "layer_norm_eps": EPSILON,
    })
}

/// Like MiniLM's, it asks for padding and truncation that must be ignored.
fn tokenizer() -> Value {
    let vocab: BTreeMap<_, u32> = SPECIAL.into_iter().chain(WORDS).zip(0..).collect();
    json!({
        "truncation": { "max_length": 6, "strategy": "LongestFirst", "stride": 0 },
        "padding": {
            "strategy": { "Fixed": 6 }, "direction": "Right",
            "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]",
        },
        "normalizer": { "type": "Lowercase" },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3] },
        "model": {
            "type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    })
}

fn tensors() -> Tensors {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut tensors = BTreeMap::new();
    let mut add = |name: String, shape: &[usize], center: f32, spread: f32| {
        let values =
            (0..shape.iter().product()).map(|_: usize| center + spread * (2.0 * rng.f32() - 1.0));
        tensors.insert(name, (shape.to_vec(), values.collect()));
    };

    let words = SPECIAL.len() + WORDS.len();
    for (table, rows) in [("word", words), ("position", POSITIONS), ("token_type", 2)] {
        add(
            format!("embeddings.{table}_embeddings.weight"),
            &[rows, HIDDEN],
            0.0,
            0.5,
        );
    }
    let mut norms = vec!["embeddings".to_owned()];
    for layer in (0..LAYERS).map(|i| format!("encoder.layer.{i}")) {
        for (name, outputs, inputs) in [
            ("attention.self.query", HIDDEN, HIDDEN),
            ("attention.self.key", HIDDEN, HIDDEN),
            ("attention.self.value", HIDDEN, HIDDEN),
            ("attention.output.dense", HIDDEN, HIDDEN),
            ("intermediate.dense", INNER, HIDDEN),
            ("output.dense", HIDDEN, INNER),
        ] {
            add(
                format!("{layer}.{name}.weight"),
                &[outputs, inputs],
                0.0,
                0.25,
            );
            add(format!("{layer}.{name}.bias"), &[outputs], 0.0, 0.1);
        }
        norms.extend([
            format!("{layer}.attention.output"),
            format!("{layer}.output"),
        ]);
    }
    for name in norms {
        add(format!("{name}.LayerNorm.weight"), &[HIDDEN], 1.0, 0.3);
        add(format!("{name}.LayerNorm.bias"), &[HIDDEN], 0.0, 0.1);
    }
    tensors
}
