//! What a file holds, and the rule that no two entries share a tensor name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::schema::{self, Kind};
use crate::array::Array;
use crate::conv::transposed::ConvTransposeOptions;
use crate::conv::window::Conv2dOptions;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::layers::{LayerOptions, QWeights};
use crate::layout::Layout;
use crate::quantized::QParams;

pub(super) const OP: &str = "ModelFile";

#[derive(Clone)]
pub(super) enum Entry {
    /// With whether a framework's batch norm is folded into it.
    Linear(StoredLayer, bool),
    Conv2d(StoredLayer, Conv2dOptions),
    ConvTranspose(StoredLayer, ConvTransposeOptions),
    Params(QParams),
    /// Row-major.
    Tensor(Array<f32>),
    Text(String),
}

#[derive(Clone)]
pub(super) struct StoredLayer {
    pub(super) weights: QWeights,
    pub(super) options: LayerOptions,
}

impl Entry {
    pub(super) fn tensor(data: Vec<f32>, shape: &[usize]) -> Result<Self> {
        let layout = Layout::covering(OP, data.len(), shape)?;
        Ok(Self::Tensor(Array::from_parts(data, layout)))
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Linear(..) => Kind::Linear,
            Self::Conv2d(..) => Kind::Conv2d,
            Self::ConvTranspose(..) => Kind::ConvTranspose,
            Self::Params(_) => Kind::Params,
            Self::Tensor(_) => Kind::Tensor,
            Self::Text(_) => Kind::Text,
        }
    }

    /// The tensor names that it uses or reserves, if it is called `name`.
    fn tensor_names(&self, name: &str) -> Vec<String> {
        let mut names = self.kind().tensor_names(name);
        // Other layers leave this one free, since a file may already have an entry of that name.
        if let Self::Linear(layer, _) = self
            && layer
                .weights
                .rotation
                .as_ref()
                .is_some_and(|rotation| rotation.factors().is_some())
        {
            names.push(format!("{name}{}", schema::FACTORS));
        }
        names
    }
}

/// Clones share the entries.
#[derive(Clone, Default)]
pub(super) struct Entries {
    by_name: BTreeMap<String, Arc<Entry>>,
    /// The tensor names that the entries use or reserve.
    taken: BTreeSet<String>,
    /// The manifest's `model`.
    pub(super) model: Option<Box<RawValue>>,
    /// The metadata that other tools have added.
    pub(super) foreign: BTreeMap<String, String>,
}

impl Entries {
    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    /// The entries, sorted by name.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Entry)> {
        self.by_name.iter().map(|(name, entry)| (name, &**entry))
    }

    pub(super) fn insert(&mut self, name: &str, entry: Entry) -> Result<()> {
        let tensors = entry.tensor_names(name);
        self.check_free(name, &tensors)?;
        self.taken.extend(tensors);
        self.by_name.insert(name.to_owned(), Arc::new(entry));
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Entry>> {
        let entry = self.by_name.remove(name)?;
        for tensor in entry.tensor_names(name) {
            self.taken.remove(&tensor);
        }
        Some(entry)
    }

    /// Whether [`insert`](Self::insert) would take an entry called `name` that has `tensors`.
    pub(super) fn check_free(&self, name: &str, tensors: &[String]) -> Result<()> {
        if self.by_name.contains_key(name) {
            bail!(Argument, OP, "there is already an entry `{name}`");
        }
        let is_taken =
            |tensor: &&String| self.taken.contains(*tensor) || *tensor == schema::RESERVED;
        if let Some(tensor) = tensors.iter().find(is_taken) {
            bail!(
                Argument,
                OP,
                "entry `{name}` needs the tensor name `{tensor}`, which is taken"
            );
        }
        Ok(())
    }

    /// The error for an entry that is absent, or is not of the kind `wanted`.
    pub(super) fn lacks(&self, name: &str, wanted: Kind) -> Error {
        match self.get(name).map(Entry::kind) {
            Some(found) => malformed(format_args!("entry `{name}` is {found}, not {wanted}")),
            None => malformed(format_args!("there is no entry `{name}`")),
        }
    }
}

pub(super) fn malformed(message: impl fmt::Display) -> Error {
    error(ErrorKind::Format, OP, message)
}
