//! The model whose constructor is running on this thread.
//!
//! candle's models are plain structs that nothing can walk, so layers sign in as they are made. A
//! tensor that the constructor fetches for itself is *loose*: it is saved beside the layers.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use candle_core::{DType, Device, Error, Result, Tensor, TensorId};
use quantlane::adapter::{Assembly, Layer, Spec, State};

use super::builtin::{Builtin, Form, Tensors};
use crate::threads::with_context;

thread_local! {
    static CURRENT: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

pub(super) struct Scope {
    pub(super) id: u64,
    pub(super) assembly: Assembly<Builtin>,
    /// The tensors that have been fetched, and how many loose uses each has.
    fetched: BTreeMap<String, (Tensor, usize)>,
    /// The name of each loose tensor.
    origins: HashMap<TensorId, String>,
    /// The embeddings whose tables the constructor has had in hand, and their names.
    tables: HashMap<TensorId, (String, Arc<Layer<Builtin>>)>,
    /// The layers whose tensors in a file are just those of the checkpoint, and which have a bias.
    plain: Vec<(String, bool)>,
    /// Whether a layer is fetching its own tensors.
    pub(super) inside: bool,
    /// The first error of a constructor that cannot return one.
    failure: Option<Error>,
}

/// What is left of a scope once the constructor has run.
pub(super) struct Found {
    pub(super) assembly: Assembly<Builtin>,
    pub(super) loose: BTreeMap<String, Tensor>,
    /// The layers whose tensors the model also uses directly, which must stay in float.
    pub(super) pinned: HashSet<String>,
}

/// A layer that is about to be made.
pub(super) struct Request<'a> {
    pub(super) spec: Spec,
    /// Absent if it has no weights.
    pub(super) form: Option<Form>,
    /// Whether it is one of candle-nn's, with nothing folded or fused.
    pub(super) plain: bool,
    /// Where its tensors go, if a file has it in float.
    pub(super) place: (DType, &'a Device),
}

/// Runs `visit` on this thread's scope, if there is one. It must not call the user's constructor.
pub(super) fn with<R>(visit: impl FnOnce(&mut Scope) -> R) -> Option<R> {
    CURRENT.with_borrow_mut(|scope| scope.as_mut().map(visit))
}

/// Runs `construct` in a new scope, whose id it gets.
pub(super) fn run<M>(
    assembly: Assembly<Builtin>,
    construct: impl FnOnce(u64) -> Result<M>,
) -> Result<(M, Found)> {
    /// Puts the outer scope back, after a panic too.
    struct Outer(Option<Scope>);

    impl Drop for Outer {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    static SCOPES: AtomicU64 = AtomicU64::new(0);
    let id = SCOPES.fetch_add(1, Relaxed);
    let _outer = Outer(CURRENT.replace(Some(Scope {
        id,
        assembly,
        fetched: BTreeMap::new(),
        origins: HashMap::new(),
        tables: HashMap::new(),
        plain: Vec::new(),
        inside: false,
        failure: None,
    })));
    let model = construct(id)?;
    Ok((model, CURRENT.take().expect("it was just set").finish()?))
}

/// Makes the layer `name`: from the file that is being loaded, or else by `float`.
pub(super) fn layer(
    name: &str,
    request: Request,
    float: impl FnOnce() -> Result<Option<Builtin>>,
) -> Result<Arc<Layer<Builtin>>> {
    let state = match with(|scope| scope.stored(name, &request)).flatten() {
        Some(state) => state?,
        None => {
            with(|scope| scope.inside = true);
            let float = float();
            with(|scope| scope.inside = false);
            State::new(float?, None)
        }
    };
    let (plain, layer) = (request.plain, Layer::new(request.spec, state));
    with(|scope| {
        let name = scope.assembly.free_name(name);
        if plain {
            scope.plain.push((name.clone(), layer.spec().bias));
        }
        scope.assembly.add(name, layer.clone());
    });
    Ok(layer)
}

/// Makes a layer that has no weights, and follows the others onto its kernel.
pub(super) fn nameless() -> Arc<Layer<Builtin>> {
    let layer = Layer::new(Spec::nameless(), State::new(None, None));
    with(|scope| scope.assembly.add(String::new(), layer.clone()));
    layer
}

/// Makes a layer of tensors that the constructor holds. An error waits for the scope's end.
pub(super) fn layer_of(tensors: Tensors, form: Form, spec: Spec) -> Arc<Layer<Builtin>> {
    let name = with(|scope| scope.claim(&tensors)).unwrap_or_default();
    let (weight, float) = (tensors.0.clone(), form.assemble(tensors));
    let place = (weight.dtype(), weight.device());
    let request = Request {
        spec: spec.clone(),
        form: Some(form),
        plain: true,
        place,
    };
    layer(&name, request, || Ok(Some(float.clone()))).unwrap_or_else(|error| {
        with(|scope| scope.failure = scope.failure.take().or(Some(error)));
        Layer::new(spec, State::new(Some(float), None))
    })
}

impl Scope {
    /// Notes a tensor that the constructor has fetched.
    pub(super) fn note(&mut self, name: &str, tensor: &Tensor) {
        if !self.inside {
            self.origins.insert(tensor.id(), name.to_owned());
            self.fetched
                .entry(name.to_owned())
                .or_insert_with(|| (tensor.clone(), 0))
                .1 += 1;
        }
    }

    /// Notes that `table` is that of `layer`, if that is one of this model's.
    pub(super) fn note_table(&mut self, table: &Tensor, layer: &Arc<Layer<Builtin>>) {
        if let Some(name) = self.assembly.name_of(layer) {
            self.tables
                .insert(table.id(), (name.to_owned(), layer.clone()));
        }
    }

    /// The embedding whose table is `weight`. A second fetch of the table counts too: only some
    /// builders give the same tensor again, and a model must have the same layers from all of them.
    pub(super) fn table(&self, weight: &Tensor) -> Option<&(String, Arc<Layer<Builtin>>)> {
        self.tables.get(&weight.id()).or_else(|| {
            let fetched = self.origins.get(&weight.id())?.strip_suffix(".weight")?;
            self.tables.values().find(|(name, _)| name == fetched)
        })
    }

    /// Whether `tensor` was fetched as some `X.weight`.
    pub(super) fn is_weight(&self, tensor: &Tensor) -> bool {
        self.origins
            .get(&tensor.id())
            .is_some_and(|name| name.ends_with(".weight"))
    }

    pub(super) fn has_tensor(&self, name: &str) -> bool {
        self.fetched.contains_key(name) || self.assembly.has_tensor(name)
    }

    /// A tensor from the file, which gives each only once.
    pub(super) fn tensor(
        &mut self,
        name: &str,
        shape: Option<&[usize]>,
        (dtype, device): (DType, &Device),
    ) -> Result<Tensor> {
        let fits = |(held, _): &&(Tensor, usize)| shape.is_none_or(|shape| held.dims() == shape);
        let tensor = match self.fetched.get(name).filter(fits) {
            Some((held, _)) => held.clone(),
            None => {
                let array = with_context(|cx| self.assembly.tensor(cx, name, shape))?;
                let shape = array.shape().to_vec();
                let tensor = Tensor::from_vec(array.into_storage(), shape, &Device::Cpu)?;
                self.fetched.insert(name.to_owned(), (tensor.clone(), 0));
                tensor
            }
        };
        tensor.to_device(device)?.to_dtype(dtype)
    }

    /// The state that the file has for the next layer called `name`, if there is a file.
    fn stored(&mut self, name: &str, request: &Request) -> Option<Result<State<Builtin>>> {
        let (
            name,
            Request {
                spec, form, place, ..
            },
        ) = (self.assembly.free_name(name), request);
        let [weight, bias] = ["weight", "bias"].map(|part| format!("{name}.{part}"));
        self.assembly.is_loading().then(|| {
            // The constructor may have taken a float layer's tensors out of the file already.
            let taken = self.fetched.contains_key(&weight) && !self.assembly.has_tensor(&weight);
            if !taken
                && let Some(kernel) = with_context(|cx| self.assembly.kernel(cx, &name, spec))?
            {
                return Ok(State::new(None, Some(kernel)));
            }
            let Some(form) = form else {
                return Ok(State::new(None, None));
            };
            let weight = self.tensor(&weight, Some(&spec.shape), *place)?;
            let bias = spec
                .bias
                .then(|| self.tensor(&bias, Some(&spec.shape[..1]), *place));
            Ok(State::new(
                Some(form.assemble((weight, bias.transpose()?))),
                None,
            ))
        })
    }

    /// The name of a layer that is made of `tensors`. If they are `X.weight` and `X.bias` as they
    /// were fetched, it is `X`, and they are no longer loose.
    fn claim(&mut self, (weight, bias): &Tensors) -> String {
        let base = |tensor: &Tensor, part| self.origins.get(&tensor.id())?.strip_suffix(part);
        if let Some((name, _)) = self.table(weight) {
            return format!("{name}.tied");
        }
        let Some(name) = base(weight, ".weight") else {
            return String::new();
        };
        // A file gives a quantized layer up once, so one whose tensor is fetched again stays in float.
        if self.assembly.has_layer(name) {
            return format!("{name}.tied");
        }
        if bias
            .as_ref()
            .is_some_and(|bias| base(bias, ".bias") != Some(name))
        {
            return String::new();
        }
        for tensor in [weight].into_iter().chain(bias) {
            if let Some((_, uses)) = self.fetched.get_mut(&self.origins[&tensor.id()]) {
                *uses = uses.saturating_sub(1);
            }
        }
        name.to_owned()
    }

    fn finish(self) -> Result<Found> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        let used = self.fetched.into_iter().filter(|(_, (_, uses))| *uses > 0);
        let mut loose = BTreeMap::from_iter(used.map(|(name, (tensor, _))| (name, tensor)));
        let mut pinned = HashSet::new();
        for (name, has_bias) in self.plain {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{name}.{part}"));
            if loose.contains_key(&weight) || loose.contains_key(&bias) {
                // The layer saves them.
                loose.retain(|tensor, _| *tensor != weight && !(has_bias && *tensor == bias));
                pinned.insert(name);
            }
        }
        Ok(Found {
            assembly: self.assembly,
            loose,
            pinned,
        })
    }
}
