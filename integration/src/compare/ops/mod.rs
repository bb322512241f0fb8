//! The rows of the five operations.

mod burn;
mod candle;
mod kernel;
mod workload;

use anyhow::Result;

use self::workload::{Op, Variant, Workload};
use crate::compare::harness::{Case, Field, Label};

const MEDIUM: &[usize] = &[1024, 1024];

/// One operation of each of the five kinds.
const FIVE: [Op; 5] = [
    Op::LeakyRelu,
    Op::SubSaturate,
    Op::QuantizedAdd,
    Op::ScatterAdd,
    Op::InterleaveU8,
];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for work in Op::ALL.into_iter().flat_map(workloads) {
        cases.extend(beside_builtins(&work, 1));
    }
    for op in FIVE {
        cases.extend(beside_builtins(&op.on(MEDIUM), 2));
    }
    cases.extend(Op::ALL.map(|op| beside_copy(&op.on(&[4096, 4096]))));
    for op in [Op::LeakyRelu, Op::QuantizedAdd, Op::ScatterAdd] {
        cases.extend([1, 2].map(|threads| {
            let set_up = move |work: &Workload| kernel::beside_onnxruntime(work, threads);
            case(&op.on(MEDIUM), "kernel", threads, "onnxruntime", set_up)
        }));
    }
    cases
}

/// Square tensors of 64 to 64 Mi elements.
pub fn sweep() -> Vec<Case> {
    let sizes = |op: Op| (3..=13).map(move |power| beside_copy(&op.on(&[1 << power; 2])));
    FIVE.into_iter().flat_map(sizes).collect()
}

/// The easy sizes, then the awkward layouts and types that apply to `op`.
fn workloads(op: Op) -> Vec<Workload> {
    let medium = |variant| op.on(MEDIUM).with(variant);
    let broadcast = |a: &[usize], b: &[usize]| op.on(a).with(Variant::Broadcast(b.to_vec()));
    let mut all = vec![
        op.on(&[8, 8]),
        op.on(&[64, 256]),
        op.on(MEDIUM),
        medium(Variant::Transposed),
    ];
    match op {
        Op::Relu | Op::LeakyRelu => all.extend([Variant::F16, Variant::Bf16].map(medium)),
        Op::SubU8 | Op::QuantizedAdd => all.extend([
            medium(Variant::BothTransposed),
            broadcast(MEDIUM, &[1]),
            broadcast(&[1024, 1024, 3], &[3]),
            broadcast(&[64, 56, 56], &[64, 1, 1]),
        ]),
        Op::SubSaturate => {}
        Op::ScatterAdd => {
            all.extend([Variant::BothTransposed, Variant::F16, Variant::Bf16].map(medium));
            all.extend([1, 2, 3, 4, 8, 16].map(|row| op.on(&[16384, row])));
        }
        Op::InterleaveU8 | Op::InterleaveF32 => all.push(op.on(&[262_144, 3])),
    }
    all
}

fn beside_builtins(work: &Workload, threads: usize) -> [Case; 2] {
    [
        case(work, "candle", threads, "builtin", candle::beside_builtins),
        case(work, "burn", threads, "builtin", burn::beside_builtins),
    ]
}

fn beside_copy(work: &Workload) -> Case {
    case(work, "kernel", 1, "copy", kernel::beside_copy)
}

fn case(
    work: &Workload,
    through: &'static str,
    threads: usize,
    peer: &'static str,
    set_up: impl Fn(&Workload) -> Result<Field> + 'static,
) -> Case {
    let label = Label {
        op: work.op.name(),
        case: work.to_string(),
        through,
        threads,
        peer,
    };
    let work = work.clone();
    Case::new(label, move || set_up(&work))
}
