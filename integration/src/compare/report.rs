//! A measured row, as JSON or as a line of the table.

use std::fmt;

use quantlane::Isa;
use serde::Serialize;

use crate::harness::{Label, Measurement};

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    label: &'a Label,
    #[serde(flatten)]
    measurement: &'a Measurement,
    isa: String,
}

impl<'a> Row<'a> {
    pub fn new(label: &'a Label, measurement: &'a Measurement, isa: Isa) -> Self {
        Self {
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
        f.write_str(&line([
            label.op,
            &label.case,
            label.through,
            &label.threads.to_string(),
            &format!("{:.2}", measurement.seconds * 1e6),
            &format!("{:.2}", measurement.peer_seconds * 1e6),
            &format!("{:.2}", measurement.speedup),
            &format!("{} ({})", label.peer, measurement.peer_way),
        ]))
    }
}

pub fn header() -> String {
    line([
        "op", "case", "through", "threads", "ours, us", "peer, us", "speed-up", "peer",
    ])
}

/// The widths are fixed so that each row can be printed as soon as it is measured.
fn line([op, case, through, threads, ours, theirs, speedup, peer]: [&str; 8]) -> String {
    format!(
        "{op:20} {case:26} {through:7} {threads:>7} {ours:>10} {theirs:>10} {speedup:>8}  {peer}"
    )
}
