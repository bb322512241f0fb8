//! The threads that operations borrow.

use std::sync::LazyLock;

use quantlane::{Context, Threads};

use crate::error::to_candle;

/// The context of every operation.
#[inline]
fn context() -> quantlane::Result<Context<'static>> {
    Ok(Context::new()?.with_threads(&Rayon))
}

/// Runs a kernel that takes no tensor.
#[inline]
pub(crate) fn with_context<R>(
    kernel: impl FnOnce(&Context) -> quantlane::Result<R>,
) -> candle_core::Result<R> {
    context().and_then(|cx| kernel(&cx)).map_err(to_candle)
}

/// Rayon's current pool. candle's barrier pool will not do: it holds a lock for the length of a
/// call, so a task of its own that called us would deadlock.
struct Rayon;

/// candle's own limit. `get_num_threads` ignores the variable that its elementwise ops obey.
static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    std::env::var("CANDLE_NUM_THREADS")
        .ok()
        .and_then(|count| count.parse().ok())
        .filter(|&count| count > 0)
        .unwrap_or_else(candle_core::utils::get_num_threads)
});

impl Threads for Rayon {
    fn count(&self) -> usize {
        rayon::current_num_threads().min(*LIMIT)
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        rayon::spawn(job);
    }
}
