//! The rows of whole models: one forward pass on published weights, without decoding or tokenizing.

mod feed;
mod minilm;
mod mobile;
mod onnxruntime;
mod openvino;
mod resnet;
mod smollm2;
mod vit;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use quantlane_example_pipelines::classify::Pixels;

use self::feed::{Feed, Schedule};
use self::minilm::MiniLm;
pub use self::minilm::TEXT;
use self::mobile::InvertedResidual;
use self::resnet::{RESNET18, RESNET50};
use self::vit::Vit;
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::{Case, Contender, Field, Label};
use crate::compare::reference::Reference;

/// A model with its input.
trait Workload: Copy + 'static {
    /// How far any output of our f32 model may be from ONNX Runtime's.
    const F32_TOLERANCE: f32;
    const CLASSIFIES: bool;

    /// The least cosine between an int8 answer, ours or a peer's, and the f32 one.
    fn min_cosine(self) -> f64;
    fn op(self) -> &'static str;
    fn case(self) -> String;
    fn in_candle(self) -> Result<Ours>;
    fn in_burn(self) -> Result<Ours>;
    fn graphs(self) -> Graphs;
    /// The input, as the graphs take it.
    fn feed(self) -> Result<Feed>;
}

/// A model in one framework.
#[derive(Clone)]
struct Ours {
    int8: Contender,
    float: Contender,
}

/// Names that `scripts/bench/compare_graphs.py` knows.
#[derive(Clone, Copy)]
struct Graphs {
    float: &'static str,
    /// In int8. The fastest counts.
    onnxruntime: &'static [&'static str],
    openvino: &'static [&'static str],
}

#[derive(Clone, Copy)]
enum Peer {
    /// Our f32 model, which uses only the framework's operations.
    Builtin,
    OnnxRuntime,
    OpenVino,
}

impl Peer {
    const ALL: &[Self] = &[Self::Builtin, Self::OnnxRuntime, Self::OpenVino];
    const INT8: &[Self] = &[Self::OnnxRuntime, Self::OpenVino];

    fn name(self) -> &'static str {
        match self {
            Self::Builtin => "builtin",
            Self::OnnxRuntime => "onnxruntime",
            Self::OpenVino => "openvino",
        }
    }
}

pub fn cases() -> Vec<Case> {
    [
        rows(RESNET18, 1, Peer::ALL),
        rows(RESNET18, 2, Peer::ALL),
        // A race with f32 would take longer than all of the batch's other rows.
        rows(RESNET18.batched(), 2, Peer::INT8),
        rows(RESNET50, 1, Peer::ALL),
        rows(MiniLm { tokens: 16 }, 1, Peer::ALL),
        rows(MiniLm { tokens: 128 }, 1, Peer::ALL),
        rows(MiniLm { tokens: 512 }, 1, Peer::ALL),
        vec![MiniLm { tokens: 128 }.beside_unrotated()],
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn more_cases() -> Vec<Case> {
    let peers = &[Peer::Builtin, Peer::OnnxRuntime];
    [
        rows(InvertedResidual, 1, peers),
        rows(Vit, 1, Peer::ALL),
        smollm2::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// ResNet-18's checkpoint, a photo, and the model that is written by hand in that `framework`.
pub fn resnet18_by_hand(framework: &str) -> Result<(PathBuf, Pixels, Contender)> {
    let ours = if framework == "burn" {
        RESNET18.in_burn()
    } else {
        RESNET18.in_candle()
    };
    Ok((RESNET18.checkpoint()?, RESNET18.pixels()?, ours?.int8))
}

/// The ids of a text of so many `tokens`, and the MiniLM that is written by hand in candle.
pub fn minilm_by_hand(tokens: usize) -> Result<(Vec<u32>, Contender)> {
    Ok((
        MiniLm { tokens }.ids()?,
        MiniLm { tokens }.in_candle()?.int8,
    ))
}

/// The same ids, and ONNX Runtime's ways to their embedding in int8.
pub fn minilm_in_onnxruntime(tokens: usize) -> Result<(Vec<u32>, Vec<Contender>)> {
    let work = MiniLm { tokens };
    Ok((
        work.ids()?,
        Rivals::new(work, 1).ways(work.graphs().onnxruntime, onnxruntime::contender)?,
    ))
}

fn rows<W: Workload>(work: W, threads: usize, peers: &[Peer]) -> Vec<Case> {
    let frameworks = [
        ("candle", W::in_candle as fn(W) -> Result<Ours>),
        ("burn", W::in_burn),
    ];
    let rivals = Rc::new(Rivals::new(work, threads));
    let mut cases = Vec::new();
    for (through, load) in frameworks {
        let ours = Rc::new(OnceCell::new());
        for &peer in peers {
            let label = Label {
                op: work.op(),
                case: work.case(),
                through,
                threads,
                peer: peer.name(),
            };
            let (rivals, ours) = (Rc::clone(&rivals), Rc::clone(&ours));
            cases.push(Case::new(label, move || {
                rivals.field(once(&ours, || load(work))?, peer)
            }));
        }
    }
    cases
}

/// What the rows of one workload share. Each part is set up by the first row that needs it.
struct Rivals<W> {
    work: W,
    threads: usize,
    expected: OnceCell<Answer>,
    onnxruntime: OnceCell<Vec<Contender>>,
    openvino: OnceCell<Vec<Contender>>,
}

impl<W: Workload> Rivals<W> {
    fn new(work: W, threads: usize) -> Self {
        Self {
            work,
            threads,
            expected: OnceCell::new(),
            onnxruntime: OnceCell::new(),
            openvino: OnceCell::new(),
        }
    }

    fn field(&self, ours: Ours, peer: Peer) -> Result<Field> {
        let graphs = self.work.graphs();
        let expected = once(&self.expected, || {
            let feed = self.work.feed()?;
            let float = onnxruntime::contender(graphs.float, &feed, Schedule::Together, 1)?;
            float.answer().cloned()
        })?;
        let reference = Reference {
            expected,
            float: ours.float.answer()?.clone(),
            min_cosine: self.work.min_cosine(),
            classifies: W::CLASSIFIES,
        };
        let theirs = match peer {
            Peer::Builtin => vec![ours.float],
            Peer::OnnxRuntime => once(&self.onnxruntime, || {
                self.ways(graphs.onnxruntime, onnxruntime::contender)
            })?,
            Peer::OpenVino => once(&self.openvino, || {
                self.ways(graphs.openvino, openvino::contender)
            })?,
        };
        Ok(Field {
            reference: Some(reference),
            ..Field::new(ours.int8, theirs, Tolerance::Absolute(W::F32_TOLERANCE))
        })
    }

    /// Each of a peer's graphs, on each schedule.
    fn ways(
        &self,
        graphs: &[&'static str],
        contender: fn(&'static str, &Feed, Schedule, usize) -> Result<Contender>,
    ) -> Result<Vec<Contender>> {
        let (feed, mut ways) = (self.work.feed()?, Vec::new());
        for graph in graphs {
            for &schedule in feed.schedules() {
                ways.push(contender(graph, &feed, schedule, self.threads)?);
            }
        }
        Ok(ways)
    }
}

/// A clone of what `cell` holds, after `make` has filled it if it was empty.
fn once<T: Clone>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    if let Some(value) = cell.get() {
        return Ok(value.clone());
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value).clone())
}
