//! A peer in a Python process of its own: llama.cpp or CTranslate2.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};

use crate::compare::graphs;

/// A model that has been given its input. It sleeps between runs.
pub struct Server {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Server {
    /// Has that `script` of `scripts/bench` load the graph `model`. The script says what its `input` is.
    pub fn start(
        script: &str,
        model: &str,
        threads: usize,
        input: impl AsRef<OsStr>,
    ) -> Result<Self> {
        let mut process = graphs::python()?
            .arg(format!(
                "{}/../scripts/bench/{script}",
                env!("CARGO_MANIFEST_DIR")
            ))
            .arg(graphs::path(model)?)
            .arg(threads.to_string())
            .arg(input)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let replies = BufReader::new(process.stdout.take().context("the peer has no output")?);
        Ok(Self { process, replies })
    }

    pub fn run(&mut self) -> Result<()> {
        self.ask("run").map(drop)
    }

    /// Runs, and gives the logits.
    pub fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(serde_json::from_str(&self.ask("logits")?)?)
    }

    fn ask(&mut self, request: &str) -> Result<String> {
        writeln!(
            self.process
                .stdin
                .as_mut()
                .context("the peer has no input")?,
            "{request}"
        )?;
        let mut reply = String::new();
        ensure!(
            self.replies.read_line(&mut reply)? > 0,
            "the peer has stopped"
        );
        Ok(reply)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends. A failure has shown itself in `ask`.
        let _ = self.process.wait();
    }
}
