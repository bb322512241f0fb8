//! The tensors that a model's constructor has in hand, and what becomes of each.
//!
//! One that it fetches and gives to no layer is *loose*: it is saved beside the layers. So are the
//! weights that it reads from a layer. Loading thus hands it the same values again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, TensorId, Var};
use quantlane::FloatReason;
use quantlane_model::{Kind, Layer, Loose, Registry};

use super::builtin::{Builtin, Tensors};
use crate::backend::float_type;
use crate::threads::with_context;

/// A tensor, the type that the constructor got it in, and its uses that no layer has claimed.
struct Held {
    tensor: Tensor,
    dtype: DType,
    uses: usize,
}

impl Held {
    fn new(tensor: &Tensor) -> Self {
        let (tensor, dtype, uses) = (tensor.clone(), tensor.dtype(), 0);
        Self {
            tensor,
            dtype,
            uses,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    fetched: BTreeMap<String, Held>,
    /// The name of each fetched tensor.
    origins: HashMap<TensorId, String>,
    /// The weights that the constructor has read from each layer, and the layer of each.
    read: BTreeMap<String, Held>,
    lenders: HashMap<TensorId, String>,
    /// The weights that the constructor has made each layer of.
    given: HashMap<String, Tensor>,
    /// The embeddings whose tables the constructor has had in hand.
    tables: HashMap<String, Arc<Layer<Builtin>>>,
    /// The layers whose tensors in a file are just those of the checkpoint, and which have a bias.
    pub(super) plain: Vec<(String, bool)>,
}

impl Ledger {
    /// Notes a tensor that the constructor fetches for itself, and gives the one to hand it.
    pub(super) fn hand_out(&mut self, name: &str, mut tensor: Tensor) -> Result<Tensor> {
        let held = self
            .fetched
            .entry(name.to_owned())
            .or_insert_with(|| Held::new(&tensor));
        // A `BatchNorm` trains a copy of its statistics, unless they are variables already.
        if name.ends_with("running_mean") || name.ends_with("running_var") {
            let shared = held.tensor.is_variable() && held.tensor.dtype() == tensor.dtype();
            tensor = Var::from_tensor(if shared { &held.tensor } else { &tensor })?.into_inner();
            held.tensor = tensor.clone();
        } else if tensor.dtype().size_in_bytes() > held.tensor.dtype().size_in_bytes() {
            held.tensor = tensor.clone();
        }
        // A checkpoint may have one tensor under two names, where a file has two.
        if self
            .origins
            .get(&tensor.id())
            .is_some_and(|other| other != name)
        {
            tensor = tensor.broadcast_as(tensor.shape())?;
        }
        (held.dtype, held.uses) = (tensor.dtype(), held.uses + 1);
        self.origins.insert(tensor.id(), name.to_owned());
        Ok(tensor)
    }

    /// Notes that the constructor reads the `weight` of the layer `name`.
    pub(super) fn lend(&mut self, name: &str, weight: &Tensor, layer: &Arc<Layer<Builtin>>) {
        self.read
            .entry(name.to_owned())
            .or_insert_with(|| Held::new(weight))
            .uses += 1;
        self.note_owner(name, weight, layer);
    }

    /// Notes that the layer `name` is made of `weight`.
    pub(super) fn give(&mut self, name: &str, weight: &Tensor, layer: &Arc<Layer<Builtin>>) {
        self.given.insert(name.to_owned(), weight.clone());
        if matches!(layer.spec().kind, Kind::Embedding) {
            self.note_owner(name, weight, layer);
        }
    }

    fn note_owner(&mut self, name: &str, weight: &Tensor, layer: &Arc<Layer<Builtin>>) {
        self.lenders.insert(weight.id(), name.to_owned());
        if matches!(layer.spec().kind, Kind::Embedding) {
            self.tables.insert(name.to_owned(), layer.clone());
        }
    }

    /// The float weights that a file's layer `name` had when it was built, if they can be had.
    pub(super) fn original(
        &mut self,
        registry: &mut Registry<Builtin>,
        name: &str,
        like: &Tensor,
    ) -> Result<Option<Tensor>> {
        let (weight, place) = (format!("{name}.weight"), (like.dtype(), like.device()));
        match self.given.get(name) {
            Some(given) if !registry.has_tensor(&weight) => Ok(Some(given.clone())),
            _ if self.has_tensor(registry, &weight) => self
                .tensor(registry, &weight, Some(like.dims()), place)
                .map(Some),
            _ => Ok(None),
        }
    }

    /// The embedding whose table is `weight`. A second fetch of the table counts too: only some
    /// builders give the same tensor again, and a model must have the same layers from all of them.
    pub(super) fn table(&self, weight: &Tensor) -> Option<(&String, &Arc<Layer<Builtin>>)> {
        let lent = self
            .lenders
            .get(&weight.id())
            .and_then(|name| self.tables.get_key_value(name));
        lent.or_else(|| self.tables.get_key_value(self.base(weight, ".weight")?))
    }

    /// `X`, if `tensor` was fetched as `X` followed by `part`.
    pub(super) fn base(&self, tensor: &Tensor, part: &str) -> Option<&str> {
        self.origins.get(&tensor.id())?.strip_suffix(part)
    }

    /// Whether the constructor has had nothing from its builder that it could compute weights from.
    pub(super) fn is_empty(&self) -> bool {
        self.origins.is_empty() && self.lenders.is_empty()
    }

    /// Whether the constructor has taken the tensor `name` out of the file for good.
    pub(super) fn has_taken(&self, registry: &Registry<Builtin>, name: &str) -> bool {
        self.fetched.contains_key(name) && !registry.has_tensor(name)
    }

    pub(super) fn has_tensor(&self, registry: &Registry<Builtin>, name: &str) -> bool {
        self.fetched.contains_key(name) || registry.has_tensor(name)
    }

    /// A tensor from the file, which gives each only once.
    pub(super) fn tensor(
        &mut self,
        registry: &mut Registry<Builtin>,
        name: &str,
        shape: Option<&[usize]>,
        (dtype, device): (DType, &Device),
    ) -> Result<Tensor> {
        let fits = |held: &&Held| shape.is_none_or(|shape| held.tensor.dims() == shape);
        let tensor = match self.fetched.get(name).filter(fits) {
            Some(held) => held.tensor.clone(),
            None => {
                let array = with_context(|cx| registry.tensor(cx, name, shape))?;
                let shape = array.shape().to_vec();
                let tensor = Tensor::from_vec(array.into_storage(), shape, &Device::Cpu)?;
                self.fetched.insert(name.to_owned(), Held::new(&tensor));
                tensor
            }
        };
        tensor.to_device(device)?.to_dtype(dtype)
    }

    /// Notes that a layer takes over `weight`, which needs no copy for that if it was read from another.
    pub(super) fn take_over(&mut self, weight: &Tensor) {
        let lender = self.lenders.get(&weight.id());
        if let Some(held) = lender.and_then(|name| self.read.get_mut(name)) {
            held.uses = held.uses.saturating_sub(1);
        }
    }

    /// The name of a layer that is made of `tensors`, and whether they are its own: `X.weight` and
    /// `X.bias` as they were fetched make it `X`, and are no longer loose.
    pub(super) fn claim(
        &mut self,
        registry: &Registry<Builtin>,
        (weight, bias): &Tensors,
    ) -> (String, bool) {
        self.take_over(weight);
        if let Some((name, _)) = self.table(weight) {
            return (format!("{name}.tied"), false);
        }
        let Some(name) = self.base(weight, ".weight").map(str::to_owned) else {
            return (String::new(), false);
        };
        // A file gives a quantized layer up once, so one whose tensor is fetched again stays in float.
        if registry.has_layer(&name) {
            return (format!("{name}.tied"), false);
        }
        if bias
            .as_ref()
            .is_some_and(|bias| self.base(bias, ".bias") != Some(&name))
        {
            return (String::new(), false);
        }
        for tensor in [weight].into_iter().chain(bias) {
            if let Some(held) = self.fetched.get_mut(&self.origins[&tensor.id()]) {
                held.uses = held.uses.saturating_sub(1);
            }
        }
        (name, true)
    }

    /// Tells `registry` of the loose tensors, and gives them in that order.
    pub(super) fn finish(mut self, registry: &mut Registry<Builtin>) -> Vec<Tensor> {
        self.fetched.retain(|_, held| held.uses > 0);
        for (name, has_bias) in self.plain {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{name}.{part}"));
            if self.fetched.contains_key(&weight) || self.fetched.contains_key(&bias) {
                // The layer saves them.
                self.fetched.remove(&weight);
                has_bias.then(|| self.fetched.remove(&bias));
                registry.pinned.insert(name);
            }
        }
        // A norm's kernel keeps its weights as they are.
        let is_needed = |(layer, held): &(String, Held)| {
            held.uses > 0
                && held.tensor.rank() > 1
                && !self.fetched.contains_key(&format!("{layer}.weight"))
        };
        let read = Vec::from_iter(self.read.into_iter().filter(is_needed));
        let read = read
            .into_iter()
            .map(|(layer, held)| (format!("{layer}.weight"), held, Some(layer)));
        let fetched = self
            .fetched
            .into_iter()
            .map(|(name, held)| (name, held, None));
        let loose = fetched
            .chain(read)
            .map(|(name, Held { tensor, dtype, .. }, copy_of)| {
                let (shape, dtype) = (tensor.dims().to_vec(), float_type(dtype));
                (
                    Loose {
                        name,
                        shape,
                        dtype,
                        reason: copy_of
                            .as_ref()
                            .map_or(FloatReason::Foreign, |_| FloatReason::Read),
                        copy_of,
                    },
                    tensor,
                )
            });
        let tensors;
        (registry.loose, tensors) = loose.unzip();
        tensors
    }
}
