//! Trying a request again, when its failure may pass.

use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Error, Result, anyhow};

use crate::cli::warn;

/// Few and short, since someone with no network should hear of it soon.
const PAUSES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

/// The longest `Retry-After` that is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// The Hub counts requests over five minutes, so its limit is lifted within that time.
const RATE_WINDOW: Duration = Duration::from_secs(300);

/// Why one attempt failed.
pub enum Failure {
    /// Another attempt may succeed, no sooner than the given time from now.
    Passing(Error, Duration),
    /// The rate limit is lifted after the given time.
    Limited(Error, Duration),
    Lasting(Error),
}

/// The context of a failure that might have passed, after that many attempts.
#[derive(Debug)]
pub struct GaveUp(usize);

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            1 => write!(f, "tried once"),
            count => write!(f, "tried {count} times"),
        }
    }
}

impl Failure {
    pub fn passing(error: Error) -> Self {
        Self::Passing(error, Duration::ZERO)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

pub fn retry<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut tries = 0;
    loop {
        let (error, asked, patience) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(error, asked)) => (error, asked, PATIENCE),
            Err(Failure::Limited(error, asked)) => (error, asked, RATE_WINDOW),
        };
        let (pause, seconds) = (PAUSES.get(tries), asked.as_secs());
        tries += 1;
        if asked > patience {
            let error = anyhow!("{error:#}, and asks to try again in {seconds} s");
            return Err(error.context(GaveUp(tries)));
        }
        let Some(&pause) = pause else {
            return Err(error.context(GaveUp(tries)));
        };
        if seconds > 0 {
            warn(format_args!("{error:#}: waiting {seconds} s, as it asks"));
        }
        thread::sleep(pause.max(asked));
    }
}
