//! Refusals.

use quantlane::Result;

/// What errors call the steps, and the layers that have no operation of their own.
pub(crate) const OP: &str = "Quantizer";

/// What they call a compiled model.
pub(crate) const COMPILED: &str = "Compiled";

/// Returns early with an error: `bail!(Shape, op, "x has rank {rank}")`.
macro_rules! bail {
    ($kind:ident, $op:expr, $($message:tt)+) => {
        return Err(quantlane::Error::new(quantlane::ErrorKind::$kind, $op, format_args!($($message)+)).into())
    };
}
pub(crate) use bail;

/// An empty vector with room for `len` elements, or an error in place of an abort.
pub(crate) fn reserved<T>(op: &'static str, len: usize) -> Result<Vec<T>> {
    let mut data = Vec::new();
    if data.try_reserve_exact(len).is_err() {
        bail!(Allocation, op, "{len} elements are too many to allocate");
    }
    Ok(data)
}

/// `len` zeros, as [`reserved`].
pub(crate) fn zeroed(op: &'static str, len: usize) -> Result<Vec<f32>> {
    let mut data = reserved(op, len)?;
    data.resize(len, 0.0);
    Ok(data)
}
