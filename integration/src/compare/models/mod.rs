//! The rows of whole models: one forward pass on published weights, without decoding or tokenizing.

mod minilm;
mod resnet;

use anyhow::Result;

use self::minilm::MiniLm;
use self::resnet::{RESNET18, RESNET50};
use crate::answer::Tolerance;
use crate::harness::{Case, Contender, Field, Label};
use crate::reference::Reference;

/// A model with its input.
trait Workload: Copy + 'static {
    /// How far any output of our f32 model may be from ONNX Runtime's.
    const F32_TOLERANCE: f32;
    /// The least cosine between an int8 answer, ours or a peer's, and the f32 one.
    const MIN_COSINE: f64;
    const CLASSIFIES: bool;

    fn op(self) -> &'static str;
    fn case(self) -> String;
    fn in_candle(self) -> Result<Ours>;
    fn in_burn(self) -> Result<Ours>;
    fn graphs(self) -> Graphs;
    /// ONNX Runtime on one of those graphs.
    fn in_onnxruntime(self, graph: &'static str, threads: usize) -> Result<Contender>;
}

/// A model in one framework.
struct Ours {
    int8: Contender,
    float: Contender,
}

/// Names that `scripts/compare_graphs.py` knows.
#[derive(Clone, Copy)]
struct Graphs {
    float: &'static str,
    /// Each peer's int8 graphs, of which the fastest counts.
    peers: &'static [(&'static str, &'static [&'static str])],
}

pub fn cases() -> Vec<Case> {
    [
        rows(RESNET18, 1),
        rows(RESNET18, 2),
        rows(RESNET50, 1),
        rows(MiniLm { tokens: 16 }, 1),
        rows(MiniLm { tokens: 128 }, 1),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn rows<W: Workload>(work: W, threads: usize) -> Vec<Case> {
    let frameworks = [
        ("candle", W::in_candle as fn(W) -> Result<Ours>),
        ("burn", W::in_burn),
    ];
    let mut cases = Vec::new();
    for (through, load) in frameworks {
        let label = |peer| Label {
            op: work.op(),
            case: work.case(),
            through,
            threads,
            peer,
        };
        cases.push(Case::new(label("builtin"), move || {
            field(work, load(work)?, |float| Ok(vec![float]))
        }));
        for &(peer, graphs) in work.graphs().peers {
            cases.push(Case::new(label(peer), move || {
                let run = |&graph| work.in_onnxruntime(graph, threads);
                field(work, load(work)?, |_| graphs.iter().map(run).collect())
            }));
        }
    }
    cases
}

/// `theirs` is offered our f32 model, which is the built-in peer.
fn field<W: Workload>(
    work: W,
    ours: Ours,
    theirs: impl FnOnce(Contender) -> Result<Vec<Contender>>,
) -> Result<Field> {
    let expected = work.in_onnxruntime(work.graphs().float, 1)?;
    let reference = Reference {
        expected: expected.answer()?.clone(),
        float: ours.float.answer()?.clone(),
        min_cosine: W::MIN_COSINE,
        classifies: W::CLASSIFIES,
    };
    Ok(Field {
        ours: ours.int8,
        theirs: theirs(ours.float)?,
        tolerance: Tolerance::Absolute(W::F32_TOLERANCE),
        bytes: None,
        layer: None,
        reference: Some(reference),
    })
}
