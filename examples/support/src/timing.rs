//! Timing of rivals on a machine whose speed drifts.

use std::time::{Duration, Instant};

use anyhow::Result;

/// How a race is run.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How long a contender is timed in each round.
    pub turn: Duration,
    /// Rounds go on for this long.
    pub budget: Duration,
    /// They also go on until there are this many.
    pub min_rounds: usize,
    /// Runs before each turn.
    pub before_turn: fn(),
    /// How long a contender then runs untimed. Even a zero gives it one call.
    pub warm_up: Option<Duration>,
}

impl Pace {
    /// Turns that are long against the clock's resolution, and short against the machine's drift.
    pub const QUICK: Self = Self {
        turn: Duration::from_millis(2),
        budget: Duration::from_millis(400),
        min_rounds: 5,
        before_turn: || (),
        warm_up: None,
    };
}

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
pub fn race<T>(pace: Pace, contenders: &[&dyn Fn() -> Result<T>]) -> Result<Vec<Times>> {
    let mut times = vec![Times(Vec::new()); contenders.len()];
    let (start, mut round) = (Instant::now(), 0);
    while round < pace.min_rounds || start.elapsed() < pace.budget {
        // The first place rotates, so that no contender always inherits the same caches.
        for place in 0..contenders.len() {
            let next = (round + place) % contenders.len();
            (pace.before_turn)();
            if let Some(length) = pace.warm_up {
                turn(contenders[next], length)?;
            }
            times[next].0.push(turn(contenders[next], pace.turn)?);
        }
        round += 1;
    }
    Ok(times)
}

fn turn<T>(contender: &dyn Fn() -> Result<T>, length: Duration) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0);
    while calls == 0 || start.elapsed() < length {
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
