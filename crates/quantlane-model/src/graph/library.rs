//! The parameters and the layers that all of a model's plans share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use quantlane::{Context, FloatReason, Recipe, Result};

use super::key::{Folded, Form, Key};
use super::params::{Param, holdings, restore};
use super::runtime::Runtime;
use super::weights::Weights;
use crate::layer::float::FloatLayer;
use crate::layer::kernel::Kernel;
use crate::layer::observer::Statistics;
use crate::layer::spec::{Kind, Spec};
use crate::layer::state::{Layer, State};

/// A linear layer or a table with fewer weights stays in float. Quantizing its input would cost more than its
/// product saves.
const FEWEST_WEIGHTS: usize = 2048;

pub(crate) type Shared<R> = Arc<Layer<Weights<R>>>;

pub(crate) struct Entry<R: Runtime> {
    pub(crate) key: Key,
    pub(crate) name: String,
    pub(crate) layer: Shared<R>,
}

pub(crate) struct Library<R: Runtime> {
    pub(crate) params: Vec<Param<R>>,
    /// Why a plan reads each parameter itself, if one does.
    reads: Vec<Option<FloatReason>>,
    pub(crate) layers: Vec<Entry<R>>,
    /// The one layer that says whether attention is in integers.
    pub(crate) attention: Shared<R>,
    places: HashMap<Key, usize>,
    /// How often each name has been asked for.
    names: HashMap<String, usize>,
    /// Whether it is quantized. It then takes no more layers.
    pub(crate) frozen: bool,
    /// The layers that plans have needed since, which last as long as those do.
    derived: HashMap<Key, Weak<Layer<Weights<R>>>>,
}

impl<R: Runtime> Library<R> {
    pub(crate) fn new(params: Vec<Param<R>>) -> Self {
        Self {
            reads: vec![None; params.len()],
            params,
            layers: Vec::new(),
            attention: Layer::new(Spec::weightless(Kind::Attention), State::in_float(None)),
            places: HashMap::new(),
            names: HashMap::new(),
            frozen: false,
            derived: HashMap::new(),
        }
    }

    /// The values of a parameter that a plan reads for a `reason`.
    pub(crate) fn read(&mut self, param: usize, reason: FloatReason) -> Result<R::Floats> {
        self.reads[param].get_or_insert(reason);
        self.tensor(param, None)
    }

    fn tensor(&self, param: usize, norm: Option<&Folded>) -> Result<R::Floats> {
        let layers = self.layers.iter().map(|entry| (&entry.key, &*entry.layer));
        self.params[param]
            .tensor
            .clone()
            .map_or_else(|| restore(&self.params, param, layers, norm), Ok)
    }

    /// The layer that `key` identifies.
    pub(crate) fn layer(&mut self, key: &Key) -> Result<Shared<R>> {
        let known = self
            .places
            .get(key)
            .map(|&place| self.layers[place].layer.clone());
        if let Some(layer) = known.or_else(|| self.derived.get(key)?.upgrade()) {
            return Ok(layer);
        }
        let float = Weights::new(key, |param| self.tensor(param, key.norm.as_ref()))?;
        let (layer, name) = (
            Layer::new(key.spec()?, State::in_float(float.clone())),
            self.name(key),
        );
        if !self.frozen {
            let count = self
                .names
                .entry(name.clone())
                .and_modify(|count| *count += 1)
                .or_insert(1);
            let name = if *count == 1 {
                name
            } else {
                format!("{name}#{count}")
            };
            self.insert(key.clone(), name, layer.clone());
            return Ok(layer);
        }
        layer.set_name(&name);
        if let Some(float) = float.filter(|_| kept(layer.spec()).is_none() && self.is_in_int8(key))
        {
            let kernel = float.read(|cx: &Context, floats| {
                Kernel::new(
                    cx,
                    layer.spec(),
                    floats,
                    Recipe::default(),
                    &Statistics::default(),
                )
            });
            layer.set_state(State::quantized(
                kernel.map_err(|cause| layer.about(cause))?,
                float.dtype(),
            ));
        }
        self.derived.retain(|_, layer| layer.strong_count() > 0);
        self.derived.insert(key.clone(), Arc::downgrade(&layer));
        Ok(layer)
    }

    pub(crate) fn insert(&mut self, key: Key, name: String, layer: Shared<R>) {
        // No layer can give these back.
        let biases = key
            .parts
            .iter()
            .filter(|_| key.norm.is_some())
            .flat_map(|part| &part.bias);
        for slice in key.norm.iter().flat_map(|norm| &norm.tensors).chain(biases) {
            self.reads[slice.param] = Some(FloatReason::Norm);
        }
        layer.set_name(&name);
        self.places.insert(key.clone(), self.layers.len());
        self.layers.push(Entry { key, name, layer });
    }

    /// Whether only quantized layers hold the weights of `key`.
    fn is_in_int8(&self, key: &Key) -> bool {
        let is_own = |param: usize| key.parts.iter().any(|part| part.weight.param == param);
        let mut holders = self
            .layers
            .iter()
            .filter(|entry| entry.key.held().any(|slice| is_own(slice.param)));
        key.parts
            .iter()
            .all(|part| self.params[part.weight.param].tensor.is_none())
            && holders.all(|entry| entry.layer.state().kernel.is_some())
    }

    /// For each parameter, why it must be held in float, if it must.
    pub(crate) fn reasons(&self) -> Vec<Option<FloatReason>> {
        let held = holdings(
            self.params.len(),
            self.layers.iter().map(|entry| &entry.key),
        );
        let params = self.params.iter().zip(held).zip(&self.reads);
        params
            .map(|((param, slices), &read)| param.reason(&slices, read))
            .collect()
    }

    /// What the layer of the weights `param` is called: their path, less a last `weight`.
    fn owner(&self, param: usize) -> &str {
        let name = &self.params[param].name;
        name.strip_suffix(".weight").unwrap_or(name)
    }

    /// The names of the parts of `key`.
    pub(crate) fn aliases(&self, key: &Key) -> Vec<String> {
        key.parts
            .iter()
            .map(|part| self.owner(part.weight.param).to_owned())
            .collect()
    }

    /// A merged layer is called as `attention.key+query+value`, and a join after its first operand's layer.
    fn name(&self, key: &Key) -> String {
        if let Form::Join(join, sources) = &key.form {
            return format!("{}.{}", self.owner(sources[0].0), join.name());
        }
        let mut names = self.aliases(key);
        names.dedup();
        let paths = Vec::from_iter(names.iter().map(|name| Vec::from_iter(name.split('.'))));
        let (first, spare) = (&paths[0], paths.iter().map(Vec::len).min().unwrap_or(1) - 1);
        let head = (0..spare)
            .take_while(|&i| paths.iter().all(|path| path[i] == first[i]))
            .count();
        let tail = (1..=spare - head)
            .take_while(|&i| {
                paths
                    .iter()
                    .all(|path| path[path.len() - i] == first[first.len() - i])
            })
            .count();
        let middle = Vec::from_iter(
            paths
                .iter()
                .map(|path| path[head..path.len() - tail].join(".")),
        )
        .join("+");
        [&first[..head], &[&middle], &first[first.len() - tail..]]
            .concat()
            .join(".")
    }
}

/// Why a layer stays in float whatever the user says, if it does.
pub(crate) fn kept(spec: &Spec) -> Option<FloatReason> {
    let is_matrix = matches!(spec.kind, Kind::Linear | Kind::Embedding);
    (is_matrix && spec.shape.iter().product::<usize>() < FEWEST_WEIGHTS)
        .then_some(FloatReason::Small)
}
