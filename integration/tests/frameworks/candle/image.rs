//! candle, as the int8 checks see it.

use std::path::Path;

use candle_core::{self as cc, Module, ModuleT, Var};
use candle_nn::{BatchNorm, Conv2d, Conv2dConfig, Linear};
use quantlane_candle::{
    self as ql, Activation, Calibrator, Conv2dOptions, LayerOptions, ModelFile, PackedFilters,
    PackedMatrix, Pool2dOptions, QConv2d, QLinear, QParams, QWeights, Quantized,
};

use super::Candle;
use crate::framework::Tensor;
use crate::host::Host;
use crate::int8::{Either, Image, Model, Norm, Outcome, Shape, Spec};

#[derive(Clone)]
pub struct CandleImage(cc::Tensor, Option<QParams>);

type Layer = Either<QLinear, QConv2d>;

/// Evaluates `$body` with `$x` as the image's floats or its codes.
macro_rules! operand {
    ($x:ident = $image:expr => $body:expr) => {
        if $image.params().is_none() {
            let $x = &$image.0;
            $body
        } else {
            let $x = &$image.codes();
            $body
        }
    };
}

/// Calls a method that both kinds of layer have.
macro_rules! call {
    ($layer:ident.$method:ident($x:ident = $image:expr $(, $rest:expr)*)) => {
        operand!($x = $image => match $layer {
            Layer::Linear(layer) => layer.$method($x $(, $rest)*),
            Layer::Conv(layer) => layer.$method($x $(, $rest)*),
        })
    };
}

impl From<cc::Tensor> for CandleImage {
    fn from(tensor: cc::Tensor) -> Self {
        Self(tensor, None)
    }
}

impl From<Quantized<cc::Tensor>> for CandleImage {
    fn from(x: Quantized<cc::Tensor>) -> Self {
        Self(x.codes().clone(), Some(*x.params()))
    }
}

impl CandleImage {
    fn codes(&self) -> Quantized<cc::Tensor> {
        Quantized::new(self.0.clone(), self.1.unwrap())
    }

    fn map(&self, f: impl FnOnce(&cc::Tensor) -> cc::Result<cc::Tensor>) -> Self {
        Self(f(&self.0).unwrap(), self.1)
    }
}

fn variable(spec: &Spec, values: &[f64]) -> cc::Result<cc::Tensor> {
    let row = Candle::new(&Host::row(spec.dtype, values.iter().copied()));
    Ok(Var::from_tensor(&row.0.flatten_all()?)?.into_inner())
}

fn float_layers(spec: &Spec) -> cc::Result<(Either<Linear, Conv2d>, Option<BatchNorm>)> {
    let vector = |values: &[f64]| variable(spec, values);
    let weight = vector(&spec.weight)?.reshape(&spec.shape)?;
    let bias = spec.bias.as_deref().map(vector).transpose()?;
    let layer = match spec.conv {
        None => Either::Linear(Linear::new(weight.flatten_from(1)?, bias)),
        Some(options) => {
            let config = Conv2dConfig {
                padding: options.padding[0],
                stride: options.stride[0],
                dilation: options.dilation[0],
                groups: options.groups,
                ..Default::default()
            };
            Either::Conv(Conv2d::new(weight, bias, config))
        }
    };
    let norm = spec.norm.as_ref().map(
        |Norm {
             mean,
             variance,
             gamma,
             beta,
         }| {
            BatchNorm::new(
                mean.len(),
                vector(mean)?,
                vector(variance)?,
                vector(gamma)?,
                vector(beta)?,
                Norm::EPSILON,
            )
        },
    );
    Ok((layer, norm.transpose()?))
}

impl Image for CandleImage {
    type Rows = Candle;
    type Layer = Layer;
    const HAS_UNEVEN_WINDOWS: bool = false;

    fn repeat(rows: &Candle, count: usize) -> Self {
        rows.0.broadcast_left(count).unwrap().into()
    }

    fn reshape(&self, shape: Shape) -> Self {
        self.map(|x| x.reshape(&shape))
    }

    fn permute(&self, axes: Shape) -> Self {
        self.map(|x| x.permute(axes))
    }

    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        self.map(|x| x.narrow(dim, start, len))
    }

    fn rows(&self) -> Candle {
        self.0.flatten_from(2).into()
    }

    fn shape(&self) -> Shape {
        self.0.dims4().unwrap().into()
    }

    fn strides(&self) -> [isize; 4] {
        std::array::from_fn(|axis| self.0.stride()[axis] as isize)
    }

    fn params(&self) -> Option<QParams> {
        self.1
    }

    fn with_params(self, params: QParams) -> Self {
        Self(self.0, Some(params))
    }

    fn tracked(&self) -> Self {
        self.map(|x| Var::from_tensor(x)?.as_tensor() * 1.0)
    }

    fn backward(&self) -> Outcome<()> {
        Ok(self.0.sum_all()?.backward().map(drop)?)
    }

    fn builtin(&self, spec: &Spec) -> Self {
        self.map(|x| {
            let (layer, norm) = float_layers(spec)?;
            let normalized = |y| norm.iter().try_fold(y, |y, norm| norm.forward_t(&y, false));
            match layer {
                Either::Conv(conv) => normalized(conv.forward(x)?),
                Either::Linear(linear) => {
                    let (a, b, c, _) = x.dims4()?;
                    let y = linear.forward(&x.flatten_to(2)?)?;
                    normalized(y)?.reshape((a, b, c, ()))
                }
            }
        })
    }

    fn builtin_max_pool(&self, kernel: [usize; 2], stride: [usize; 2]) -> Self {
        self.map(|x| x.max_pool2d_with_stride(<(_, _)>::from(kernel), stride.into()))
    }

    fn matmul_integer(&self, zero: u8, b: &[i8], shape: [usize; 2], zeros: &[i8]) -> Outcome<Self> {
        Ok(ql::matmul_integer(&self.0, zero, &PackedMatrix::new(b, shape, zeros)?)?.into())
    }

    fn conv2d_integer(
        &self,
        zero: u8,
        w: &[i8],
        shape: Shape,
        zeros: &[i8],
        options: Conv2dOptions,
    ) -> Outcome<Self> {
        Ok(ql::conv2d_integer(
            &self.0,
            zero,
            &PackedFilters::new(w, shape, zeros, options)?,
        )?
        .into())
    }

    fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self> {
        Ok(ql::max_pool2d(&self.codes(), options)?.into())
    }

    fn average_pool(&self) -> Outcome<Self> {
        Ok(ql::global_avg_pool2d(&self.codes())?.into())
    }

    fn quantize(&self, params: QParams) -> Outcome<Self> {
        Ok(ql::quantize(&self.0, params)?.into())
    }

    fn dequantize(&self) -> Outcome<Self> {
        Ok(ql::dequantize(&self.codes())?.into())
    }

    fn add(&self, other: &Self, output: QParams) -> Outcome<Self> {
        Ok(ql::quantized_add(&self.codes(), &other.codes(), output, Activation::None)?.into())
    }

    fn relu(&self) -> Outcome<Self> {
        Ok(match self.1 {
            None => ql::relu(&self.0)?.into(),
            Some(_) => ql::relu(&self.codes())?.into(),
        })
    }

    fn calibrate(batches: &[Self], percent: Option<f64>) -> Outcome<QParams> {
        let mut calibrator = percent.map_or(Ok(Calibrator::min_max()), Calibrator::percentile)?;
        batches.iter().try_for_each(|x| calibrator.observe(&x.0))?;
        Ok(calibrator.params()?)
    }

    fn layer(spec: &Spec, options: LayerOptions) -> Outcome<Layer> {
        Ok(match float_layers(spec).unwrap() {
            (Either::Linear(linear), None) => {
                Layer::Linear(QLinear::from_float(&linear)?.with_options(options)?)
            }
            (Either::Linear(linear), Some(norm)) => {
                Layer::Linear(QLinear::from_float_with_norm(&linear, &norm)?.with_options(options)?)
            }
            (Either::Conv(conv), None) => {
                Layer::Conv(QConv2d::from_float(&conv)?.with_options(options)?)
            }
            (Either::Conv(conv), Some(norm)) => {
                Layer::Conv(QConv2d::from_float_with_norm(&conv, &norm)?.with_options(options)?)
            }
        })
    }

    fn weights(layer: &Layer) -> QWeights {
        match layer {
            Layer::Linear(layer) => layer.to_weights(),
            Layer::Conv(layer) => layer.to_weights(),
        }
    }

    fn forward(&self, layer: &Layer) -> Outcome<Self> {
        Ok(Self::from(call!(layer.forward(x = self))?))
    }

    fn forward_quantized(&self, layer: &Layer) -> Outcome<Self> {
        Ok(call!(layer.forward_quantized(x = self))?.into())
    }

    fn forward_residual(&self, layer: &Layer, residual: &Self) -> Outcome<Self> {
        Ok(Self::from(
            operand!(r = residual => call!(layer.forward_residual(x = self, r)))?,
        ))
    }

    fn forward_residual_quantized(&self, layer: &Layer, residual: &Self) -> Outcome<Self> {
        Ok(operand!(r = residual => call!(layer.forward_residual_quantized(x = self, r)))?.into())
    }

    fn forward_add(&self, layer: &Layer, residual: &Self, output: QParams) -> Outcome<Self> {
        let r = &residual.codes();
        Ok(call!(layer.forward_quantized_add(x = self, r, output, Activation::None))?.into())
    }

    fn save(model: &Model<Self>, path: &Path) -> Outcome<()> {
        let mut file = ModelFile::new();
        for layer in [&model.conv, &model.linear] {
            match layer {
                Layer::Linear(layer) => file.insert_linear("linear", layer),
                Layer::Conv(layer) => file.insert_conv2d("conv", layer),
            }?;
        }
        file.insert_params("params", model.params)?;
        file.insert_tensor("table", &model.table.0)?;
        file.insert_text("text", &model.text)?;
        Ok(file.save(path)?)
    }

    fn load(path: &Path) -> Outcome<Model<Self>> {
        let file = ModelFile::load(path)?;
        Ok(Model {
            conv: Layer::Conv(file.conv2d("conv")?),
            linear: Layer::Linear(file.linear("linear")?),
            params: file.params("params")?,
            table: file.tensor("table")?.into(),
            text: file.text("text")?.into(),
        })
    }
}
