//! A record of 0.1.1 was saved with attention in float, and gives the module that loads it the same.
//!
//! Attention has no tensor in a record, and Burn fails a load that asks for one. So the kernels that the same
//! mapper meets, before attention or after it, tell it the record's age.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use quantlane_model::{Kernel, Layer, State};

use super::builtin::Builtin;

/// What one mapper has met.
#[derive(Default)]
struct Pass {
    /// Its type and its address.
    mapper: (&'static str, usize),
    /// Whether the last kernel came from an old record.
    is_old: Option<bool>,
    /// Attention that came before any kernel.
    waiting: Vec<Weak<Layer<Builtin>>>,
}

thread_local!(static PASS: RefCell<Pass> = RefCell::default());

/// Ends the last mapper's pass, since the next may have its address.
pub(super) fn forget() {
    PASS.take();
}

pub(super) fn meet_kernel<M>(mapper: &M, is_old: bool) {
    meet(mapper, |pass| pass.is_old = Some(is_old));
}

pub(super) fn meet_attention<M>(mapper: &M, layer: &Arc<Layer<Builtin>>) {
    meet(mapper, |pass| pass.waiting.push(Arc::downgrade(layer)));
}

fn meet<M>(mapper: &M, note: impl FnOnce(&mut Pass)) {
    let mapper = (
        std::any::type_name::<M>(),
        std::ptr::from_ref(mapper).addr(),
    );
    PASS.with_borrow_mut(|pass| {
        if pass.mapper != mapper {
            *pass = Pass {
                mapper,
                ..Pass::default()
            };
        }
        pass.waiting.retain(|layer| layer.strong_count() > 0);
        note(pass);
        let Some(is_old) = pass.is_old else { return };
        for layer in pass.waiting.drain(..).filter_map(|layer| layer.upgrade()) {
            let state = State::clone(&layer.state());
            if is_old && matches!(state.kernel, Some(Kernel::IntegerAttention)) {
                layer.set_state(State::quantized(Kernel::Stateless, state.dtype()));
            }
        }
    });
}
