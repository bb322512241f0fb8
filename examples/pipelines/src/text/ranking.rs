//! The best few of a stream of scored texts.

use std::io::{self, Write};

use quantlane_example_support::printable;

/// The `top` texts with the highest scores, in memory for twice as many.
pub struct Ranking {
    top: usize,
    seen: u64,
    best: Vec<(f32, String)>,
}

impl Ranking {
    pub fn new(top: usize) -> Self {
        Self {
            top,
            seen: 0,
            best: Vec::new(),
        }
    }

    pub fn add(&mut self, score: f32, text: String) {
        self.seen += 1;
        self.best.push((score, text));
        if self.best.len() / 2 >= self.top {
            self.prune();
        }
    }

    /// Prints them under a heading that starts with `title`, unless there are none.
    pub fn write(mut self, mut out: impl Write, title: &str, query: &str) -> io::Result<()> {
        self.prune();
        if self.seen > 0 {
            writeln!(
                out,
                "{title} {query:?} ({} of {}):",
                self.best.len(),
                self.seen
            )?;
        }
        for (score, text) in self.best {
            writeln!(out, "{score:7.4}  {}", printable(text))?;
        }
        Ok(())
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
        let mut ranking = Ranking::new(3);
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
