//! The one error type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of input a call refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, axis or stride does not fit the operation or the buffer.
    Shape,
    /// An index is out of range.
    Index,
    /// A scale or a zero point is unusable.
    Quantization,
    /// The operation does not take this element type.
    DType,
    /// A tensor is not on the CPU.
    Device,
    /// Some other argument is unusable, such as a slope that is not finite.
    Argument,
    /// The result is too large to allocate.
    Allocation,
    /// The instruction set is unknown, or this CPU lacks it.
    Isa,
    /// The call would lose or corrupt a gradient.
    Gradient,
    /// A model file is damaged, foreign or too new, or lacks the entry asked for.
    Format,
    /// A file could not be read or written.
    Io,
}

/// A refused call. The message names the operation, the operand and the offending value.
///
/// For [`ErrorKind::Io`], `source` is the system's [`io::Error`]. The message quotes it too.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    op: &'static str,
    message: String,
    /// It is never changed, so a panic cannot leave it half done.
    source: Option<Arc<AssertUnwindSafe<io::Error>>>,
}

impl Error {
    /// One that reads `op: message`, for code that builds on these operations.
    #[cold]
    pub fn new(kind: ErrorKind, op: &'static str, message: impl fmt::Display) -> Self {
        error(kind, op, message)
    }

    /// What sort of input was refused.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message, without the operation.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// Puts `subject` before the message, for a caller that knows what was being worked on.
    #[must_use]
    #[doc(hidden)]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.op, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0.source.as_ref()?.0)
    }
}

/// Builds an error that reads `op: message`.
#[cold]
pub(crate) fn error(kind: ErrorKind, op: &'static str, message: impl fmt::Display) -> Error {
    let message = message.to_string();
    Error(Box::new(Details {
        kind,
        op,
        message,
        source: None,
    }))
}

/// Builds an error that reads `op: action: cause`, and has `cause` as its source.
#[cold]
pub(crate) fn io_error(op: &'static str, action: &str, cause: io::Error) -> Error {
    let mut error = error(ErrorKind::Io, op, format_args!("{action}: {cause}"));
    error.0.source = Some(Arc::new(AssertUnwindSafe(cause)));
    error
}

/// Returns early with an error: `bail!(Shape, op, "x has rank {rank}")`.
macro_rules! bail {
    ($kind:ident, $op:expr, $($message:tt)+) => {
        return Err($crate::error::error($crate::error::ErrorKind::$kind, $op, format_args!($($message)+)))
    };
}
pub(crate) use bail;
