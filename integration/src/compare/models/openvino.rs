//! A whole model in OpenVINO, at its best settings.

use std::cell::RefCell;
use std::thread::available_parallelism;

use anyhow::{Context, Result, ensure};

use super::feed::{Feed, OUTPUT, Schedule, Values};
use crate::compare::graphs;
use crate::compare::harness::Contender;
use crate::compare::openvino::Network;

const THREADS: &str = "INFERENCE_NUM_THREADS";

pub fn contender(
    graph: &'static str,
    feed: &Feed,
    schedule: Schedule,
    threads: usize,
) -> Result<Contender> {
    let (cores, runs) = (available_parallelism()?.get(), feed.runs(schedule));
    let mut network =
        load(graph, &runs, schedule, threads).with_context(|| format!("cannot load {graph}"))?;
    let run = match schedule {
        Schedule::Together | Schedule::InTurn => Network::run_in_turn,
        Schedule::SideBySide => Network::run_side_by_side,
    };
    run(&mut network)?;
    let answer = feed.answer(&network.read(OUTPUT, runs[0].batch() * feed.outputs)?);

    let granted: usize = network.property(THREADS)?.parse()?;
    ensure!(
        granted >= threads.min(cores),
        "OpenVINO takes only {granted} of its {threads} threads"
    );
    ensure!(
        available_parallelism()?.get() == cores,
        "OpenVINO has pinned the thread that runs the race"
    );

    let network = RefCell::new(network);
    let call = move || run(&mut network.borrow_mut());
    Contender::new(schedule.way(graph), call, |()| Ok(answer))
}

/// A network with a request for each of `runs`, its inputs filled.
fn load(graph: &str, runs: &[Feed], schedule: Schedule, threads: usize) -> Result<Network> {
    let threads = threads.to_string();
    let (hint, streams) = match schedule {
        Schedule::Together | Schedule::InTurn => ("LATENCY", "1"),
        Schedule::SideBySide => ("THROUGHPUT", threads.as_str()),
    };
    let properties = [
        ("PERFORMANCE_HINT", hint),
        ("NUM_STREAMS", streams),
        (THREADS, &threads),
        // Where the CPU has bf16, the layers that are not int8 would otherwise use it.
        ("INFERENCE_PRECISION_HINT", "f32"),
        // It computes on the caller's thread, which every other contender runs on too.
        ("ENABLE_CPU_PINNING", "NO"),
        // Two virtual cores may be one physical core, of which it would use half.
        ("ENABLE_HYPER_THREADING", "YES"),
    ];
    let Feed { inputs, shape, .. } = &runs[0];
    let shapes = Vec::from_iter(inputs.iter().map(|&(name, _)| (name, &shape[..])));
    let path = graphs::path(&format!("{graph}.xml"))?;
    let mut network = Network::compile(&path, &shapes, &properties, runs.len())?;
    for (request, feed) in runs.iter().enumerate() {
        for (name, values) in &feed.inputs {
            match values {
                Values::F32(values) => network.write(request, name, values)?,
                Values::I64(values) => network.write(request, name, values)?,
            }
        }
    }
    Ok(network)
}
