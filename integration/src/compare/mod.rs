//! Measures Quantlane beside its peers. Run it through `scripts/compare`, which supplies
//! ONNX Runtime and OpenVINO.

#![allow(
    missing_docs,
    reason = "it is public only for the program in `integration/outside`"
)]

mod answer;
mod graphs;
mod harness;
mod layers;
pub mod models;
mod onnx;
mod openvino;
mod ops;
mod pairs;
mod reference;
mod report;
mod server;
mod threads;
mod unchanged;
pub mod ways;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use quantlane::Isa;
use serde::Serialize;

pub use self::answer::Answer;
pub use self::harness::{Case, Contender, Field, Label};
use self::report::Row;
pub use self::server::Server;
pub use self::unchanged::beside;

/// A group's rows whose models are fetched as source code.
type Outside = fn(Group) -> Vec<Case>;

/// Measures Quantlane beside each peer, after checking that they give the same answer.
#[derive(Parser)]
#[command(after_help = "Set QUANTLANE_ISA to force an instruction set.")]
struct Arguments {
    /// What to measure [default: every group]
    group: Option<Group>,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,

    /// Run only the rows whose "op case through peer" contains TEXT
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    filter: String,

    /// Measure the kernels beside a copy at every size, in place of the usual rows
    #[arg(long)]
    sweep: bool,

    /// Marks the child process that runs the rows with this many threads
    #[arg(long, hide = true)]
    child_threads: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    /// The five operations
    Ops,
    /// The int8 products and layers
    Layers,
    /// ResNet and MiniLM, on their published weights
    Models,
    /// ViT, SmolLM2, a mobile block, and the operations that they need
    MoreModels,
    /// Models that nobody rewrites
    Unchanged,
}

impl Arguments {
    fn cases(&self, outside: Outside) -> Vec<(Group, Case)> {
        let groups = match &self.group {
            Some(group) => std::slice::from_ref(group),
            None => Group::value_variants(),
        };
        let of = |group| {
            let mut cases = match group {
                Group::Ops if self.sweep => return ops::sweep(),
                _ if self.sweep => return Vec::new(),
                Group::Ops => ops::cases(),
                Group::Layers => layers::cases(),
                Group::Models => models::cases(),
                Group::MoreModels => {
                    Vec::from_iter(pairs::cases().into_iter().chain(models::more_cases()))
                }
                Group::Unchanged => unchanged::cases(),
            };
            cases.extend(outside(group));
            cases
        };
        groups
            .iter()
            .flat_map(|&group| of(group).into_iter().map(move |case| (group, case)))
            .filter(|(_, case)| case.label.to_string().contains(&self.filter))
            .collect()
    }
}

pub fn main(outside: Outside) -> ExitCode {
    let arguments = Arguments::parse();
    quantlane_example_support::exit_status(match arguments.child_threads {
        Some(threads) => measure(&arguments, arguments.cases(outside), threads),
        None => supervise(&arguments, &arguments.cases(outside)),
    })
}

/// The frameworks size their pools once, so each thread count needs a process of its own.
fn supervise(arguments: &Arguments, cases: &[(Group, Case)]) -> Result<()> {
    ensure!(!cases.is_empty(), "no row matches {:?}", arguments.filter);
    let isa = Isa::selected()?;
    if !arguments.json {
        writeln!(
            io::stdout(),
            "Instruction set: {isa}\n\n{}",
            report::header()
        )?;
    }
    let counts: BTreeSet<_> = cases.iter().map(|(_, case)| case.label.threads).collect();
    let mut passed = true;
    for count in counts.iter().map(usize::to_string) {
        let status = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .args(["--child-threads", &count])
            .env("RAYON_NUM_THREADS", &count)
            .env("CANDLE_NUM_THREADS", &count)
            .status()?;
        passed &= status.success();
    }
    ensure!(passed, "the comparison is incomplete");
    Ok(())
}

fn measure(arguments: &Arguments, cases: Vec<(Group, Case)>, threads: usize) -> Result<()> {
    let isa = Isa::selected()?;
    let mut failures = 0;
    // Each case is dropped once it is measured, and with the last of them the model they share.
    for (group, case) in cases
        .into_iter()
        .filter(|(_, case)| case.label.threads == threads)
    {
        match case.measure() {
            Ok(measurement) => {
                let row = Row::new(group, &case.label, &measurement, isa);
                let line = if arguments.json {
                    serde_json::to_string(&row)?
                } else {
                    row.to_string()
                };
                writeln!(io::stdout(), "{line}")?;
            }
            Err(error) => {
                eprintln!("{}: {error:#}", case.label);
                failures += 1;
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the {threads}-thread rows failed"
    );
    Ok(())
}
