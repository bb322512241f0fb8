//! llama.cpp as a peer, in a process that `scripts/bench/compare_llama.py` runs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};

use crate::compare::graphs;

/// A model that has been given its tokens. It sleeps between runs.
pub struct LlamaCpp {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl LlamaCpp {
    /// Loads `name.gguf`. A run starts from an empty cache, and makes each of `calls`.
    pub fn start(name: &str, threads: usize, calls: &[&[u32]]) -> Result<Self> {
        const SCRIPT: &str = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../scripts/bench/compare_llama.py"
        );
        let mut process = graphs::python()?
            .arg(SCRIPT)
            .arg(graphs::path(&format!("{name}.gguf"))?)
            .args([threads.to_string(), serde_json::to_string(calls)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let replies = BufReader::new(process.stdout.take().context("llama.cpp has no output")?);
        Ok(Self { process, replies })
    }

    pub fn run(&mut self) -> Result<()> {
        self.ask("run").map(drop)
    }

    /// Runs, and gives the last token's logits.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(serde_json::from_str(&self.ask("logits")?)?)
    }

    fn ask(&mut self, request: &str) -> Result<String> {
        let requests = self
            .process
            .stdin
            .as_mut()
            .context("llama.cpp has no input")?;
        writeln!(requests, "{request}")?;
        let mut reply = String::new();
        ensure!(
            self.replies.read_line(&mut reply)? > 0,
            "llama.cpp has stopped"
        );
        Ok(reply)
    }
}

impl Drop for LlamaCpp {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends. A failure has shown itself in `ask`.
        let _ = self.process.wait();
    }
}
