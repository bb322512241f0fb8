//! Trying a request again, when its failure may pass.

use std::thread;
use std::time::Duration;

use anyhow::{Error, Result, bail};

/// Few and short, since someone with no network should hear of it soon.
const PAUSES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

/// The longest `Retry-After` that is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why one attempt failed.
pub enum Failure {
    /// Another attempt may succeed, no sooner than the given time from now.
    Passing(Error, Duration),
    Lasting(Error),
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
    let mut pauses = PAUSES.into_iter();
    loop {
        let (error, asked) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(error, asked)) => (error, asked),
        };
        if asked > PATIENCE {
            bail!("{error:#}, and asks to try again in {} s", asked.as_secs());
        }
        let Some(pause) = pauses.next() else {
            return Err(error.context(format!("tried {} times", PAUSES.len() + 1)));
        };
        thread::sleep(pause.max(asked));
    }
}
