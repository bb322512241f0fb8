//! All of a layer but its packed weights, and the stages that each of its calls asks for.

use std::sync::Arc;

use super::input::Either;
use super::options::LayerOptions;
use super::weights::QWeights;
use crate::activation::Activation;
use crate::array::Array;
use crate::buffer::{collected, copied};
use crate::element::{DType, Element};
use crate::error::{Result, bail};
use crate::gemm::{Affine, Merge, Stages};
use crate::input::{Activations, Rotation};
use crate::join::Join;
use crate::quantized::{QParams, Quantized};
use crate::simd::LANES;
use crate::strided::{Output, Source};
use crate::view::View;

/// Runs a layer's packed weights.
pub(super) type Runner<'a> = &'a dyn Fn(Activations, Stages, &mut dyn Output) -> Result<()>;

#[derive(Clone)]
pub(super) struct Scaling {
    op: &'static str,
    /// Padded as [`Affine`] needs.
    scales: Arc<Vec<f32>>,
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

    pub(super) fn with_options(self, options: LayerOptions) -> Result<Self> {
        if self.rotation.is_some() && options.input.is_some() {
            bail!(
                Quantization,
                self.op,
                "rotated weights take no input parameters"
            );
        }
        Ok(Self {
            options: options.check(self.op)?,
            ..self
        })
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

    pub(super) fn floats(
        &self,
        x: Either,
        residual: Option<Either>,
        run: Runner,
    ) -> Result<Array<f32>> {
        self.run(x, self.added(residual)?, None, run)
    }

    pub(super) fn codes(
        &self,
        x: Either,
        residual: Option<Either>,
        run: Runner,
    ) -> Result<Quantized<Array<u8>>> {
        let params = self.output()?;
        let codes = self.run(x, self.added(residual)?, Some(params), run)?;
        Ok(Quantized::new(codes, params))
    }

    pub(super) fn joined(
        &self,
        x: Either,
        residual: &Quantized<View<u8>>,
        (output, activation): (QParams, Activation),
        run: Runner,
    ) -> Result<Quantized<Array<u8>>> {
        let own = self.output()?;
        let operands = [("the layer", own), ("the residual", residual.params)];
        let join = Join::new(self.op, DType::U8, operands, 1.0, output, activation)?;
        let residual = Some((residual.codes.source(), Merge::Join(join)));
        Ok(Quantized::new(
            self.run(x, residual, Some(own), run)?,
            output,
        ))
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
    fn added<'a>(&self, residual: Option<Either<'a>>) -> Result<Option<(Source<'a>, Merge)>> {
        Ok(match residual {
            None => None,
            Some(Either::Float(floats)) => Some((floats.source(), Merge::Floats)),
            Some(Either::Codes(Quantized { codes, params })) => {
                params
                    .code_type()
                    .check(self.op, "the residual", DType::U8)?;
                Some((codes.source(), Merge::Codes((*params).into())))
            }
        })
    }

    fn run<T: Element>(
        &self,
        x: Either,
        residual: Option<(Source, Merge)>,
        output: Option<QParams>,
        run: Runner,
    ) -> Result<Array<T>> {
        let x = match x {
            Either::Codes(_) if self.rotation.is_some() => {
                bail!(DType, self.op, "x is codes, but rotated weights take f32")
            }
            Either::Codes(x) => Activations::quantized(self.op, x)?,
            Either::Float(x) => Activations {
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
        Array::collect(|out| run(x, stages, out))
    }
}
