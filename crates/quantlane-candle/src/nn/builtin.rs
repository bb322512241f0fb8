//! candle-nn's own layers, which run a drop-in layer until it is quantized.

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::{
    BatchNorm, Conv1d, Conv1dConfig, Conv2d, Conv2dConfig, ConvTranspose1d, ConvTranspose1dConfig,
    ConvTranspose2d, ConvTranspose2dConfig, LayerNorm, Linear,
};
use quantlane::{Activation, Context, Conv2dOptions, ConvTransposeOptions};
use quantlane_model::{FloatLayer, FloatType, Kind, Parameters, Spec, spans};

use crate::backend::{dtype_of, float_type, for_product};
use crate::error::from_candle;
use crate::weights::read_parameters;

pub(super) const OP: &str = "Quantizer";

#[derive(Clone)]
pub(super) enum Builtin {
    /// One layer, or several that read the same input.
    Linear(Vec<Linear>),
    Conv1d(Conv1d),
    Conv2d(Conv2d, Option<BatchNorm>),
    /// Its weights are a view with the outputs first. It has one group.
    ConvTranspose(Tensors, ConvTransposeOptions),
    Norm(LayerNorm),
}

/// All of a [`Builtin`] but its tensors.
#[derive(Clone)]
pub(super) enum Form {
    /// The outputs of each part.
    Linear(Vec<usize>),
    Conv1d(Conv1dConfig),
    Conv2d(Conv2dConfig),
    ConvTranspose(ConvTransposeOptions),
    Norm(f64),
    RmsNorm(f64),
    /// It runs as the linear layer that is tied to it, and the drop-in looks rows up itself.
    Embedding,
}

/// A layer's weight and bias.
pub(super) type Tensors = (Tensor, Option<Tensor>);

impl Form {
    pub(super) fn spec(&self, shape: &[usize], bias: bool, activation: Activation) -> Spec {
        let window = |stride, [rows, columns]: [usize; 2], dilation, groups| {
            let window = Conv2dOptions::new()
                .with_stride(stride)
                .with_dilation(dilation);
            Kind::Conv(Ok(window
                .with_padding([rows, columns, rows, columns])
                .with_groups(groups)))
        };
        let kind = match *self {
            Self::Linear(_) => Kind::Linear,
            Self::Conv1d(c) => window([1, c.stride], [0, c.padding], [1, c.dilation], c.groups),
            Self::Conv2d(c) => window([c.stride; 2], [c.padding; 2], [c.dilation; 2], c.groups),
            Self::ConvTranspose(options) => Kind::ConvTranspose(options),
            Self::Norm(epsilon) => Kind::Norm(epsilon),
            Self::RmsNorm(epsilon) => Kind::RmsNorm(epsilon),
            Self::Embedding => Kind::Embedding,
        };
        Spec {
            activation,
            ..Spec::new(kind, shape, bias)
        }
    }

    /// Each part of a fused layer is a view of `weight` and `bias`.
    pub(super) fn assemble(&self, (weight, bias): Tensors) -> Builtin {
        match self {
            Self::Linear(parts) if parts.len() == 1 => {
                Builtin::Linear(vec![Linear::new(weight, bias)])
            }
            Self::Linear(parts) => {
                let part = |(start, len)| {
                    let rows = |all: &Tensor| all.narrow(0, start, len).expect("the parts fill it");
                    Linear::new(rows(&weight), bias.as_ref().map(rows))
                };
                Builtin::Linear(spans(parts).map(part).collect())
            }
            Self::Embedding => Builtin::Linear(vec![Linear::new(weight, None)]),
            &Self::RmsNorm(epsilon) => Builtin::Norm(LayerNorm::rms_norm(weight, epsilon)),
            &Self::Conv1d(config) => Builtin::Conv1d(Conv1d::new(weight, bias, config)),
            &Self::Conv2d(config) => Builtin::Conv2d(Conv2d::new(weight, bias, config), None),
            &Self::ConvTranspose(options) => Builtin::ConvTranspose((weight, bias), options),
            &Self::Norm(epsilon) => Builtin::Norm(match bias {
                Some(bias) => LayerNorm::new(weight, bias, epsilon),
                None => LayerNorm::new_no_bias(weight, epsilon),
            }),
        }
    }
}

impl Builtin {
    /// Runs it. A fused layer runs its parts itself.
    pub(super) fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        match self {
            Self::Linear(parts) => linear(&parts[0], x),
            Self::Conv1d(conv) => product(
                x,
                (&conv.weight().contiguous()?, conv.bias()),
                |x, weight, bias| Conv1d::new(weight, bias, *conv.config()).forward(x),
            ),
            Self::Conv2d(conv, norm) => {
                let y = product(
                    x,
                    (&conv.weight().contiguous()?, conv.bias()),
                    |x, weight, bias| Conv2d::new(weight, bias, *conv.config()).forward(x),
                )?;
                norm.iter().try_fold(y, |y, norm| norm.forward_t(&y, train))
            }
            Self::ConvTranspose((weight, bias), o) => product(
                x,
                (&weight.transpose(0, 1)?.contiguous()?, bias.as_ref()),
                |x, weight, bias| {
                    let [padding, output_padding, stride, dilation] =
                        [o.padding, o.output_padding, o.stride, o.dilation].map(|pair| pair[1]);
                    match weight.rank() {
                        3 => ConvTranspose1d::new(
                            weight,
                            bias,
                            ConvTranspose1dConfig {
                                padding,
                                output_padding,
                                stride,
                                dilation,
                                groups: 1,
                            },
                        )
                        .forward(x),
                        _ => ConvTranspose2d::new(
                            weight,
                            bias,
                            ConvTranspose2dConfig {
                                padding,
                                output_padding,
                                stride,
                                dilation,
                            },
                        )
                        .forward(x),
                    }
                },
            ),
            Self::Norm(norm) => norm.forward(x),
        }
    }

    /// The weights, or those of the first part.
    fn weight(&self) -> &Tensor {
        match self {
            Self::Linear(parts) => parts[0].weight(),
            Self::Conv1d(conv) => conv.weight(),
            Self::Conv2d(conv, _) => conv.weight(),
            Self::ConvTranspose((weight, _), _) => weight,
            Self::Norm(norm) => norm.weight(),
        }
    }

    /// Only those of a fused layer are copies.
    pub(super) fn tensors(&self) -> Result<Tensors> {
        let (weight, bias) = match self {
            Self::Linear(parts) if parts.len() > 1 => {
                let weights = Vec::from_iter(parts.iter().map(Linear::weight));
                let biases: Option<Vec<_>> = parts.iter().map(Linear::bias).collect();
                let bias = biases.map(|biases| Tensor::cat(&biases, 0)).transpose()?;
                return Ok((Tensor::cat(&weights, 0)?, bias));
            }
            Self::Linear(parts) => (parts[0].weight(), parts[0].bias()),
            Self::Conv1d(conv) => (conv.weight(), conv.bias()),
            Self::Conv2d(conv, _) => (conv.weight(), conv.bias()),
            Self::ConvTranspose((weight, bias), _) => (weight, bias.as_ref()),
            Self::Norm(norm) => (norm.weight(), norm.bias()),
        };
        Ok((weight.clone(), bias.cloned()))
    }

    fn form(&self) -> Form {
        match self {
            Self::Linear(parts) => {
                Form::Linear(parts.iter().map(|part| part.weight().dims()[0]).collect())
            }
            Self::Conv1d(conv) => Form::Conv1d(*conv.config()),
            Self::Conv2d(conv, _) => Form::Conv2d(*conv.config()),
            &Self::ConvTranspose(_, options) => Form::ConvTranspose(options),
            Self::Norm(norm) if norm.remove_mean() => Form::Norm(norm.eps()),
            Self::Norm(norm) => Form::RmsNorm(norm.eps()),
        }
    }
}

impl FloatLayer for Builtin {
    fn read<R>(
        &self,
        read: impl FnMut(&Context, Parameters) -> quantlane::Result<R>,
    ) -> quantlane::Result<R> {
        let norm = match self {
            Self::Conv2d(_, norm) => norm.as_ref(),
            _ => None,
        };
        self.tensors()
            .and_then(|(weight, bias)| read_parameters(OP, &weight, bias.as_ref(), norm, read))
            .map_err(|error| from_candle(OP, &error))
    }

    fn with_values(
        &self,
        weight: Vec<f32>,
        bias: Option<Vec<f32>>,
        dtype: FloatType,
    ) -> quantlane::Result<Self> {
        self.tensors()
            .and_then(|(old, _)| tensors(weight, bias, old.dims(), (dtype_of(dtype), old.device())))
            .map(|tensors| self.form().assemble(tensors))
            .map_err(|error| from_candle(OP, &error))
    }

    fn dtype(&self) -> FloatType {
        float_type(self.weight().dtype())
    }

    fn is_as_loaded(&self) -> bool {
        !matches!(self, Self::Conv2d(_, Some(_))) && self.weight().is_contiguous()
    }
}

/// candle's own `layer` on `x`.
pub(super) fn linear(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    product(x, (layer.weight(), layer.bias()), |x, weight, bias| {
        Linear::new(weight, bias).forward(x)
    })
}

/// Runs one of candle's products on operands that it gets right. In 0.11.1 it misreads a batch whose
/// rows are not contiguous, and has no bf16 on the CPU.
fn product(
    x: &Tensor,
    (weight, bias): (&Tensor, Option<&Tensor>),
    run: impl FnOnce(&Tensor, Tensor, Option<Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    let bias = bias.map(for_product).transpose()?;
    run(&for_product(x)?.contiguous()?, for_product(weight)?, bias)?.to_dtype(x.dtype())
}

/// A layer's tensors, from its row-major values.
pub(super) fn tensors(
    weight: Vec<f32>,
    bias: Option<Vec<f32>>,
    shape: &[usize],
    (dtype, device): (DType, &Device),
) -> Result<Tensors> {
    let tensor = |values, shape: &[usize]| Tensor::from_vec(values, shape, device)?.to_dtype(dtype);
    Ok((
        tensor(weight, shape)?,
        bias.map(|bias| tensor(bias, &shape[..1])).transpose()?,
    ))
}
