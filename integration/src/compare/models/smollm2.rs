//! SmolLM2-135M, in prefill and decode. No side tokenizes or samples.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Error, Result, ensure};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Device, Module, Tensor};
use candle_models::{Llama, open};
use quantlane::ModelFile;
use quantlane_example_pipelines::generate::{LlamaConfig, Tokens, calibration};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_pipelines::model::Model;
use rayon::prelude::*;
use tokenizers::Tokenizer;

use super::minilm::TEXT;
use super::once;
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::graphs;
use crate::compare::harness::{Case, Contender, Field, Label};
use crate::compare::reference::Reference;
use crate::compare::server::Server;

const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const PREFILL: usize = 256;
const DECODE: usize = 64;
const LONG_PROMPT: usize = 4096;

/// 1e-4 of the largest logit.
const F32_TOLERANCE: f32 = 2e-3;
/// Between int8 and another model: a twentieth of the logits' range.
const LOGIT_TOLERANCE: Tolerance = Tolerance::Absolute(2.0);

#[derive(Clone, Copy, PartialEq)]
enum Task {
    /// The whole prompt in one call.
    Prefill,
    /// One token a call from an empty cache, with the logits of each, as `llama-bench` does.
    Decode,
    /// The same, after a long prompt that is not timed.
    DecodeLate,
    /// From a file that the system has cached to the logits after one token.
    Start,
}

impl Task {
    /// The tokens that are in the cache at the start.
    fn prompt(self) -> usize {
        if self == Self::DecodeLate {
            LONG_PROMPT
        } else {
            0
        }
    }

    /// The tokens of each call.
    fn calls(self) -> Vec<Range<usize>> {
        let (count, each) = match self {
            Self::Prefill => (1, PREFILL),
            Self::Decode | Self::DecodeLate => (DECODE, 1),
            Self::Start => (1, 1),
        };
        (0..count)
            .map(|call| self.prompt() + call * each)
            .map(|start| start..start + each)
            .collect()
    }
}

pub fn cases() -> Vec<Case> {
    let (shared, mut cases) = (Rc::new(OnceCell::new()), Vec::new());
    let mut add = |task, threads, peer, field: fn(&Rc<SmolLm>, Task, usize) -> Result<Field>| {
        let case = match task {
            Task::Prefill => format!("prefill {PREFILL} tokens"),
            Task::Decode => format!("decode {DECODE} tokens"),
            Task::DecodeLate => format!("decode {DECODE} tokens after {LONG_PROMPT}"),
            Task::Start => "load and first token".into(),
        };
        let (label, shared) = (
            Label {
                op: "smollm2",
                case,
                through: "candle",
                threads,
                peer,
            },
            Rc::clone(&shared),
        );
        cases.push(Case::new(label, move || {
            field(
                &once(&shared, || SmolLm::load().map(Rc::new))?,
                task,
                threads,
            )
        }));
    };
    for threads in [1, 2] {
        add(Task::Prefill, threads, "llama.cpp", beside_llama_cpp);
        add(Task::Decode, threads, "llama.cpp", beside_llama_cpp);
        add(Task::Decode, threads, "read", beside_read);
    }
    add(Task::Decode, 1, "candle-q8_0", beside_q8_0);
    add(Task::DecodeLate, 1, "llama.cpp", after_a_prompt);
    add(Task::Start, 2, "builtin", from_the_start);
    cases
}

type Network = RefCell<Box<dyn Model<Tokens>>>;

struct SmolLm {
    config: LlamaConfig,
    ids: Vec<u32>,
    int8: Network,
    float: Network,
}

impl SmolLm {
    fn load() -> Result<Self> {
        let source = Source::resolve(NAME)?;
        let config = LlamaConfig::fetch(&source)?;
        let file = config.read_checkpoint(&source.weights()?)?;
        let mut int8 = open::<Llama>(file.clone(), &config)?;
        int8.quantize(&mut calibration(&source)?.into_iter())?;
        let tokens = Tokenizer::from_file(source.file("tokenizer.json")?)
            .and_then(|tokenizer| tokenizer.encode(TEXT, false));
        let ids = tokens.map_err(Error::from_boxed)?.get_ids().to_vec();
        ensure!(ids.len() >= PREFILL, "the text is too short");
        Ok(Self {
            float: open::<Llama>(file, &config)?.into(),
            int8: int8.into(),
            config,
            ids: ids.into_iter().cycle().take(LONG_PROMPT + DECODE).collect(),
        })
    }

    /// llama.cpp on the graph `name`, ready for `task`.
    fn llama_cpp(&self, name: &str, task: Task, threads: usize) -> Result<Server> {
        let calls = Vec::from_iter(
            std::iter::once(0..task.prompt())
                .chain(task.calls())
                .map(|call| &self.ids[call]),
        );
        Server::start(
            "compare_llama.py",
            &format!("{name}.gguf"),
            threads,
            serde_json::to_string(&calls)?,
        )
    }

    /// The last token's logits.
    fn run(&self, network: &Network, task: Task) -> Result<Vec<f32>> {
        task.calls().into_iter().try_fold(Vec::new(), |_, call| {
            network.borrow_mut().run(&Tokens {
                start: call.start,
                ids: self.ids[call].to_vec(),
                rows: 1,
            })
        })
    }
}

fn answer(logits: Vec<f32>) -> Result<Answer> {
    Ok(Answer::new(&[1, logits.len()], &logits))
}

fn ours(model: &Rc<SmolLm>, task: Task) -> Result<Contender> {
    let model = Rc::clone(model);
    Contender::new("quantlane", move || model.run(&model.int8, task), answer)
}

fn q8_0(model: &SmolLm, task: Task, threads: usize) -> Result<Contender> {
    let mut peer = model.llama_cpp("smollm2-q8_0", task, threads)?;
    let (logits, peer) = (peer.logits()?, RefCell::new(peer));
    Contender::new("Q8_0", move || peer.borrow_mut().run(), |()| answer(logits))
}

/// The two answers are held against each other, since a prompt of this length takes minutes in f32.
fn after_a_prompt(model: &Rc<SmolLm>, task: Task, threads: usize) -> Result<Field> {
    model.int8.borrow_mut().run(&Tokens {
        start: 0,
        ids: model.ids[..task.prompt()].to_vec(),
        rows: 0,
    })?;
    Ok(Field::new(
        ours(model, task)?,
        vec![q8_0(model, task, threads)?],
        LOGIT_TOLERANCE,
    ))
}

/// The saved int8 model beside the checkpoint, which runs in f32.
fn from_the_start(model: &Rc<SmolLm>, task: Task, _: usize) -> Result<Field> {
    let (saved, checkpoint) = (
        graphs::folder()?.join("smollm2-int8"),
        Source::resolve(NAME)?.weights()?,
    );
    model.int8.borrow().to_file()?.save(&saved)?;
    type Read = Box<dyn Fn(&LlamaConfig) -> Result<ModelFile>>;
    let start = |way, read: Read| {
        let model = Rc::clone(model);
        Contender::new(
            way,
            move || {
                model.run(
                    &open::<Llama>(read(&model.config)?, &model.config)?.into(),
                    task,
                )
            },
            answer,
        )
    };
    let ours = start("quantlane", Box::new(move |_| Ok(ModelFile::load(&saved)?)))?;
    Ok(Field::new(
        ours,
        vec![start(
            "f32",
            Box::new(move |config| config.read_checkpoint(&checkpoint)),
        )?],
        LOGIT_TOLERANCE,
    ))
}

fn beside_llama_cpp(model: &Rc<SmolLm>, task: Task, threads: usize) -> Result<Field> {
    let reference = Reference {
        expected: answer(model.llama_cpp("smollm2-f32", task, threads)?.logits()?)?,
        float: answer(model.run(&model.float, task)?)?,
        min_cosine: 0.99,
        classifies: true,
    };
    let theirs = q8_0(model, task, threads)?;
    Ok(Field {
        reference: Some(reference),
        ..Field::new(
            ours(model, task)?,
            vec![theirs],
            Tolerance::Absolute(F32_TOLERANCE),
        )
    })
}

/// The `[outputs, inputs]` of each product that a token takes.
fn products(config: &LlamaConfig) -> Vec<[usize; 2]> {
    let (hidden, inner, [q, k, v]) = (
        config.hidden_size,
        config.intermediate_size,
        config.qkv_widths(),
    );
    let layer = [
        [q + k + v, hidden],
        [hidden, q],
        [2 * inner, hidden],
        [hidden, inner],
    ];
    [
        layer.repeat(config.num_hidden_layers),
        vec![[config.vocab_size, hidden]],
    ]
    .concat()
}

/// A sum over one byte for each weight, once for each token: the most that memory allows.
fn beside_read(model: &Rc<SmolLm>, task: Task, threads: usize) -> Result<Field> {
    let bytes: usize = products(&model.config)
        .iter()
        .map(|[outputs, inputs]| outputs * inputs)
        .sum();
    let words = Vec::from_iter(0..bytes as u64 / 8);
    let pass = move || {
        let parts = std::hint::black_box(&words).par_chunks(words.len().div_ceil(threads));
        parts
            .map(|part| part.iter().fold(0, |all, word| all ^ word))
            .reduce(|| 0, |a, b| a ^ b)
    };
    let read = Contender::yardstick("the weights' bytes", move || {
        Ok(Vec::from_iter((0..DECODE).map(|_| pass())))
    });
    Ok(Field::new(ours(model, task)?, vec![read], Tolerance::Exact))
}

/// Only the products, on seeded weights. candle's quantized Llama does these and more.
fn beside_q8_0(model: &Rc<SmolLm>, task: Task, _: usize) -> Result<Field> {
    let seeded =
        |shape: [usize; 2]| Tensor::from_vec(crate::noise(&shape, 1.0, 0), &shape, &Device::Cpu);
    let prepare = |shape: [usize; 2]| {
        let weights = QTensor::quantize(&seeded(shape)?, GgmlDType::Q8_0)?;
        Ok((QMatMul::from_qtensor(weights)?, seeded([1, shape[1]])?))
    };
    let products = products(&model.config)
        .into_iter()
        .map(prepare)
        .collect::<Result<Vec<_>>>()?;
    let theirs = Contender::yardstick("its products alone", move || {
        let mut all = products.iter().cycle().take(DECODE * products.len());
        Ok(all.try_for_each(|(product, x)| product.forward(x).map(drop))?)
    });
    Ok(Field::new(
        ours(model, task)?,
        vec![theirs],
        Tolerance::Exact,
    ))
}
