//! The methods that differ between adapters only in their types, with their rustdoc.
//!
//! An adapter declares each type, with its own example, and calls a macro inside its `impl`. These
//! names must be in scope there:
//!
//! - `Result<T>`, with the error that the adapter's users see;
//! - `Failure`, its [`Backend::Error`](crate::Backend::Error);
//! - `lift`, which turns a result of the kernels or of the [`Backend`](crate::Backend) into one of those;
//! - `with_context`, which runs a closure on the adapter's [`Context`](quantlane::Context), and lifts its result.

mod file;
mod layers;
mod nn;
mod ops;
mod quantizer;
