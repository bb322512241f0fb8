//! The instruction set and the threads that operations run on.

use quantlane::{Context, Result};

/// The selected instruction set, with the pool that Flex's own operations use.
#[inline]
pub(crate) fn context() -> Result<Context<'static>> {
    let cx = Context::new()?;
    #[cfg(feature = "rayon")]
    let cx = cx.with_threads(&Rayon);
    Ok(cx)
}

/// Runs a kernel that takes no tensor.
pub(crate) fn with_context<R>(kernel: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
    kernel(&context()?)
}

#[cfg(feature = "rayon")]
struct Rayon;

#[cfg(feature = "rayon")]
impl quantlane::Threads for Rayon {
    fn count(&self) -> usize {
        rayon::current_num_threads()
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        rayon::spawn(job);
    }
}
