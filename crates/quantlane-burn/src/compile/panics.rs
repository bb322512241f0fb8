//! Burn reports bad input by a panic, and so does its graph capture. Here those become errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use quantlane::{Error, ErrorKind, Result};

pub(super) const OP: &str = "Compiled";

thread_local! {
    /// Whether this thread's panics will be caught here, and so are not to be printed.
    static CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and gives the message of its panic if it has one.
fn catch<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    static HOOK: Once = Once::new();
    // A thread that is unwinding may not change the hook.
    if !HOOK.is_completed() && !std::thread::panicking() {
        HOOK.call_once(|| {
            let print = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !CAUGHT.get() {
                    print(info);
                }
            }));
        });
    }
    let (outer, result) = (
        CAUGHT.replace(true),
        panic::catch_unwind(AssertUnwindSafe(work)),
    );
    CAUGHT.set(outer);
    result.map_err(|payload| {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Vec::from_iter(text.unwrap_or("a panic").split_whitespace()).join(" ")
    })
}

/// Runs `work`, in which Burn's operations may refuse their operands.
pub(super) fn run<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch(work).unwrap_or_else(|cause| {
        Err(Error::new(
            ErrorKind::Argument,
            OP,
            format_args!("an operation of Burn's failed: {cause}"),
        ))
    })
}

/// What is wrong with a model whose run differs from the last, or changes the model.
pub(super) const STATE: &str = "the model keeps something between calls, which a plan would hold as it is now. Have the closure take it and return it, as tensors or as a `usize`";

/// Runs a user's closure on tensors that have no values.
pub(super) fn capture<R>(work: impl FnOnce() -> R) -> Result<R> {
    catch(work).map_err(|cause| {
        let has = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
        let (kind, advice) = if has(&["has no concrete value", "has no initialized value"]) {
            let advice = "the model reads a tensor's values, as `into_scalar`, `into_data`, `argwhere` and `to_device` do. Move that out of the closure, or compile the parts before and after it apart";
            (ErrorKind::Argument, advice)
        } else if has(&["capture scope is already complete", "must run inside"]) {
            (ErrorKind::Argument, STATE)
        } else if has(&["Flex", "same backend", "same device"]) {
            let advice = "the model uses a device or a tensor that is not among its parameters and inputs. If it stores its device, as burn-onnx's models do, hand it over as a `Constructed`. Otherwise take the device from an input";
            (ErrorKind::Device, advice)
        } else {
            (ErrorKind::Shape, "the model refuses these inputs")
        };
        Error::new(kind, OP, format_args!("{advice}. It failed with: {cause}"))
    })
}
