//! A measured row, as JSON or as a line of the table.

use std::fmt;

use quantlane::Isa;
use serde::Serialize;

use crate::compare::Group;
use crate::compare::harness::{Label, Measurement};

#[derive(Serialize)]
pub struct Row<'a> {
    group: Group,
    #[serde(flatten)]
    label: &'a Label,
    #[serde(flatten)]
    measurement: &'a Measurement,
    isa: String,
}

impl<'a> Row<'a> {
    pub fn new(group: Group, label: &'a Label, measurement: &'a Measurement, isa: Isa) -> Self {
        Self {
            group,
            label,
            measurement,
            isa: isa.to_string(),
        }
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            label, measurement, ..
        } = self;
        let figures = measurement.layer.as_ref().map(|layer| {
            [
                format!("{:.1}", layer.gmacs),
                format!("{:.2}", layer.bytes_per_weight),
                format!("{:.2}%", layer.peer_wrong_share * 100.0),
            ]
        });
        let [gmacs, size, wrong] = figures.unwrap_or_default();
        let errors = measurement.accuracy.as_ref().map(|accuracy| {
            [accuracy.error, accuracy.peer_error].map(|error| format!("{:.2}%", error * 100.0))
        });
        let [error, peer_error] = errors.unwrap_or_default();
        f.write_str(&line([
            label.op,
            &label.case,
            label.through,
            &label.threads.to_string(),
            &format!("{:.2}", measurement.seconds * 1e6),
            &format!("{:.2}", measurement.peer_seconds * 1e6),
            &format!("{:.2}", measurement.speedup),
            &error,
            &peer_error,
            &gmacs,
            &size,
            &wrong,
            &format!("{} ({})", label.peer, measurement.peer_way),
        ]))?;
        match &measurement.fidelity {
            Some(fidelity) => write!(f, "\n    {fidelity}"),
            None => Ok(()),
        }
    }
}

pub fn header() -> String {
    line([
        "op",
        "case",
        "through",
        "threads",
        "ours, us",
        "peer, us",
        "speed-up",
        "our error",
        "peer error",
        "GMAC/s",
        "B/weight",
        "peer wrong",
        "peer",
    ])
}

/// The widths are fixed so that each row can be printed as soon as it is measured.
fn line(cells: [&str; 13]) -> String {
    let [op, case, through, threads, figures @ .., peer] = cells;
    let figures = figures.map(|figure| format!("{figure:>10}")).join(" ");
    format!("{op:20} {case:34} {through:7} {threads:>7} {figures}  {peer}")
}
