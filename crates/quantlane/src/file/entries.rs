//! What a file holds, and the rule that no two entries share a tensor name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::schema::{self, Kind};
use crate::array::Array;
use crate::conv::window::Conv2dOptions;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::layers::{LayerOptions, QWeights};
use crate::layout::Layout;
use crate::quantized::QParams;

pub(super) const OP: &str = "ModelFile";

#[derive(Clone)]
pub(super) enum Entry {
    Linear(StoredLayer),
    Conv2d(StoredLayer, Conv2dOptions),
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
            Self::Linear(_) => Kind::Linear,
            Self::Conv2d(..) => Kind::Conv2d,
            Self::Params(_) => Kind::Params,
            Self::Tensor(_) => Kind::Tensor,
            Self::Text(_) => Kind::Text,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Entries {
    by_name: BTreeMap<String, Entry>,
    /// The tensor names that the entries use or reserve.
    taken: BTreeSet<String>,
}

impl Entries {
    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name)
    }

    /// The entries, sorted by name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Entry)> {
        self.by_name.iter()
    }

    pub(super) fn insert(&mut self, name: &str, entry: Entry) -> Result<()> {
        self.check_free(name, entry.kind())?;
        self.taken.extend(entry.kind().tensor_names(name));
        self.by_name.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Whether [`insert`](Self::insert) would take an entry of `kind` called `name`.
    pub(super) fn check_free(&self, name: &str, kind: Kind) -> Result<()> {
        if self.by_name.contains_key(name) {
            bail!(Argument, OP, "there is already an entry `{name}`");
        }
        let is_taken = |tensor: &String| self.taken.contains(tensor) || tensor == schema::RESERVED;
        if let Some(tensor) = kind.tensor_names(name).into_iter().find(is_taken) {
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
