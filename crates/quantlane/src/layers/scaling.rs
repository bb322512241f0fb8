//! All of a layer but its packed weights, and the stages that each of its calls asks for.

use std::sync::Arc;

use super::input::Input;
use super::options::LayerOptions;
use super::run::{Output, OutputKind};
use super::weights::QWeights;
use crate::array::Array;
use crate::buffer::{collected, copied};
use crate::element::{DType, Element};
use crate::error::{Result, bail};
use crate::gemm::{Affine, Merge, Stages};
use crate::input::{Activations, Rotation};
use crate::join::Join;
use crate::quantized::{QParams, Quantized};
use crate::simd::LANES;
use crate::strided::{self, Source};

/// Runs a layer's packed weights.
pub(super) type Product<'a> =
    &'a dyn Fn(Activations, Stages, &mut dyn strided::Output) -> Result<()>;

#[derive(Clone)]
pub(super) struct Scaling {
    op: &'static str,
    /// Padded as [`Affine`] needs.
    pub(super) scales: Arc<Vec<f32>>,
    bias: Arc<Vec<f32>>,
    largest_product: f32,
    largest_bias: f32,
    pub(super) rotation: Option<Rotation>,
    pub(super) options: LayerOptions,
}

impl Scaling {
    pub(super) fn new(op: &'static str, weights: &QWeights) -> Result<Self> {
        let pad = |values: &[f32]| collected(op, values.iter().copied().chain([0.0; LANES]));
        let largest = |values: &[f32]| values.iter().fold(0.0, |max, value| value.abs().max(max));
        let depth = weights.codes.len() / weights.scales.len();
        Ok(Self {
            op,
            scales: Arc::new(pad(&weights.scales)?),
            bias: Arc::new(pad(&weights.bias)?),
            largest_product: (depth * 255 * 128) as f32 * largest(&weights.scales),
            largest_bias: largest(&weights.bias),
            rotation: weights.rotation.clone(),
            options: LayerOptions::new(),
        })
    }

    pub(super) fn set_options(&mut self, options: LayerOptions) -> Result<()> {
        if self.rotation.is_some() && options.input.is_some() {
            bail!(
                Quantization,
                self.op,
                "rotated weights take no input parameters"
            );
        }
        self.options = options.check(self.op)?;
        Ok(())
    }

    pub(super) fn weights(&self, codes: Vec<i8>, shape: &[usize]) -> Result<QWeights> {
        Ok(QWeights {
            codes,
            shape: shape.to_vec(),
            scales: copied(self.op, &self.scales[..shape[0]])?,
            bias: copied(self.op, &self.bias[..shape[0]])?,
            rotation: self.rotation.clone(),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        let rotation = self.rotation.as_ref().map_or(0, Rotation::bytes);
        size_of_val(&self.scales[..]) + size_of_val(&self.bias[..]) + rotation
    }

    /// [`QLayer::run`](super::QLayer::run), with the product by `product`.
    pub(super) fn run(
        &self,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
        product: Product,
    ) -> Result<Output> {
        let (own, residual, params) = match (kind, residual) {
            (OutputKind::Floats, _) => {
                return self
                    .through(x, self.added(residual)?, None, product)
                    .map(Output::Floats);
            }
            (OutputKind::Codes, _) => (self.output()?, self.added(residual)?, self.output()?),
            (OutputKind::Sum(sum, activation), Some(Input::Codes(residual))) => {
                let operands = [
                    ("the layer", self.output()?),
                    ("the residual", residual.params),
                ];
                let join = Join::new(self.op, DType::U8, operands, 1.0, sum, activation)?;
                (
                    self.output()?,
                    Some((residual.codes.source(), Merge::Join(join))),
                    sum,
                )
            }
            (OutputKind::Sum(..), _) => bail!(
                Argument,
                self.op,
                "a sum of codes needs a residual of codes"
            ),
        };
        let codes = self.through(x, residual, Some(own), product)?;
        Ok(Output::Codes(Quantized::new(codes, params)))
    }

    fn output(&self) -> Result<QParams> {
        match self.options.output {
            Some(params) => Ok(params),
            None => bail!(
                Quantization,
                self.op,
                "quantized output needs `LayerOptions::with_output`"
            ),
        }
    }

    /// The stage that adds `residual` before the activation.
    fn added<'a>(&self, residual: Option<&'a Input>) -> Result<Option<(Source<'a>, Merge)>> {
        Ok(match residual {
            None => None,
            Some(Input::Floats(floats)) => Some((floats.source(), Merge::Floats)),
            Some(Input::Codes(Quantized { codes, params })) => {
                params
                    .code_type()
                    .check(self.op, "the residual", DType::U8)?;
                Some((codes.source(), Merge::Codes((*params).into())))
            }
        })
    }

    fn through<T: Element>(
        &self,
        x: &Input,
        residual: Option<(Source, Merge)>,
        output: Option<QParams>,
        product: Product,
    ) -> Result<Array<T>> {
        let x = match x {
            Input::Codes(_) if self.rotation.is_some() => {
                bail!(DType, self.op, "x is codes, but rotated weights take f32")
            }
            Input::Codes(x) => Activations::quantized(self.op, x)?,
            Input::Floats(x) => Activations {
                rotation: self.rotation.as_ref(),
                ..Activations::floats(x, self.options.input)
            },
        };
        let stages = Stages {
            affine: Some(Affine {
                scales: &self.scales,
                bias: &self.bias,
                largest_product: self.largest_product,
                largest_bias: self.largest_bias,
            }),
            residual,
            activation: self.options.activation,
            output,
        };
        Array::collect(|out| product(x, stages, out))
    }
}
