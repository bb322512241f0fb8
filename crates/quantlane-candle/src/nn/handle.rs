//! What each drop-in layer with weights is inside.

use std::fmt;
use std::sync::{Arc, OnceLock};

use candle_core::{Device, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::{Activation, Error, ErrorKind};
use quantlane_model::{Layer, Origin, Spec};

use super::builtin::{Builtin, Form, Tensors, tensors};
use super::scope::{self, Request};
use crate::backend::{Candle, dtype_of};
use crate::error::lift;
use crate::threads::with_context;

#[derive(Clone)]
pub(super) struct Handle {
    pub(super) layer: Arc<Layer<Builtin>>,
    /// What [`tensors`](Self::tensors) has lent, which must outlive any change of state: the floats,
    /// and what the codes stand for.
    lent: [OnceLock<Tensors>; 2],
}

impl Handle {
    /// The layer at the prefix of `vb`. Unless a file has it, `float` fetches it.
    pub(super) fn fetch(
        vb: &VarBuilder,
        form: Form,
        (shape, bias): (&[usize], bool),
        activation: Activation,
        float: impl FnOnce() -> Result<Builtin>,
    ) -> Result<Self> {
        let needs = needs(vb, &["weight", "bias"][..1 + usize::from(bias)]);
        Self::request(
            vb,
            form.spec(shape, bias, activation),
            form,
            (Vec::new(), needs),
            float,
        )
    }

    /// [`fetch`](Self::fetch), for a layer that has [`sources`](Origin::sources) and
    /// [`needs`](Request::needs) of its own.
    pub(super) fn request(
        vb: &VarBuilder,
        spec: Spec,
        form: Form,
        (sources, needs): (Vec<String>, Vec<String>),
        float: impl FnOnce() -> Result<Builtin>,
    ) -> Result<Self> {
        let request = Request {
            spec,
            form: Some(form),
            origin: Origin {
                sources,
                sketch: None,
            },
            needs,
            place: (vb.dtype(), vb.device()),
        };
        scope::layer(&vb.prefix(), request, || float().map(Some)).map(Self::from)
    }

    /// The layer with these tensors.
    pub(super) fn new(form: Form, weight: Tensor, bias: Option<Tensor>) -> Self {
        let spec = form.spec(weight.dims(), bias.is_some(), Activation::None);
        scope::layer_of((weight, bias), form, spec).into()
    }

    pub(super) fn forward(
        &self,
        op: &'static str,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.forward_by(op, x, residual, |float, x| float.forward(x, false))
    }

    /// [`forward`](Self::forward), which in float is by `float`.
    pub(super) fn forward_by(
        &self,
        op: &'static str,
        x: &Tensor,
        residual: Option<&Tensor>,
        float: impl FnOnce(&Builtin, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let in_float = |builtin: &Builtin, x| {
            let y = float(builtin, &x)?;
            // The kernel would refuse it too.
            if let Some(residual) = residual.filter(|residual| residual.shape() != y.shape()) {
                let why = format_args!(
                    "the residual has shape {:?}, but the result has {:?}",
                    residual.dims(),
                    y.dims()
                );
                return Err(self
                    .layer
                    .about(Error::new(ErrorKind::Shape, op, why))
                    .into());
            }
            Ok(y)
        };
        lift(
            self.layer
                .forward::<Candle>(op, x.clone(), residual.cloned(), in_float),
        )
    }

    /// The weights, as [`tensors`](Self::tensors) has them. A constructor that reads them gets the same
    /// ones when the model is loaded.
    pub(super) fn weight(&self) -> &Tensor {
        let weight = &self.tensors().0;
        scope::with(|scope| {
            let name = scope.registry.name_of(&self.layer)?;
            scope.ledger.lend(name, weight, &self.layer);
            Some(())
        });
        weight
    }

    /// The float layer's tensors, or once it is quantized those that its codes stand for.
    pub(super) fn tensors(&self) -> &Tensors {
        let (spec, state) = (self.layer.spec(), self.layer.state());
        let name =
            scope::with(|scope| scope.registry.name_of(&self.layer).map(str::to_owned)).flatten();
        let read = || {
            let (None, Some(kernel)) = (&state.float, &state.kernel) else {
                return state
                    .float
                    .as_ref()
                    .expect("it has weights in some form")
                    .tensors();
            };
            let (weight, bias) = with_context(|cx| kernel.to_floats(cx))?;
            let place = (dtype_of(state.dtype()), &Device::Cpu);
            let (weight, bias) = tensors(weight, spec.bias.then_some(bias), &spec.shape, place)?;
            let original = name.as_ref().and_then(|name| {
                scope::with(|scope| scope.ledger.original(&mut scope.registry, name, &weight))
            });
            Ok((original.transpose()?.flatten().unwrap_or(weight), bias))
        };
        self.lent[usize::from(state.float.is_none() && name.is_none())]
            .get_or_init(|| read().unwrap_or_else(|error| panic!("{error}")))
    }
}

/// The full names of `tensors` under `vb`.
pub(super) fn needs(vb: &VarBuilder, tensors: &[&str]) -> Vec<String> {
    Vec::from_iter(tensors.iter().map(|name| vb.pp(name).prefix()))
}

impl From<Arc<Layer<Builtin>>> for Handle {
    fn from(layer: Arc<Layer<Builtin>>) -> Self {
        Self {
            layer,
            lent: Default::default(),
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layer.fmt(f)
    }
}

/// The methods `weight` and `bias`, for a type whose field `handle` is a [`Handle`].
macro_rules! accessors {
    () => {
        /// The weights, which the layer then holds for as long as it lives. Once it is quantized, they
        /// are those that its codes stand for.
        ///
        /// # Panics
        /// If there is no memory for that.
        pub fn weight(&self) -> &Tensor {
            self.handle.weight()
        }

        /// The bias, in all else as [`weight`](Self::weight).
        pub fn bias(&self) -> Option<&Tensor> {
            self.handle.tensors().1.as_ref()
        }
    };
}
pub(super) use accessors;
