//! Prints embeddings, or ranks them against a query.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use quantlane_example_support::printable;
use serde::Serialize;

/// How many of an embedding's values a person is shown.
const PREVIEW: usize = 4;

/// The cosine between two embeddings, which have length 1.
pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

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
        let ranking = Ranking {
            top,
            seen: 0,
            best: Vec::new(),
        };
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
            .map(|query| cosine(&query.embedding, embedding) as f32);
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
        if let Some(query) = self.query.as_ref().filter(|_| self.ranking.seen > 0) {
            self.ranking.prune();
            let Ranking { seen, best, .. } = &self.ranking;
            writeln!(
                self.out,
                "Closest to {:?} ({} of {seen}):",
                query.text,
                best.len()
            )?;
            for (similarity, text) in best {
                writeln!(self.out, "{similarity:7.4}  {}", printable(text))?;
            }
        }
        self.flush()
    }
}

/// The `top` most similar texts, in memory for twice as many.
struct Ranking {
    top: usize,
    seen: u64,
    best: Vec<(f32, String)>,
}

impl Ranking {
    fn add(&mut self, similarity: f32, text: String) {
        self.seen += 1;
        self.best.push((similarity, text));
        if self.best.len() / 2 >= self.top {
            self.prune();
        }
    }

    /// The sort is stable, so ties stay in the order of the input.
    fn prune(&mut self) {
        self.best.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.best.truncate(self.top);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranking_stays_small_and_keeps_the_earliest_of_the_best() {
        let mut ranking = Ranking {
            top: 3,
            seen: 0,
            best: Vec::new(),
        };
        for i in 0..1000_u16 {
            ranking.add(f32::from(i % 100), i.to_string());
            assert!(ranking.best.len() <= 6);
        }
        ranking.prune();
        assert_eq!(
            ranking.best,
            ["99", "199", "299"].map(|text| (99.0, text.to_owned()))
        );
    }
}
