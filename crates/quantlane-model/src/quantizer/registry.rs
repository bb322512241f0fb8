//! Naming a model's layers as they are found, and filling them from a file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quantlane::{Array, Context, FloatReason, ModelFile, Result, Step};

use crate::backend::FloatType;
use crate::error::{OP, bail};
use crate::layer::float::FloatLayer;
use crate::layer::identity::{Builder, Identity, Origin, Sketch};
use crate::layer::kernel::Kernel;
use crate::layer::spec::{Kind, Spec};
use crate::layer::state::{Layer, State};
use crate::quantizer::listener::Listener;

/// A tensor of the model that is saved in f32, beside the layers.
#[derive(Clone, Debug)]
pub struct Loose {
    /// What the model calls it.
    pub name: String,
    /// Its shape in a file.
    pub shape: Vec<usize>,
    /// Its type, if it is a float and the model cannot say.
    pub dtype: FloatType,
    /// The layer whose weights it is, where the constructor has read those. It is needed only once
    /// that layer is quantized.
    pub copy_of: Option<String>,
    /// Why it is in float.
    pub reason: FloatReason,
}

/// What a file has for a layer.
pub struct Stored {
    /// Without one the layer is in float, as the [tensors](Registry::tensor) `NAME.weight` and
    /// `NAME.bias` if it has weights.
    pub kernel: Option<Kernel>,
    /// The type of its floats, if the file says.
    pub dtype: Option<FloatType>,
}

/// A model's layers so far, and what is left of the file that they come from, if any.
///
/// Each entry leaves the file once it is used, so the two together stay the size of the model.
pub struct Registry<F> {
    pub(crate) layers: Vec<(String, Arc<Layer<F>>)>,
    /// The model's other tensors.
    pub loose: Vec<Loose>,
    /// The layers whose tensors the model also uses directly, which must stay in float.
    pub pinned: HashSet<String>,
    /// That of the file, or else to be filled in.
    pub builder: Builder,
    /// The place of each named layer, and of each by its address.
    names: HashMap<String, usize>,
    addresses: HashMap<usize, usize>,
    /// For each name that was asked for twice, the number to try next.
    numbers: HashMap<String, usize>,
    file: Option<ModelFile>,
    identity: Option<Identity>,
    /// The file's entries at the start, and those that are left.
    entries: (usize, usize),
    listener: Listener,
}

impl<F: FloatLayer> Registry<F> {
    pub(crate) fn new(mut file: Option<ModelFile>, listener: Listener) -> Result<Self> {
        let mut identity = None;
        if let Some(file) = &mut file {
            identity = Identity::of(file)?;
            let texts = file.names().filter(|name| file.text(name).is_ok());
            for name in Vec::from_iter(texts.map(str::to_owned)) {
                file.remove(&name);
            }
            listener.tell(Step::Load, 0, Some(entry_count(file)));
        }
        let count = file.as_ref().map_or(0, entry_count);
        Ok(Self {
            layers: Vec::new(),
            loose: Vec::new(),
            pinned: HashSet::new(),
            builder: identity
                .as_ref()
                .map(|identity| identity.builder.clone())
                .unwrap_or_default(),
            names: HashMap::new(),
            addresses: HashMap::new(),
            numbers: HashMap::new(),
            file,
            identity,
            entries: (count, count),
            listener,
        })
    }

    /// What the file records of a compiled model, if it is one's.
    pub(crate) fn compiled(&self) -> Option<&serde_json::Value> {
        self.identity.as_ref()?.compiled.as_ref()
    }

    /// Whether the layers come from a file.
    pub fn is_loading(&self) -> bool {
        self.file.is_some()
    }

    /// The name that the next layer gets if it asks for `wanted`. A second `x` is `x#2`.
    pub fn free_name(&mut self, wanted: &str) -> String {
        let wanted = if wanted.is_empty() { "unnamed" } else { wanted };
        let mut name = wanted.to_owned();
        if self.names.contains_key(&name) {
            let number = self.numbers.entry(name).or_insert(2);
            loop {
                name = format!("{wanted}#{number}");
                if !self.names.contains_key(&name) {
                    break;
                }
                *number += 1;
            }
        }
        name
    }

    /// Adds a layer under a [free name](Self::free_name). What the file knows of its origin comes
    /// before `origin`, and that before what the layer knew.
    pub fn add(&mut self, name: String, layer: Arc<Layer<F>>, origin: Origin) {
        if !layer.spec().is_stateless() {
            layer.set_name(&name);
            let stored = self.identity.as_ref().and_then(|all| all.layers.get(&name));
            let origins = stored
                .map(|stored| stored.origin.clone())
                .into_iter()
                .chain([origin]);
            if let Some(origin) = origins
                .into_iter()
                .find(|origin| *origin != Origin::default())
            {
                layer.set_origin(origin);
            }
            self.names.insert(name.clone(), self.layers.len());
        }
        self.addresses
            .insert(Arc::as_ptr(&layer).addr(), self.layers.len());
        self.layers.push((name, layer));
    }

    /// Whether a layer is called `name`.
    pub fn has_layer(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// What `layer` is called, if it has been added.
    pub fn name_of(&self, layer: &Arc<Layer<F>>) -> Option<&str> {
        Some(&self.layers[*self.addresses.get(&Arc::as_ptr(layer).addr())?].0)
    }

    /// Takes a layer from the file.
    ///
    /// # Errors
    /// If the file lacks the layer, or has another under its name. The file keeps it then.
    pub fn layer(
        &mut self,
        cx: &Context,
        name: &str,
        spec: &Spec,
        origin: &Origin,
    ) -> Result<Stored> {
        let (Some(file), false) = (&mut self.file, spec.is_stateless()) else {
            return Ok(Stored {
                kernel: None,
                dtype: None,
            });
        };
        let identity = self.identity.as_ref().and_then(|all| all.layers.get(name));
        identity.map_or(Ok(()), |identity| identity.check(name, spec, origin))?;
        let adds_shortcut = identity.is_some_and(|identity| identity.adds_shortcut);
        let stored = Stored {
            kernel: Kernel::take(cx, file, name, spec, adds_shortcut)?,
            dtype: identity.map(|identity| identity.dtype),
        };
        self.tell();
        Ok(stored)
    }

    /// The checks of [`layer`](Self::layer), for one whose float tensors have left the
    /// file already.
    pub fn check_layer(&self, name: &str, spec: &Spec, origin: &Origin) -> Result<()> {
        let identity = self.identity.as_ref().and_then(|all| all.layers.get(name));
        identity.map_or(Ok(()), |identity| identity.check(name, spec, origin))
    }

    /// Refuses weights that the constructor has computed, if they are those of another saved layer
    /// than `name`. Unless they may be `placeholders`, it also refuses those of no saved layer.
    pub fn check_origin(&self, name: &str, origin: &Origin, placeholders: bool) -> Result<()> {
        let Some((layers, own)) =
            (self.identity.as_ref()).and_then(|all| Some((&all.layers, all.layers.get(name)?)))
        else {
            return Ok(());
        };
        let (sketch, stored) = match (origin.sketch, own.origin.sketch) {
            (Some(sketch), Some(stored)) => (sketch, stored),
            (_, None) => return Ok(()),
            _ => bail!(
                Shape,
                OP,
                "layer `{name}` is not made of the tensors that the saved one was"
            ),
        };
        let distance = sketch.distance(stored);
        if distance == 0.0 {
            return Ok(());
        }
        // Layers may be much alike, as two that were tuned from one checkpoint are.
        let limit = (distance / 4.0).min(Sketch::ALIKE);
        let is_nearer = |other: Sketch| sketch.distance(other) < limit;
        if let Some((other, _)) = layers
            .iter()
            .find(|(_, other)| other.origin.sketch.is_some_and(is_nearer))
        {
            bail!(
                Shape,
                OP,
                "layer `{name}` has the weights that were saved as `{other}`: make the layers that have no name in the same order"
            );
        }
        if distance > Sketch::ALIKE && !placeholders {
            bail!(
                Shape,
                OP,
                "layer `{name}` has other weights than were saved: compute them as before, from the builder's tensors"
            );
        }
        Ok(())
    }

    /// The entry that holds the tensor `name`, unless a layer does.
    fn entry<'a>(&'a self, name: &'a str) -> &'a str {
        let tensor = self.identity.as_ref().and_then(|all| all.tensors.get(name));
        tensor
            .and_then(|tensor| tensor.entry.as_deref())
            .unwrap_or(name)
    }

    /// The type that the loose tensor `name` had, if the file says.
    pub fn tensor_dtype(&self, name: &str) -> Option<FloatType> {
        let tensor = self.identity.as_ref()?.tensors.get(name);
        Some(tensor.map_or(FloatType::F32, |tensor| tensor.dtype))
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
        let entry = &self.entry(name).to_owned();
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
            _ if file.contains(entry) => {
                let shape = check(file.stored_tensor(entry)?.shape())?;
                // A norm's kernel still needs its tensors.
                let is_norm = ["epsilon", "rms_epsilon"]
                    .iter()
                    .any(|&mark| part != mark && file.contains(&format!("{layer}.{mark}")));
                let tensor = match is_norm && entry == name {
                    true => file.tensor(entry)?,
                    false => file.take_tensor(entry)?,
                };
                (shape, tensor.into_storage())
            }
            (Some(weights), "weight") => (check(weights.shape())?, weights.dequantize(cx)?),
            (Some(weights), "bias") => (check(&weights.shape()[..1])?, weights.bias().to_vec()),
            _ => bail!(Format, OP, "the file has no tensor `{name}`"),
        };
        self.tell();
        Array::new(data, &shape)
    }

    /// Whether the file has the tensor `name`, as floats or in a layer.
    pub fn has_tensor(&self, name: &str) -> bool {
        let (layer, part) = name.rsplit_once('.').unwrap_or_default();
        let identity = self.identity.as_ref().and_then(|all| all.layers.get(layer));
        self.file
            .as_ref()
            .is_some_and(|file| match (file.stored_weights(layer), part) {
                _ if file.stored_tensor(self.entry(name)).is_ok() => true,
                (Some(_), "weight") => true,
                (Some(weights), "bias") => match identity {
                    Some(identity) => identity.has_bias(),
                    None => weights.bias().iter().any(|&bias| bias != 0.0),
                },
                _ => false,
            })
    }

    /// Refuses a file that has entries left, unless `allow_unused`.
    pub(crate) fn finish(&self, allow_unused: bool) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        if let (Some(name), false) = (file.names().next(), allow_unused) {
            let others = match entry_count(file) - 1 {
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
                if layer.spec().is_stateless() {
                    layer.set_state(self.stateless(layer.spec()));
                }
            }
        }
        Ok(())
    }

    /// The state that the file gives attention or a gate.
    pub(crate) fn stateless(&self, spec: &Spec) -> State<F> {
        let integer = matches!(spec.kind, Kind::Attention)
            && self
                .identity
                .as_ref()
                .is_some_and(|identity| identity.integer_attention);
        State::quantized(
            if integer {
                Kernel::IntegerAttention
            } else {
                Kernel::Stateless
            },
            FloatType::F32,
        )
    }

    fn tell(&mut self) {
        let (total, left) = (self.entries.0, self.file.as_ref().map_or(0, entry_count));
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

fn entry_count(file: &ModelFile) -> usize {
    file.names().len()
}
