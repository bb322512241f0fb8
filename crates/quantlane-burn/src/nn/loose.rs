//! A whole module into a file and out of one: our layers, and the loose parameters beside them.

use std::sync::Arc;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Bool, Int, Tensor, TensorData};
use quantlane::{Error, FloatReason, Result, View};
use quantlane_model::{
    Borrower, FloatLayer as _, FloatType, Layer, Loose, Origin, Registry, State, exact_floats,
};

use super::builtin::{Builtin, OP, default_type, dims, each, refilled, transposed};
use super::walk::Walk;
use crate::apply::inspect;
use crate::backend::float_type;
use crate::context::context;
use crate::halves::single;

/// Lends a loose tensor, as f32 and in a file's layout.
pub(super) type Lender = Box<dyn Fn(&str, Borrower) -> Result<()>>;

/// Names the layers and the loose tensors.
pub(super) struct Finder<'a> {
    walk: Walk<'a>,
    pub(super) layers: Vec<(String, Arc<Layer<Builtin>>)>,
    pub(super) loose: Vec<Loose>,
    /// One for each of those.
    pub(super) lenders: Vec<Lender>,
    /// The first of them that tracks gradients.
    pub(super) tracked: Option<String>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(walk: Walk<'a>) -> Self {
        Self {
            walk,
            layers: Vec::new(),
            loose: Vec::new(),
            lenders: Vec::new(),
            tracked: None,
        }
    }

    fn add(
        &mut self,
        shape: Vec<usize>,
        dtype: FloatType,
        lend: impl Fn(&str, Borrower) -> Result<()> + 'static,
    ) {
        let (name, copy_of) = (self.walk.name(), None);
        self.loose.push(Loose {
            name,
            shape,
            dtype,
            copy_of,
            reason: FloatReason::Foreign,
        });
        self.lenders.push(Box::new(lend));
    }

    fn add_integers(&mut self, shape: &[usize], data: impl Fn() -> TensorData + 'static) {
        self.add(shape.to_vec(), FloatType::F32, move |name, borrower| {
            let data = data();
            borrower(&View::new(&exact_floats(name, data.iter())?, data.shape())?)
        });
    }
}

impl ModuleVisitor for Finder<'_> {
    fn enter_module(&mut self, name: &str, container: &str) {
        self.layers.extend(self.walk.enter(name, container));
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.walk.exit();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if self.tracked.is_none() && is_tracked(param) {
            self.tracked = Some(self.walk.name());
        }
        let (transpose, mut shape) = (D == 2 && self.walk.is_linear_weight(), dims(param));
        if transpose {
            shape.reverse();
        }
        let dtype = match param.is_initialized() {
            true => float_type(param.dtype()),
            false => default_type(&param.lazy_device()),
        };
        let param = param.clone();
        self.add(shape.to_vec(), dtype, move |_, borrower| {
            let tensor = single(param.val().dequantize());
            let tensor = if transpose {
                tensor.transpose()
            } else {
                tensor
            };
            inspect(OP, &["a parameter"], tensor, |_, x| borrower(&x.view()?))
        });
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        let param = param.clone();
        self.add_integers(&param.lazy_shape(), move || param.val().into_data());
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        let param = param.clone();
        self.add_integers(&param.lazy_shape(), move || param.val().int().into_data());
    }
}

fn is_tracked<const D: usize>(param: &Param<Tensor<D>>) -> bool {
    param.lazy_device().is_autodiff() && param.val().is_require_grad()
}

/// Whether any parameter of `float` tracks gradients.
pub(super) fn tracks_gradients(float: &Builtin) -> bool {
    struct Any(bool);

    impl ModuleVisitor for Any {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.0 |= is_tracked(param);
        }
    }

    let mut any = Any(false);
    each!(float, module => module.visit(&mut any));
    any.0
}

/// Fills a module from the file of its registry. After a failure it changes nothing more.
pub(super) struct Loader<'a> {
    pub(super) walk: Walk<'a>,
    pub(super) registry: &'a mut Registry<Builtin>,
    pub(super) failure: Option<Error>,
}

impl Loader<'_> {
    fn attempt<R>(&mut self, step: impl FnOnce(&mut Registry<Builtin>) -> Result<R>) -> Option<R> {
        let result = self.failure.is_none().then(|| step(self.registry))?;
        result.map_err(|error| self.failure = Some(error)).ok()
    }

    fn values(&mut self, shape: &[usize]) -> Option<Vec<f32>> {
        let name = self.walk.name();
        self.attempt(|registry| take(registry, &name, shape))
    }
}

fn take(registry: &mut Registry<Builtin>, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    Ok(registry
        .tensor(&context()?, name, Some(shape))?
        .into_storage())
}

fn load_layer(
    registry: &mut Registry<Builtin>,
    name: &str,
    layer: Arc<Layer<Builtin>>,
) -> Result<()> {
    let (name, spec) = (registry.free_name(name), layer.spec());
    let stored = registry.layer(&context()?, &name, spec, &layer.origin())?;
    let state = match (stored.kernel, &layer.state().float) {
        (Some(kernel), _) => State::quantized(kernel, stored.dtype.unwrap_or_default()),
        (None, Some(float)) => {
            let weight = take(registry, &format!("{name}.weight"), &spec.shape)?;
            let bias = spec
                .bias
                .then(|| take(registry, &format!("{name}.bias"), &spec.shape[..1]));
            let devices = each!(float, module => module.devices());
            let dtype = stored
                .dtype
                .or(devices.first().map(default_type))
                .unwrap_or_default();
            State::in_float(Some(float.with_values(weight, bias.transpose()?, dtype)?))
        }
        (None, None) if !spec.shape.is_empty() => {
            let why =
                format_args!("layer `{name}` is in float in the file, but quantized in the model");
            return Err(quantlane::Error::new(
                quantlane::ErrorKind::Argument,
                OP,
                why,
            ));
        }
        (None, None) => State::in_float(None),
    };
    layer.set_state(state);
    registry.add(name, layer, Origin::default());
    Ok(())
}

impl ModuleMapper for Loader<'_> {
    fn enter_module(&mut self, name: &str, container: &str) {
        if let Some((name, layer)) = self.walk.enter(name, container) {
            self.attempt(|registry| load_layer(registry, &name, layer));
        }
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.walk.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let values = match dims(&param)[..] {
            [inputs, outputs] if self.walk.is_linear_weight() => self
                .values(&[outputs, inputs])
                .map(|values| transposed(&values, outputs, inputs)),
            ref shape => self.values(shape),
        };
        let dtype = self.registry.tensor_dtype(&self.walk.name());
        let dtype = dtype.unwrap_or_else(|| default_type(&param.lazy_device()));
        values
            .into_iter()
            .fold(param, |param, values| refilled(param, values, dtype))
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        let Some(values) = self.values(&param.lazy_shape()) else {
            return param;
        };
        let data = TensorData::new(values, param.lazy_shape());
        param.map(|old| Tensor::from_data(data, (&old.device(), old.dtype())))
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        let Some(values) = self.values(&param.lazy_shape()) else {
            return param;
        };
        let data = TensorData::new(values, param.lazy_shape());
        param.map(|old| Tensor::<D>::from_data(data, &old.device()).not_equal_elem(0.0))
    }
}
