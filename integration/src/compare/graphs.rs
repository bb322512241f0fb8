//! The peers' graphs, which Python writes and which are kept between runs.
//!
//! `QUANTLANE_GRAPHS` names their folder, and `QUANTLANE_PYTHON` a Python that can run
//! `scripts/bench/compare_graphs.py`. `scripts/compare` empties the folder when it is out of date.

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The path of the graph `file`, which is written first if it is missing.
pub fn path(file: &str) -> Result<PathBuf> {
    const SCRIPT: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../scripts/bench/compare_graphs.py"
    );
    let path = folder()?.join(file);
    if !path.exists() {
        let status = python()?
            .arg(SCRIPT)
            .arg(&path)
            // Standard output is for the rows alone.
            .stdout(std::io::stderr())
            .status()?;
        ensure!(status.success(), "cannot write {path:?}");
    }
    Ok(path)
}

/// The bytes of a model that is given in ONNX's textual syntax.
pub fn assemble(text: &str) -> Result<Vec<u8>> {
    const ASSEMBLE: &str = "import sys, onnx.parser as parser; \
        sys.stdout.buffer.write(parser.parse_model(sys.stdin.read()).SerializeToString())";
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
    let path = folder()?.join(format!("{hash:016x}.onnx"));
    if let Ok(model) = fs::read(&path) {
        return Ok(model);
    }
    let mut python = python()?
        .args(["-c", ASSEMBLE])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let stdin = python.stdin.as_mut().context("Python has no input")?;
    stdin.write_all(text.as_bytes())?;
    let output = python.wait_with_output()?;
    ensure!(output.status.success(), "Python fails");
    // An interrupted run must not leave half a graph to be taken for a whole one.
    let partial = path.with_extension("partial");
    fs::write(&partial, &output.stdout)
        .and_then(|()| fs::rename(&partial, &path))
        .with_context(|| format!("cannot write {path:?}"))?;
    Ok(output.stdout)
}

pub fn folder() -> Result<PathBuf> {
    setting("QUANTLANE_GRAPHS").map(PathBuf::from)
}

pub fn python() -> Result<Command> {
    Ok(Command::new(setting("QUANTLANE_PYTHON")?))
}

/// A variable that `scripts/compare` sets.
pub fn setting(name: &str) -> Result<OsString> {
    std::env::var_os(name).with_context(|| format!("{name} is not set; run scripts/compare"))
}
