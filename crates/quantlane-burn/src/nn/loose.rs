//! A whole module into a file and out of one: our layers, and the loose parameters beside them.

use std::sync::Arc;

use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Bool, Int, Tensor, TensorData};
use quantlane::adapter::{Assembly, Builtin as _, Layer, State, exact_floats};
use quantlane::{Error, ModelFile, Result, View};

use super::builtin::{Builtin, OP, dims, refilled, transposed};
use super::walk::Walk;
use crate::apply::inspect;
use crate::context::context;
use crate::layers::weights::single;

/// Names the layers, counts the loose values, and adds them to a file if it has one.
pub(super) struct Finder<'a> {
    walk: Walk<'a>,
    pub(super) layers: Vec<(String, Arc<Layer<Builtin>>)>,
    pub(super) values: usize,
    file: Option<&'a mut ModelFile>,
    pub(super) failure: Option<Error>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(walk: Walk<'a>, file: Option<&'a mut ModelFile>) -> Self {
        Self {
            walk,
            layers: Vec::new(),
            values: 0,
            file,
            failure: None,
        }
    }

    fn add(&mut self, shape: &[usize], insert: impl FnOnce(&mut ModelFile, &str) -> Result<()>) {
        self.values += shape.iter().product::<usize>();
        if let (Some(file), None) = (&mut self.file, &self.failure) {
            self.failure = insert(file, &self.walk.name()).err();
        }
    }

    fn add_integers(&mut self, shape: &[usize], data: impl FnOnce() -> TensorData) {
        self.add(shape, |file, name| {
            let values = exact_floats(name, data().iter())?;
            file.insert_tensor(name, &View::new(&values, shape)?)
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
        let transpose = D == 2 && self.walk.is_linear_weight();
        self.add(&param.lazy_shape(), |file, name| {
            let tensor = single(param.val().dequantize());
            let tensor = if transpose {
                tensor.transpose()
            } else {
                tensor
            };
            inspect(OP, &["a parameter"], tensor, |_, x| {
                file.insert_tensor(name, &x.view()?)
            })
        });
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.add_integers(&param.lazy_shape(), || param.val().into_data());
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.add_integers(&param.lazy_shape(), || param.val().int().into_data());
    }
}

/// Fills a module from the file of its assembly. After a failure it changes nothing more.
pub(super) struct Loader<'a> {
    pub(super) walk: Walk<'a>,
    pub(super) assembly: &'a mut Assembly<Builtin>,
    pub(super) failure: Option<Error>,
}

impl Loader<'_> {
    fn attempt<R>(&mut self, step: impl FnOnce(&mut Assembly<Builtin>) -> Result<R>) -> Option<R> {
        let result = self.failure.is_none().then(|| step(self.assembly))?;
        result.map_err(|error| self.failure = Some(error)).ok()
    }

    fn values(&mut self, shape: &[usize]) -> Option<Vec<f32>> {
        let name = self.walk.name();
        self.attempt(|assembly| take(assembly, &name, shape))
    }
}

fn take(assembly: &mut Assembly<Builtin>, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    Ok(assembly
        .tensor(&context()?, name, Some(shape))?
        .into_storage())
}

fn load_layer(
    assembly: &mut Assembly<Builtin>,
    name: &str,
    layer: Arc<Layer<Builtin>>,
) -> Result<()> {
    let (name, spec) = (assembly.free_name(name), layer.spec());
    let kernel = assembly.kernel(&context()?, &name, spec)?;
    let float = match (&kernel, &layer.state().float) {
        (None, Some(float)) => {
            let weight = take(assembly, &format!("{name}.weight"), &spec.shape)?;
            let bias = spec
                .bias
                .then(|| take(assembly, &format!("{name}.bias"), &spec.shape[..1]));
            Some(float.with_values(weight, bias.transpose()?)?)
        }
        (None, None) if !spec.shape.is_empty() => {
            let why =
                format_args!("layer `{name}` is in float in the file, but quantized in the model");
            return Err(quantlane::adapter::error(
                quantlane::ErrorKind::Argument,
                OP,
                why,
            ));
        }
        _ => None,
    };
    layer.set_state(State::new(float, kernel));
    assembly.add(name, layer);
    Ok(())
}

impl ModuleMapper for Loader<'_> {
    fn enter_module(&mut self, name: &str, container: &str) {
        if let Some((name, layer)) = self.walk.enter(name, container) {
            self.attempt(|assembly| load_layer(assembly, &name, layer));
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
        values.into_iter().fold(param, refilled)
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
