//! Naming a model's layers as they are found, and filling them from a file.

use std::collections::HashSet;
use std::sync::Arc;

use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::progress::{Listener, Step};
use super::spec::{Kind, OP, Spec};
use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::file::ModelFile;
use crate::layout::Layout;

/// A model's layers so far, and what is left of the file that they come from, if any.
///
/// Each entry leaves the file once it is used, so the two together stay the size of the model.
pub struct Assembly<F> {
    pub(super) layers: Vec<(String, Arc<Layer<F>>)>,
    names: HashSet<String>,
    file: Option<ModelFile>,
    /// The file's entries at the start, and those that are left.
    entries: (usize, usize),
    listener: Listener,
}

impl<F> Assembly<F> {
    pub(super) fn new(mut file: Option<ModelFile>, listener: Listener) -> Self {
        if let Some(file) = &mut file {
            let texts = file.names().filter(|name| file.text(name).is_ok());
            for name in Vec::from_iter(texts.map(str::to_owned)) {
                file.remove(&name);
            }
        }
        let count = file.as_ref().map_or(0, ModelFile::len);
        if file.is_some() {
            listener.tell(Step::Load, 0, Some(count));
        }
        Self {
            layers: Vec::new(),
            names: HashSet::new(),
            file,
            entries: (count, count),
            listener,
        }
    }

    /// Whether the layers come from a file.
    pub fn is_loading(&self) -> bool {
        self.file.is_some()
    }

    /// The name that the next layer gets if it asks for `wanted`. A second `x` is `x#2`.
    pub fn free_name(&self, wanted: &str) -> String {
        let wanted = if wanted.is_empty() { "unnamed" } else { wanted };
        let numbered = (2..).map(|number| format!("{wanted}#{number}"));
        let mut names = std::iter::once(wanted.to_owned()).chain(numbered);
        names
            .find(|name| !self.names.contains(name))
            .expect("the numbers do not end")
    }

    /// Adds a layer under a [free name](Self::free_name).
    pub fn add(&mut self, name: String, layer: Arc<Layer<F>>) {
        if !matches!(layer.spec().kind, Kind::Nameless) {
            layer.set_name(&name);
            self.names.insert(name.clone());
        }
        self.layers.push((name, layer));
    }

    /// Whether a layer is called `name`.
    pub fn has_layer(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// What `layer` is called, if it has been added.
    pub fn name_of(&self, layer: &Arc<Layer<F>>) -> Option<&str> {
        let found = self
            .layers
            .iter()
            .find(|(_, other)| Arc::ptr_eq(layer, other));
        found.map(|(name, _)| name.as_str())
    }

    /// Takes a layer's kernel from the file. Without one the layer is in float, as the
    /// [tensors](Self::tensor) `NAME.weight` and `NAME.bias` if it has weights.
    ///
    /// # Errors
    /// If the file lacks the layer, or has one that does not fit `spec`. The file keeps it then.
    pub fn kernel(&mut self, cx: &Context, name: &str, spec: &Spec) -> Result<Option<Kernel>> {
        let (Some(file), false) = (&mut self.file, matches!(spec.kind, Kind::Nameless)) else {
            return Ok(None);
        };
        let kernel = Kernel::take(cx, file, name, spec)?;
        self.tell();
        Ok(kernel)
    }

    /// Takes a tensor from the file. That of a quantized layer is computed, and the layer stays.
    ///
    /// # Errors
    /// If there is none, or it is not shaped `shape`.
    pub fn tensor(
        &mut self,
        cx: &Context,
        name: &str,
        shape: Option<&[usize]>,
    ) -> Result<Array<f32>> {
        let file = self.file.as_mut().expect("only loading takes tensors");
        let check = |stored: &[usize]| match shape {
            // Burn has no rank 0, and a convolution in one dimension is stored with one row.
            Some(shape) if !squeezed(shape).eq(squeezed(stored)) => bail!(
                Shape,
                OP,
                "tensor `{name}` has shape {stored:?} in the file, but {shape:?} in the model"
            ),
            _ => Ok(shape.unwrap_or(stored).to_vec()),
        };
        let (layer, part) = name.rsplit_once('.').unwrap_or_default();
        let (shape, data) = match (file.stored_weights(layer), part) {
            (Some(weights), "weight") => (check(weights.shape())?, weights.to_floats(cx)?),
            (Some(weights), "bias") => (check(&weights.shape()[..1])?, weights.bias().to_vec()),
            _ if !file.contains(name) => bail!(Format, OP, "the file has no tensor `{name}`"),
            _ => {
                let shape = check(file.stored_tensor(name)?.shape())?;
                // A norm's kernel still needs its tensors.
                let is_norm = ["epsilon", "rms_epsilon"]
                    .iter()
                    .any(|&mark| part != mark && file.contains(&format!("{layer}.{mark}")));
                let tensor = match is_norm {
                    true => file.tensor(name)?,
                    false => file.take_tensor(name)?,
                };
                (shape, tensor.into_storage())
            }
        };
        self.tell();
        let layout = Layout::covering(OP, data.len(), &shape)?;
        Ok(Array::from_parts(data, layout))
    }

    /// Whether [`tensor`](Self::tensor) would find `name`.
    pub fn has_tensor(&self, name: &str) -> bool {
        let (layer, part) = name.rsplit_once('.').unwrap_or_default();
        self.file
            .as_ref()
            .is_some_and(|file| match (file.stored_weights(layer), part) {
                (Some(_), "weight") => true,
                (Some(weights), "bias") => weights.bias().iter().any(|&bias| bias != 0.0),
                _ => file.stored_tensor(name).is_ok(),
            })
    }

    /// Refuses a file that has entries left, unless `allow_unused`.
    pub(super) fn finish(&self, allow_unused: bool) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        if let (Some(name), false) = (file.names().next(), allow_unused) {
            let others = match file.len() - 1 {
                0 => String::new(),
                count => format!(", nor for {count} more"),
            };
            bail!(
                Format,
                OP,
                "the model has no place for the file's `{name}`{others}"
            );
        }
        if self
            .layers
            .iter()
            .any(|(_, layer)| layer.state().kernel.is_some())
        {
            for (_, layer) in &self.layers {
                if matches!(layer.spec().kind, Kind::Nameless) {
                    layer.set_state(State::new(None, Some(Kernel::Nameless)));
                }
            }
        }
        Ok(())
    }

    fn tell(&mut self) {
        let (total, left) = (self.entries.0, self.file.as_ref().map_or(0, ModelFile::len));
        if std::mem::replace(&mut self.entries.1, left) != left {
            self.listener.tell(Step::Load, total - left, Some(total));
        }
    }
}

fn squeezed(shape: &[usize]) -> impl Iterator<Item = &usize> {
    let trivial = move |axis| matches!(shape, [1]) || matches!((shape, axis), ([_, _, 1, _], 2));
    (0..)
        .zip(shape)
        .filter_map(move |(axis, len)| (!trivial(axis)).then_some(len))
}
