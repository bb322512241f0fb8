//! The quantized layers, and what they take.

mod conv2d;
mod linear;
mod norm;
mod weights;

pub use conv2d::QConv2d;
pub use linear::QLinear;
pub use norm::LayerNorm;

use candle_core::{Result, Tensor, Var};
use quantlane::{Array, Context, ErrorKind, QParams, Quantized};

use crate::bridge::{Operand, Output};
use crate::custom_op::{apply, apply_differentiable, check_untracked};
use crate::error::refusal;

/// What a layer takes: an f32 [`Tensor`] or [`Var`], or [`Quantized`] u8 codes. Sealed.
pub trait LayerInput: sealed::Sealed {}

impl LayerInput for Tensor {}
impl LayerInput for Var {}
impl LayerInput for Quantized<Tensor> {}

mod sealed {
    use super::{QParams, Quantized, Tensor, Var};

    pub trait Sealed {
        /// The tensor, and its parameters if it holds codes.
        fn parts(&self) -> (&Tensor, Option<QParams>);
    }

    impl Sealed for Tensor {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self, None)
        }
    }

    impl Sealed for Var {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self, None)
        }
    }

    impl Sealed for Quantized<Tensor> {
        fn parts(&self) -> (&Tensor, Option<QParams>) {
            (self.codes(), Some(*self.params()))
        }
    }
}

/// One of the kernel crate's layers.
trait Layer: Clone + Send + Sync + 'static {
    const NAME: &str;

    fn values(&self, cx: &Context, x: &impl quantlane::LayerInput)
    -> quantlane::Result<Array<f32>>;
    fn codes(
        &self,
        cx: &Context,
        x: &impl quantlane::LayerInput,
    ) -> quantlane::Result<Quantized<Array<u8>>>;
}

fn forward<L: Layer>(layer: &L, x: &impl LayerInput) -> Result<Tensor> {
    match x.parts() {
        (x, None) => {
            let layer = layer.clone();
            let why = "the layer is for inference, and has no gradient";
            apply_differentiable(
                L::NAME,
                [("x", x)],
                move |cx, [x]| layer.values(cx, &x.view::<f32>()?).map(Output::new),
                move |_, _| Err(refusal(ErrorKind::Gradient, L::NAME, why)),
            )
        }
        (x, Some(params)) => {
            check_untracked(L::NAME, ("x", x))?;
            apply(L::NAME, [("x", x)], |cx, [x]| {
                layer
                    .values(cx, &Quantized::new(x.view()?, params))
                    .map(Output::new)
            })
        }
    }
}

fn forward_quantized<L: Layer>(layer: &L, x: &impl LayerInput) -> Result<Quantized<Tensor>> {
    let (x, params) = x.parts();
    check_untracked(L::NAME, ("x", x))?;
    let output = std::cell::Cell::new(None);
    let codes = apply(L::NAME, [("x", x)], |cx, [x]: [Operand; 1]| {
        let y = match params {
            None => layer.codes(cx, &x.view::<f32>()?),
            Some(params) => layer.codes(cx, &Quantized::new(x.view()?, params)),
        }?;
        output.set(Some(*y.params()));
        Ok(Output::new(y.into_codes()))
    })?;
    Ok(Quantized::new(
        codes,
        output.get().expect("the layer has run"),
    ))
}
