//! Finding a model's layers and its other parameters, by their paths.
//!
//! Burn's visitors see only tensors. During a walk a layer hides its tensors, leaves itself in a
//! slot of this thread, and enters a module called [`MARK`], at which the walker looks there.

use std::cell::RefCell;
use std::sync::Arc;

use quantlane_model::Layer;

use super::builtin::Builtin;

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
    /// The name of each module, and the type of the one that holds it.
    path: Vec<(String, String)>,
    names: &'a Names,
    outer: Option<Slot>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(names: &'a Names) -> Self {
        Self {
            path: Vec::new(),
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
        self.path.push((name.to_owned(), container.to_owned()));
        found
    }

    pub(super) fn exit(&mut self) {
        self.path.pop();
    }

    /// What a file calls this place: as PyTorch and candle would, so that it loads in both.
    pub(super) fn name(&self) -> String {
        let parts = self
            .path
            .iter()
            .filter(|(_, container)| !container.starts_with("Enum:"));
        let parts = parts.map(|(name, container)| match name.as_str() {
            "gamma" if container.ends_with("Norm") => "weight",
            "beta" if container.ends_with("Norm") => "bias",
            name => name,
        });
        let path = Vec::from_iter(parts).join(".");
        self.names
            .as_ref()
            .map_or_else(|| path.clone(), |rename| rename(&path))
    }

    /// Whether this is the weight of one of Burn's own linear layers, which a file has transposed.
    pub(super) fn is_linear_weight(&self) -> bool {
        self.path
            .last()
            .is_some_and(|(name, container)| name == "weight" && container == "Struct:Linear")
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        SLOT.set(self.outer.take());
    }
}
