//! Quantlane's errors inside candle's.

use std::{fmt, io};

use candle_core::Error;
use quantlane::ErrorKind;

/// What sort of input an operation of this crate refused, or `None` for any other error.
///
/// It sees through the backtraces, paths and contexts that candle wraps around an error.
///
/// ```
/// use candle_core::{Context, Device, Error, Tensor};
/// use quantlane_candle::{ErrorKind, error_kind, relu};
///
/// let unsigned = Tensor::new(&[1u32], &Device::Cpu)?;
/// let error = relu(&unsigned).context("in the first layer").unwrap_err();
/// assert_eq!(error_kind(&error), Some(ErrorKind::DType));
/// assert_eq!(error_kind(&Error::msg("something else")), None);
/// # Ok::<(), Error>(())
/// ```
pub fn error_kind(error: &Error) -> Option<ErrorKind> {
    own_cause(error).map(quantlane::Error::kind)
}

fn own_cause(error: &Error) -> Option<&quantlane::Error> {
    let cause: &(dyn std::error::Error + 'static) = match unwrapped(error) {
        Error::Io(error) => error.get_ref()?,
        Error::WrappedContext { wrapped, .. } => wrapped.as_ref(),
        _ => return None,
    };
    cause
        .downcast_ref()
        .or_else(|| own_cause(cause.downcast_ref()?))
}

/// The inverse of [`to_candle`], for `quantlane-model`'s calls back into the adapter.
#[cold]
pub(crate) fn from_candle(op: &'static str, error: &Error) -> quantlane::Error {
    let foreign = || quantlane::Error::new(ErrorKind::Argument, op, unwrapped(error));
    own_cause(error).cloned().unwrap_or_else(foreign)
}

/// Either error, for `quantlane-model`'s generic code: neither crate's converts to the other's.
pub(crate) struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<quantlane::Error> for Failure {
    fn from(error: quantlane::Error) -> Self {
        Self(to_candle(error))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

/// A result with either error, as users have it.
#[inline]
pub(crate) fn lift<T>(result: Result<T, impl Into<Failure>>) -> Result<T, Error> {
    result.map_err(|error| error.into().0)
}

/// `error`, without the variants that only annotate another.
pub(crate) fn unwrapped(mut error: &Error) -> &Error {
    while let Error::Context { inner, .. }
    | Error::WithPath { inner, .. }
    | Error::WithBacktrace { inner, .. } = error
    {
        error = inner;
    }
    error
}

/// Wraps an error from a type that both adapters share, such as [`QParams`](crate::QParams), in
/// candle's. [`error_kind`] still finds its kind.
///
/// ```
/// use quantlane_candle::{ErrorKind, QParams, error_kind, to_candle};
///
/// fn params(scale: f32) -> candle_core::Result<QParams> {
///     QParams::u8(scale, 0).map_err(to_candle)
/// }
/// assert_eq!(params(0.1)?.scale(), 0.1);
/// assert_eq!(error_kind(&params(-1.0).unwrap_err()), Some(ErrorKind::Quantization));
/// # Ok::<(), candle_core::Error>(())
/// ```
#[cold]
pub fn to_candle(error: quantlane::Error) -> Error {
    // Of candle's variants for a foreign error, only `Io` both prints it as it is and lets it be
    // downcast.
    Error::Io(io::Error::new(io::ErrorKind::InvalidInput, error)).bt()
}

/// An error that the adapter finds before it reaches a kernel.
#[cold]
pub(crate) fn refusal(kind: ErrorKind, op: &'static str, message: impl fmt::Display) -> Error {
    to_candle(quantlane::Error::new(kind, op, message))
}
