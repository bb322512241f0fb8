//! The time that a model spends in Quantlane's operations, where it calls them outside any layer.

use std::cell::Cell;
use std::time::Duration;

thread_local! {
    /// Present while a report runs the model on this thread.
    static SPENT: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// The standard one panics in a browser, where a report's times are zero instead.
#[derive(Clone, Copy)]
pub(crate) struct Instant(Option<std::time::Instant>);

impl Instant {
    pub(crate) fn now() -> Self {
        Self(
            cfg!(not(all(target_family = "wasm", target_os = "unknown")))
                .then(std::time::Instant::now),
        )
    }

    pub(crate) fn elapsed(self) -> Duration {
        self.0.map_or(Duration::ZERO, |start| start.elapsed())
    }
}

/// Runs an `operation`, whose time a report does not count as the framework's.
pub fn timed<R>(operation: impl FnOnce() -> R) -> R {
    let Some(before) = SPENT.get() else {
        return operation();
    };
    let (start, result) = (Instant::now(), operation());
    SPENT.set(Some(before + start.elapsed()));
    result
}

/// Adds up this thread's [`timed`] calls for as long as it lives. It holds the count that it interrupts.
pub(crate) struct Stopwatch(Option<Duration>);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(SPENT.replace(Some(Duration::ZERO)))
    }

    pub(crate) fn elapsed(&self) -> Duration {
        SPENT.get().unwrap_or_default()
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        SPENT.set(self.0);
    }
}
