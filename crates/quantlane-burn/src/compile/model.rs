//! A user's module, with its parameters taken out, and with stand-ins put in their place.

use std::collections::HashMap;

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::kind::Basic;
use burn::tensor::{Bool, DType, Device, Int, Tensor};
use burn_ir::TensorId;
use quantlane_model::graph::{self, Runtime};

use super::kinds::{captured_id, to_flex, type_of};
use super::runtime::Dynamic;
use crate::nn::builtin::dims;
use crate::path::Path;

type Constructor<M> = Box<dyn Fn(&Device) -> M + Send>;

/// What can be [compiled](crate::compile): any [`Module`], or a [`Constructed`] one. Sealed.
pub trait Model: Sealed<<Self as Model>::Module> {
    /// The module that the closure gets.
    type Module: Module + 'static;
}

pub trait Sealed<M> {
    fn split(self) -> (M, Option<Constructor<M>>);
}

impl<M: Module + 'static> Model for M {
    type Module = M;
}

impl<M: Module> Sealed<M> for M {
    fn split(self) -> (M, Option<Constructor<M>>) {
        (self, None)
    }
}

/// A module that stores its device, as those of burn-onnx do, with the function that makes it on another.
///
/// To be recorded a model must run on Burn's capture device, and `to_device` does not move a device that is stored.
pub struct Constructed<M>(M, Constructor<M>);

impl<M: Module> Constructed<M> {
    /// `model` has the weights. `new` makes the same model on a device, with any weights: its initializers never run.
    pub fn new(model: M, new: impl Fn(&Device) -> M + Send + 'static) -> Self {
        Self(model, Box::new(new))
    }
}

impl<M: Module + 'static> Model for Constructed<M> {
    type Module = M;
}

impl<M> Sealed<M> for Constructed<M> {
    fn split(self) -> (M, Option<Constructor<M>>) {
        (self.0, Some(self.1))
    }
}

/// A model's parameters, sorted by name, and the place there of each in the order that a mapper meets them.
pub(super) struct Params {
    pub(super) sorted: Vec<graph::Param<Dynamic>>,
    pub(super) order: Vec<usize>,
}

/// Takes the parameters out of `model`, with their values unless it `is_blank`. No clone of the model changes.
pub(super) fn take_params<M: Module>(model: M, is_blank: bool) -> (M, Params) {
    // `valid` runs every initializer. Until it has been called, a clone shares its running statistics.
    let model = if is_blank {
        model.map(&mut Uninitialized)
    } else {
        model
    };
    let mut taker = Taker {
        path: Path::default(),
        is_blank,
        params: Vec::new(),
        counts: HashMap::new(),
    };
    let model = model.valid().materialize().map(&mut taker);
    let mut params = Vec::from_iter(taker.params.into_iter().enumerate());
    params.sort_by(|a, b| a.1.name.cmp(&b.1.name));
    let mut order = vec![0; params.len()];
    params
        .iter()
        .enumerate()
        .for_each(|(place, param)| order[param.0] = place);
    (
        model,
        Params {
            sorted: params.into_iter().map(|param| param.1).collect(),
            order,
        },
    )
}

/// Zeros of `shape` that take no memory.
fn blank<const D: usize, K: Basic>(shape: [usize; D]) -> Tensor<D, K> {
    Tensor::<D, K>::empty(shape.map(|len| len.min(1)), &Device::flex()).expand(shape)
}

/// Implements a mapper's methods for integers and booleans by one expression of `self` and the parameter.
macro_rules! map_other_kinds {
    (|$own:ident, $param:ident| $mapped:expr) => {
        fn map_int<const D: usize>(&mut $own, $param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
            $mapped
        }

        fn map_bool<const D: usize>(&mut $own, $param: Param<Tensor<D, Bool>>) -> Param<Tensor<D, Bool>> {
            $mapped
        }
    };
}

/// Gives each parameter that has no values yet some that cost nothing.
struct Uninitialized;

impl ModuleMapper for Uninitialized {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if param.is_initialized() {
            param
        } else {
            Param::initialized(param.id, blank(dims(&param)))
        }
    }

    map_other_kinds!(|self, param| Param::initialized(param.id, blank(param.lazy_shape().dims())));
}

struct Taker {
    path: Path,
    is_blank: bool,
    params: Vec<graph::Param<Dynamic>>,
    /// How many parameters have had each path.
    counts: HashMap<String, usize>,
}

impl Taker {
    fn take<const D: usize, K: Basic>(&mut self, x: Tensor<D, K>) -> Tensor<D, K> {
        let path = Some(self.path.name())
            .filter(|path| !path.is_empty())
            .unwrap_or("unnamed".into());
        let count = self
            .counts
            .entry(path.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        let name = if *count == 1 {
            path
        } else {
            format!("{path}#{count}")
        };
        let (shape, dtype) = (x.dims().to_vec(), type_of(x.dtype()));
        let tensor = (!self.is_blank)
            .then(|| Dynamic::compact(to_flex(x.to_device(&Device::flex()).into_dispatch())));
        self.params.push(graph::Param {
            name,
            shape,
            dtype,
            tensor,
        });
        blank([1; D])
    }
}

impl ModuleMapper for Taker {
    fn enter_module(&mut self, name: &str, container: &str) {
        self.path.enter(name, container);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.exit();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let x = param.val();
        Param::initialized(
            param.id,
            self.take(if matches!(x.dtype(), DType::QFloat(_)) {
                x.dequantize()
            } else {
                x
            }),
        )
    }

    map_other_kinds!(|self, param| Param::initialized(param.id, self.take(param.val())));
}

/// Gives a model's parameters these tensors, in the order that it meets them.
pub(super) struct StandIns(pub(super) std::vec::IntoIter<DispatchTensor>);

impl StandIns {
    fn next<const D: usize, K: Basic>(&mut self) -> Tensor<D, K> {
        let next = self.0.next().filter(|x| x.rank() == D);
        Tensor::from_dispatch(next.expect("the constructor makes a model with other parameters"))
    }
}

impl ModuleMapper for StandIns {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        Param::initialized(param.id, self.next())
    }

    map_other_kinds!(|self, param| Param::initialized(param.id, self.next()));
}

/// The tensors that a model's float parameters are, on the capture device.
#[derive(Default, PartialEq)]
pub(super) struct Identities(Vec<Option<TensorId>>);

impl Identities {
    pub(super) fn of(model: &impl Module) -> Self {
        let mut all = Self::default();
        // A running state shows an update only once it is made valid.
        model.valid().visit(&mut all);
        all
    }
}

impl ModuleVisitor for Identities {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.0.push(captured_id(&param.val().into_dispatch()));
    }
}
