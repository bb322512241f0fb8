//! The model whose constructor is running on this thread.
//!
//! candle's models are plain structs that nothing can walk, so layers sign in as they are made.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use candle_core::{DType, Device, Error, Result, Tensor};
use quantlane::ErrorKind;
use quantlane_model::{FloatLayer as _, Kind, Layer, Origin, Registry, Sketch, Spec, State};

use super::builtin::{Builtin, Form, OP, Tensors};
use super::ledger::Ledger;
use crate::backend::float_type;
use crate::error::{refusal, to_candle};
use crate::threads::with_context;

thread_local! {
    static CURRENT: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

pub(super) struct Scope {
    pub(super) id: u64,
    pub(super) registry: Registry<Builtin>,
    pub(super) ledger: Ledger,
    /// How often the constructor has asked whether each tensor exists.
    pub(super) asked: HashMap<String, usize>,
    /// Whether a layer is fetching its own tensors.
    pub(super) inside: bool,
    /// The first error of a constructor that cannot return one.
    failure: Option<Error>,
}

/// A layer that is about to be made.
pub(super) struct Request<'a> {
    pub(super) spec: Spec,
    /// Absent if it has no weights.
    pub(super) form: Option<Form>,
    pub(super) origin: Origin,
    /// The names of the tensors that it fetches from a checkpoint, or enough of them to fail by.
    pub(super) needs: Vec<String>,
    /// Where its tensors go, if a file has it in float.
    pub(super) place: (DType, &'a Device),
}

/// Runs `visit` on this thread's scope, if there is one. It must not call the user's constructor.
pub(super) fn with<R>(visit: impl FnOnce(&mut Scope) -> R) -> Option<R> {
    CURRENT.with_borrow_mut(|scope| scope.as_mut().map(visit))
}

/// Runs `construct` in a new scope, whose id it gets. The tensors are the registry's loose ones.
pub(super) fn run<M>(
    registry: Registry<Builtin>,
    construct: impl FnOnce(u64) -> Result<M>,
) -> Result<(M, Registry<Builtin>, Vec<Tensor>)> {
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
        registry,
        ledger: Ledger::default(),
        asked: HashMap::new(),
        inside: false,
        failure: None,
    })));
    let model = construct(id)?;
    let mut scope = CURRENT.take().expect("it was just set");
    scope.failure.map_or(Ok(()), Err)?;
    let loose = scope.ledger.finish(&mut scope.registry);
    Ok((model, scope.registry, loose))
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
            State::in_float(float?)
        }
    };
    let plain = request.form.is_some() && request.origin.sources.is_empty();
    let layer = Layer::new(request.spec, state);
    with(|scope| {
        let (wanted, name) = (name, scope.registry.free_name(name));
        let mut origin = request.origin;
        // A block's name tells its weights, unless another block has the same convolution.
        if layer.spec().parts.is_empty() && name == wanted {
            origin.sources.clear();
        }
        if plain {
            scope.ledger.plain.push((name.clone(), layer.spec().bias));
        }
        scope.registry.add(name, layer.clone(), origin);
    });
    Ok(layer)
}

/// Makes a layer that has no weights, and follows the others onto its kernel.
pub(super) fn stateless(kind: Kind) -> Arc<Layer<Builtin>> {
    let layer = Layer::new(Spec::weightless(kind), State::in_float(None));
    with(|scope| {
        scope
            .registry
            .add(String::new(), layer.clone(), Origin::default())
    });
    layer
}

/// Makes a layer of tensors that the constructor holds. An error waits for the scope's end.
pub(super) fn layer_of(tensors: Tensors, form: Form, spec: Spec) -> Arc<Layer<Builtin>> {
    let claimed = with(|scope| scope.ledger.claim(&scope.registry, &tensors));
    let (weight, float) = (tensors.0.clone(), form.assemble(tensors));
    let Some((name, own)) = claimed else {
        return Layer::new(spec, State::in_float(Some(float)));
    };
    // Weights that cannot be read cannot be saved either.
    let sketch = (!own).then(|| float.read(|_, floats| Ok(Sketch::new(floats))).ok());
    let request = Request {
        spec: spec.clone(),
        form: Some(form),
        origin: Origin {
            sources: Vec::new(),
            sketch: sketch.flatten(),
        },
        needs: Vec::new(),
        place: (weight.dtype(), weight.device()),
    };
    let made = layer(&name, request, || Ok(Some(float.clone())));
    let signed_in = with(|scope| match made {
        Ok(layer) => {
            scope
                .ledger
                .give(scope.registry.name_of(&layer)?, &weight, &layer);
            Some(layer)
        }
        Err(error) => {
            scope.failure.get_or_insert(error);
            None
        }
    });
    signed_in
        .flatten()
        .unwrap_or_else(|| Layer::new(spec, State::in_float(Some(float))))
}

impl Scope {
    /// Fails as the checkpoint did, if that lacked the tensor `name`. A constructor may go by that.
    pub(super) fn check_present(&self, name: &str) -> Result<()> {
        if self.registry.builder.missing.contains(name) {
            let why = format_args!("the saved model's checkpoint had no tensor `{name}`");
            return Err(refusal(ErrorKind::Format, OP, why));
        }
        Ok(())
    }

    /// The state that the file has for the next layer called `name`, if there is a file.
    fn stored(&mut self, name: &str, request: &Request) -> Option<Result<State<Builtin>>> {
        let Request {
            spec,
            form,
            origin,
            needs,
            place,
        } = request;
        self.registry.is_loading().then(|| {
            needs.iter().try_for_each(|name| self.check_present(name))?;
            let (registry, ledger) = (&mut self.registry, &mut self.ledger);
            let name = registry.free_name(name);
            let [weight, bias] = ["weight", "bias"].map(|part| format!("{name}.{part}"));
            (registry.check_origin(&name, origin, ledger.is_empty())).map_err(to_candle)?;
            // The constructor may have taken a float layer's tensors out of the file already.
            if ledger.has_taken(registry, &weight) {
                registry
                    .check_layer(&name, spec, origin)
                    .map_err(to_candle)?;
            } else if let Some(kernel) =
                with_context(|cx| registry.layer(cx, &name, spec, origin))?.kernel
            {
                return Ok(State::quantized(kernel, float_type(place.0)));
            }
            let Some(form) = form else {
                return Ok(State::in_float(None));
            };
            let weight = ledger.tensor(registry, &weight, Some(&spec.shape), *place)?;
            let bias = spec
                .bias
                .then(|| ledger.tensor(registry, &bias, Some(&spec.shape[..1]), *place));
            Ok(State::in_float(Some(
                form.assemble((weight, bias.transpose()?)),
            )))
        })
    }
}
