//! What each drop-in layer with weights is inside.

use std::fmt;
use std::sync::{Arc, OnceLock};

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::Activation;
use quantlane::adapter::{Layer, Spec, State};

use super::builtin::{Builtin, Form, Tensors, activate, tensors};
use super::infer::infer;
use super::scope::{self, Request};
use crate::threads::with_context;

#[derive(Clone)]
pub(super) struct Handle {
    pub(super) layer: Arc<Layer<Builtin>>,
    /// What [`tensors`](Self::tensors) has lent, which must outlive any change of state.
    lent: OnceLock<Tensors>,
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
        Self::request(vb, form.spec(shape, bias, activation), form, true, float)
    }

    /// [`fetch`](Self::fetch), for a layer that may not be [`plain`](Request::plain).
    pub(super) fn request(
        vb: &VarBuilder,
        spec: Spec,
        form: Form,
        plain: bool,
        float: impl FnOnce() -> Result<Builtin>,
    ) -> Result<Self> {
        let request = Request {
            spec,
            form: Some(form),
            plain,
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
        self.layer
            .call(|state| match (&state.kernel, &state.float) {
                (None, Some(float)) => {
                    let y = float.forward(x, false)?;
                    let sum = residual.map(|residual| &y + residual).transpose()?;
                    activate(sum.unwrap_or(y), self.layer.spec().activation)
                }
                _ => self.on_kernel(op, state, x, residual),
            })
    }

    pub(super) fn on_kernel(
        &self,
        op: &'static str,
        state: &State<Builtin>,
        x: &Tensor,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        match residual {
            None => infer(op, [("x", x)], |cx, [x]| {
                self.layer.floats(state, cx, &x.view()?, None)
            }),
            Some(residual) => infer(
                op,
                [("x", x), ("residual", residual)],
                |cx, [x, residual]| {
                    self.layer
                        .floats(state, cx, &x.view()?, Some(&residual.view()?))
                },
            ),
        }
    }

    /// The float layer's tensors, or those that its codes stand for.
    pub(super) fn tensors(&self) -> &Tensors {
        let (spec, state) = (self.layer.spec(), self.layer.state());
        let read = || match (&state.float, &state.kernel) {
            (Some(float), _) => float.tensors(),
            (None, kernel) => {
                let kernel = kernel
                    .as_ref()
                    .expect("a layer with weights has them in some form");
                let (weight, bias) = with_context(|cx| kernel.to_floats(cx))?;
                tensors(
                    weight,
                    spec.bias.then_some(bias),
                    &spec.shape,
                    (DType::F32, &Device::Cpu),
                )
            }
        };
        self.lent
            .get_or_init(|| read().unwrap_or_else(|error| panic!("{error}")))
    }
}

impl From<Arc<Layer<Builtin>>> for Handle {
    fn from(layer: Arc<Layer<Builtin>>) -> Self {
        Self {
            layer,
            lent: OnceLock::new(),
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
        /// The float weights, which the layer then holds for as long as it lives. If it was
        /// quantized before the first call, they are computed from its codes.
        ///
        /// # Panics
        /// If there is no memory for that.
        pub fn weight(&self) -> &Tensor {
            &self.handle.tensors().0
        }

        /// The bias, in all else as [`weight`](Self::weight).
        pub fn bias(&self) -> Option<&Tensor> {
            self.handle.tensors().1.as_ref()
        }
    };
}
pub(super) use accessors;
