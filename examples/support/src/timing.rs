//! Timing of rivals on a machine whose speed drifts.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Long against the clock's resolution, and short against the machine's drift.
const TURN: Duration = Duration::from_millis(2);
const BUDGET: Duration = Duration::from_millis(400);
const MIN_ROUNDS: usize = 5;

/// One contender's seconds per call, round by round.
#[derive(Clone, Debug)]
pub struct Times(Vec<f64>);

impl Times {
    /// The median, in seconds.
    pub fn median(&self) -> f64 {
        median(self.0.clone())
    }

    /// How many times faster this is than `rival`: the median of the rounds' ratios, in which
    /// drift cancels.
    pub fn speedup_over(&self, rival: &Self) -> f64 {
        median(
            rival
                .0
                .iter()
                .zip(&self.0)
                .map(|(theirs, ours)| theirs / ours)
                .collect(),
        )
    }
}

/// Times `contenders` in short alternating turns. A call's time includes dropping its result.
///
/// # Errors
/// The first that a contender returns.
pub fn race<T>(contenders: &[&dyn Fn() -> Result<T>]) -> Result<Vec<Times>> {
    let mut times = vec![Times(Vec::new()); contenders.len()];
    let (start, mut round) = (Instant::now(), 0);
    while round < MIN_ROUNDS || start.elapsed() < BUDGET {
        // The first place rotates, so that no contender always inherits the same caches.
        for place in 0..contenders.len() {
            let next = (round + place) % contenders.len();
            times[next].0.push(turn(contenders[next])?);
        }
        round += 1;
    }
    Ok(times)
}

fn turn<T>(contender: &dyn Fn() -> Result<T>) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0);
    while calls == 0 || start.elapsed() < TURN {
        // Doubling keeps the cost of reading the clock out of a very short call's time.
        let batch = calls.max(1);
        for _ in 0..batch {
            std::hint::black_box(contender()?);
        }
        calls += batch;
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(calls))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
