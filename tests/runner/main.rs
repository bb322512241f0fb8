//! Runs the conformance vectors through the kernels and through each adapter.
//!
//! - `QUANTLANE_VECTORS` names a folder to run in place of `tests/vectors`. A relative path starts
//!   at the repository's root.
//! - `QUANTLANE_EXPECT_ISAS` lists, with commas, the instruction sets that must run.
//!
//! To add an operation, give [`case::Op`] a variant. The compiler then points at one `match` in
//! each runner.

#[cfg(feature = "burn")]
mod burn;
#[cfg(feature = "candle")]
mod candle;
mod case;
mod kernels;
// WASI has no temporary folder.
#[cfg(not(target_family = "wasm"))]
mod self_test;
mod value;

use std::io::Write;
use std::path::Path;
use std::{env, io};

use anyhow::{Result, ensure};
use quantlane::{Context, Isa};

use crate::case::Case;

#[test]
fn kernels() -> Result<()> {
    let cases = cases()?;
    let mut ran = Vec::new();
    for &isa in Isa::ALL {
        if isa.is_available() {
            let cx = Context::for_isa(isa)?;
            run(&cx.isa().to_string(), &cases, |case| {
                kernels::run(&cx, case)
            })?;
            ran.push(cx.isa());
        } else {
            report(&format!("skipped {isa}: this CPU lacks it"))?;
        }
    }
    require(&env::var("QUANTLANE_EXPECT_ISAS").unwrap_or_default(), &ran)
}

#[cfg(feature = "candle")]
#[test]
fn candle() -> Result<()> {
    let (cases, skipped): (Vec<_>, Vec<_>) = cases()?.into_iter().partition(candle::can_run);
    report(&format!(
        "skipped in candle, which has no i8: {} cases",
        skipped.len()
    ))?;
    run("candle", &cases, candle::run)
}

#[cfg(feature = "burn")]
#[test]
fn burn() -> Result<()> {
    run("Burn", &cases()?, burn::run)
}

fn cases() -> Result<Vec<Case>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = env::var_os("QUANTLANE_VECTORS").unwrap_or_else(|| "tests/vectors".into());
    case::load(&root.join(folder))
}

/// Runs all the cases before failing, since the pattern of failures says more than the first.
fn run(runner: &str, cases: &[Case], check: impl Fn(&Case) -> Result<()>) -> Result<()> {
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| Some(format!("{}: {:#}", case.name, check(case).err()?)))
        .collect();
    let (failed, total) = (failures.len(), cases.len());
    ensure!(
        failed == 0,
        "{runner} failed {failed} of {total} cases:\n{}",
        failures.join("\n")
    );
    report(&format!("ran {runner}: {total} cases"))
}

fn require(expected: &str, ran: &[Isa]) -> Result<()> {
    for name in expected.split(',').filter(|name| !name.trim().is_empty()) {
        let isa: Isa = name.parse()?;
        ensure!(
            ran.contains(&isa),
            "QUANTLANE_EXPECT_ISAS names {isa}, which did not run"
        );
    }
    Ok(())
}

/// Unlike `println!`, this is shown when the test passes. It starts a line of its own, because the
/// harness may have left one open.
fn report(line: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "\n{line}")?)
}
