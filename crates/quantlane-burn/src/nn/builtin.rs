//! Burn's own layers, which run a drop-in layer until it is quantized.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor, TensorData};
use burn_nn::conv::{Conv1d, Conv2d};
use burn_nn::{BatchNorm, Embedding, LayerNorm, Linear, RmsNorm};
use quantlane::{Context, Result};
use quantlane_model::{FloatLayer, FloatType, Parameters};

use crate::backend::{dtype_of, float_type};
use crate::weights::read_parameters;

pub(super) const OP: &str = "Quantizer";

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it lives behind an `Arc`")]
pub(super) enum Builtin {
    Linear(Linear),
    Fused(Vec<Linear>),
    Conv1d(Conv1d),
    Conv2d(Conv2d),
    Block(Block),
    Norm(LayerNorm),
    RmsNorm(RmsNorm),
    Embedding(Embedding),
}

#[derive(Module, Debug)]
pub(super) struct Block {
    pub(super) conv: Conv2d,
    pub(super) norm: Option<BatchNorm>,
}

/// Evaluates `$body` on the module inside a [`Builtin`]. With `map`, the result replaces it.
macro_rules! each {
    (map $builtin:expr, $module:ident => $body:expr) => {
        each!(@ $builtin, $module => $body, rewrap, Linear Fused Conv1d Conv2d Block Norm RmsNorm Embedding)
    };
    ($builtin:expr, $module:ident => $body:expr) => {
        each!(@ $builtin, $module => $body, keep, Linear Fused Conv1d Conv2d Block Norm RmsNorm Embedding)
    };
    (@ $builtin:expr, $module:ident => $body:expr, $finish:ident, $($variant:ident)+) => {
        match $builtin {
            $(Builtin::$variant($module) => each!(@ $finish $variant $body),)+
        }
    };
    (@ rewrap $variant:ident $body:expr) => { Builtin::$variant($body) };
    (@ keep $variant:ident $body:expr) => { $body };
}
pub(super) use each;

impl FloatLayer for Builtin {
    fn read<R>(&self, read: impl FnMut(&Context, Parameters) -> Result<R>) -> Result<R> {
        let value = |bias: &Option<Param<Tensor<1>>>| bias.as_ref().map(Param::val);
        match self {
            // Burn keeps `[in, out]`, whatever its `LinearLayout`.
            Self::Linear(m) => {
                read_parameters(OP, m.weight.val().transpose(), value(&m.bias), None, read)
            }
            Self::Fused(parts) => {
                let weights = parts.iter().map(|part| part.weight.val().transpose());
                let biases: Option<Vec<_>> = parts.iter().map(|part| value(&part.bias)).collect();
                let bias = biases.map(|biases| Tensor::cat(biases, 0));
                read_parameters(OP, Tensor::cat(weights.collect(), 0), bias, None, read)
            }
            Self::Conv1d(m) => read_parameters(OP, m.weight.val(), value(&m.bias), None, read),
            Self::Conv2d(m) => read_parameters(OP, m.weight.val(), value(&m.bias), None, read),
            Self::Block(Block { conv, norm }) => read_parameters(
                OP,
                conv.weight.val(),
                value(&conv.bias),
                norm.as_ref(),
                read,
            ),
            Self::RmsNorm(m) => read_parameters(OP, m.gamma.val(), None, None, read),
            Self::Embedding(m) => read_parameters(OP, m.weight.val(), None, None, read),
            Self::Norm(m) => read_parameters(OP, m.gamma.val(), value(&m.beta), None, read),
        }
    }

    fn with_values(
        &self,
        weight: Vec<f32>,
        bias: Option<Vec<f32>>,
        dtype: FloatType,
    ) -> Result<Self> {
        let mut new = each!(map self.clone(), module => module.materialize());
        match &mut new {
            Self::Linear(m) => fill_linear(m, &weight, bias, dtype),
            Self::Fused(parts) => {
                let mut start = 0;
                for part in parts {
                    let [inputs, outputs] = dims(&part.weight);
                    let bias = bias.as_ref().map(|bias| bias[start..][..outputs].to_vec());
                    fill_linear(
                        part,
                        &weight[start * inputs..][..outputs * inputs],
                        bias,
                        dtype,
                    );
                    start += outputs;
                }
            }
            Self::Conv1d(m) => fill(&mut m.weight, weight, &mut m.bias, bias, dtype),
            Self::Conv2d(m) => fill(&mut m.weight, weight, &mut m.bias, bias, dtype),
            Self::Block(Block { conv, norm }) => {
                fill(&mut conv.weight, weight, &mut conv.bias, bias, dtype);
                *norm = None;
            }
            Self::RmsNorm(m) => fill(&mut m.gamma, weight, &mut None, None, dtype),
            Self::Embedding(m) => fill(&mut m.weight, weight, &mut None, None, dtype),
            Self::Norm(m) => fill(&mut m.gamma, weight, &mut m.beta, bias, dtype),
        }
        Ok(new)
    }

    fn dtype(&self) -> FloatType {
        float_type(match self {
            Self::Linear(m) => m.weight.dtype(),
            Self::Fused(parts) => parts[0].weight.dtype(),
            Self::Conv1d(m) => m.weight.dtype(),
            Self::Conv2d(conv) | Self::Block(Block { conv, .. }) => conv.weight.dtype(),
            Self::Norm(m) => m.gamma.dtype(),
            Self::RmsNorm(m) => m.gamma.dtype(),
            Self::Embedding(m) => m.weight.dtype(),
        })
    }

    /// Burn does not show a tensor's layout.
    fn is_as_loaded(&self) -> bool {
        false
    }
}

fn fill_linear(linear: &mut Linear, weight: &[f32], bias: Option<Vec<f32>>, dtype: FloatType) {
    let [inputs, outputs] = dims(&linear.weight);
    fill(
        &mut linear.weight,
        transposed(weight, outputs, inputs),
        &mut linear.bias,
        bias,
        dtype,
    );
}

/// The row-major `[columns, rows]` of the row-major `[rows, columns]`.
pub(super) fn transposed(values: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    const BAND: usize = 16;
    let mut out = vec![0.0; values.len()];
    for first in (0..rows).step_by(BAND) {
        for column in 0..columns {
            for row in first..rows.min(first + BAND) {
                out[column * rows + row] = values[row * columns + column];
            }
        }
    }
    out
}

fn fill<const D: usize>(
    weight: &mut Param<Tensor<D>>,
    weights: Vec<f32>,
    bias: &mut Option<Param<Tensor<1>>>,
    biases: Option<Vec<f32>>,
    dtype: FloatType,
) {
    let device = weight.lazy_device();
    *weight = refilled(weight.clone(), weights, dtype);
    *bias = biases.map(|values| match bias.take() {
        Some(bias) => refilled(bias, values, dtype),
        None => Param::from_tensor(Tensor::from_data(
            TensorData::from(&values[..]),
            (&device, dtype_of(dtype).into()),
        )),
    });
}

/// The shape that the layer uses, found without running the initializer. Until that has run, Burn
/// gives a record's shape, which for `LinearLayout::Col` is the transpose.
pub(crate) fn dims<const D: usize>(param: &Param<Tensor<D>>) -> [usize; D] {
    if D != 2 || param.is_initialized() {
        return param.lazy_shape().dims();
    }
    let stand_in = Tensor::<D>::zeros([1; D], &param.lazy_device()).expand(param.lazy_shape());
    param.clone().transform_for_load(stand_in, param.id).dims()
}

/// `param` with these row-major values, laid out as its record would leave them. It keeps its settings,
/// and its initializer never runs.
pub(super) fn refilled<const D: usize>(
    param: Param<Tensor<D>>,
    values: Vec<f32>,
    dtype: FloatType,
) -> Param<Tensor<D>> {
    let (id, device, shape) = (param.id, param.lazy_device(), dims(&param));
    let tensor = |values, shape| {
        Tensor::<D>::from_data(
            TensorData::new(values, shape),
            (&device, dtype_of(dtype).into()),
        )
    };
    let tensor = match shape[..] {
        [rows, columns] if is_transposed_on_load(&param) => {
            let values = transposed(&values, rows, columns);
            tensor(values, vec![columns, rows]).transpose()
        }
        _ => tensor(values, shape.to_vec()),
    };
    // Loading may transpose the tensor once more. This one is as the layer uses it.
    let loaded = param.transform_for_load(tensor.clone(), id);
    loaded.map(|old| tensor.set_require_grad(old.is_require_grad()))
}

/// Whether the matrix `param` is of `LinearLayout::Col`.
fn is_transposed_on_load<const D: usize>(param: &Param<Tensor<D>>) -> bool {
    let row = Tensor::<D>::zeros(
        std::array::from_fn::<_, D, _>(|axis| axis + 1),
        &param.lazy_device(),
    );
    param.clone().transform_for_load(row, param.id).dims()[0] == 2
}

/// The type of a new float tensor on `device`.
pub(super) fn default_type(device: &Device) -> FloatType {
    float_type(device.settings().float_dtype.into())
}
