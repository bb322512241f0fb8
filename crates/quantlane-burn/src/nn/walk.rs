//! Finding a model's layers and its other parameters, by their paths.
//!
//! Burn's visitors see only tensors. During a walk a layer hides its tensors, leaves itself in a
//! slot of this thread, and enters a module called [`MARK`], at which the walker looks there.

use std::cell::RefCell;
use std::sync::Arc;

use quantlane_model::Layer;

use super::builtin::Builtin;
use crate::path::Path;

pub(super) const MARK: &str = "quantlane";

type Slot = Option<Arc<Layer<Builtin>>>;

thread_local! {
    /// Present during a walk.
    static SLOT: RefCell<Option<Slot>> = const { RefCell::new(None) };
}

/// Renames a path.
pub(super) type Names = Option<Arc<dyn Fn(&str) -> String + Send + Sync>>;

/// Offers `layer` to this thread's walk, and says whether there is one.
pub(super) fn offer(layer: &Arc<Layer<Builtin>>) -> bool {
    SLOT.with_borrow_mut(|slot| {
        slot.as_mut()
            .map(|slot| *slot = Some(layer.clone()))
            .is_some()
    })
}

/// Where a visitor or a mapper is. Layers offer themselves for as long as it lives.
pub(super) struct Walk<'a> {
    path: Path,
    names: &'a Names,
    outer: Option<Slot>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(names: &'a Names) -> Self {
        super::migration::forget();
        Self {
            path: Path::default(),
            names,
            outer: SLOT.replace(Some(None)),
        }
    }

    /// Enters a module. If it is a layer of ours, that comes back with its name.
    pub(super) fn enter(
        &mut self,
        name: &str,
        container: &str,
    ) -> Option<(String, Arc<Layer<Builtin>>)> {
        let layer = SLOT.with_borrow_mut(|slot| slot.as_mut()?.take());
        let found = layer.map(|layer| (self.name(), layer));
        self.path.enter(name, container);
        found
    }

    pub(super) fn exit(&mut self) {
        self.path.exit();
    }

    /// What a file calls this place.
    pub(super) fn name(&self) -> String {
        let path = self.path.name();
        self.names
            .as_ref()
            .map_or_else(|| path.clone(), |rename| rename(&path))
    }

    /// Whether this is the weight of one of Burn's own linear layers, which a file has transposed.
    pub(super) fn is_linear_weight(&self) -> bool {
        self.path.is_field("weight", "Struct:Linear")
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        SLOT.set(self.outer.take());
    }
}
