//! What the shared signatures need to know of errors. Here those are the kernels' own.

pub(crate) type Failure = quantlane::Error;

#[inline]
pub(crate) fn lift<T>(result: quantlane::Result<T>) -> quantlane::Result<T> {
    result
}
