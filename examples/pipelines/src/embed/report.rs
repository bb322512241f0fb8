//! Prints embeddings, or ranks them against a query.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use quantlane_example_support::printable;
use serde::Serialize;

use super::head::dot;
use crate::text::ranking::Ranking;

/// How many of an embedding's values a person is shown.
const PREVIEW: usize = 4;

pub struct Query {
    pub text: String,
    pub embedding: Vec<f32>,
}

#[derive(Serialize)]
struct Record<'a> {
    input: &'a str,
    embedding: &'a [f32],
    #[serde(skip_serializing_if = "Option::is_none")]
    similarity: Option<f32>,
}

pub struct Report {
    out: BufWriter<StdoutLock<'static>>,
    json: bool,
    query: Option<Query>,
    ranking: Ranking,
}

impl Report {
    pub fn new(json: bool, query: Option<Query>, top: usize) -> Self {
        let ranking = Ranking::new(top);
        Self {
            out: BufWriter::new(io::stdout().lock()),
            json,
            query,
            ranking,
        }
    }

    pub fn add(&mut self, input: String, embedding: &[f32]) -> Result<()> {
        let similarity = self
            .query
            .as_ref()
            .map(|query| dot(&query.embedding, embedding) as f32);
        if self.json {
            serde_json::to_writer(
                &mut self.out,
                &Record {
                    input: &input,
                    embedding,
                    similarity,
                },
            )?;
            writeln!(self.out)?;
        } else if let Some(similarity) = similarity {
            self.ranking.add(similarity, input);
        } else {
            for value in embedding.iter().take(PREVIEW) {
                write!(self.out, "{value:7.4} ")?;
            }
            let input = printable(input);
            writeln!(self.out, "... ({} values)  {input}", embedding.len())?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if let Some(query) = &self.query {
            self.ranking
                .write(&mut self.out, "Closest to", &query.text)?;
        }
        self.out.flush()
    }
}
