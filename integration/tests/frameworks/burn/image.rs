//! Burn, as the int8 checks see it.

use std::path::Path;

use burn::backend::{BackendTensor, DispatchTensorKind};
use burn::module::{Param, RunningState};
use burn::tensor::{self as bt, Device, Int};
use burn_nn::conv::Conv2d;
use burn_nn::pool::MaxPool2dConfig;
use burn_nn::{BatchNorm, BatchNormConfig, Linear, PaddingConfig2d};
use quantlane_burn::{
    self as ql, Activation, Calibrator, Conv2dOptions, LayerOptions, ModelFile, PackedFilters,
    PackedMatrix, Pool2dOptions, QConv2d, QLinear, QParams, QWeights, Quantized,
};

use super::Burn;
use crate::host::Host;
use crate::int8::{Either, Image, Model, Norm, Outcome, Shape, Spec};

type Codes = Quantized<bt::Tensor<4, Int>>;

#[derive(Clone)]
pub enum BurnImage {
    Float(bt::Tensor<4>),
    Int(bt::Tensor<4, Int>, Option<QParams>),
}

type Layer = Either<QLinear, QConv2d>;

/// Evaluates `$body` with `$x` as the image's floats or its codes.
macro_rules! operand {
    ($x:ident = $image:expr => $body:expr) => {
        if $image.params().is_none() {
            let $x = $image.float();
            $body
        } else {
            let $x = $image.codes();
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

impl From<Codes> for BurnImage {
    fn from(x: Codes) -> Self {
        Self::Int(x.codes().clone(), Some(*x.params()))
    }
}

/// Evaluates `$body` on the tensor, whichever kind it is. After `map`, that is the new tensor.
macro_rules! either {
    (map $x:ident = $image:expr => $body:expr) => {
        match $image.clone() {
            BurnImage::Float($x) => BurnImage::Float($body),
            BurnImage::Int($x, params) => BurnImage::Int($body, params),
        }
    };
    ($x:ident = $image:expr => $body:expr) => {
        match $image.clone() {
            BurnImage::Float($x) => $body,
            BurnImage::Int($x, _) => $body,
        }
    };
}

impl BurnImage {
    fn float(&self) -> bt::Tensor<4> {
        let Self::Float(x) = self else {
            panic!("not a float tensor")
        };
        x.clone()
    }

    fn int(&self) -> bt::Tensor<4, Int> {
        let Self::Int(x, _) = self else {
            panic!("not an integer tensor")
        };
        x.clone()
    }

    fn codes(&self) -> Codes {
        Quantized::new(self.int(), self.params().unwrap())
    }
}

fn float_layers(spec: &Spec, device: &Device) -> (Either<Linear, Conv2d>, Option<BatchNorm>) {
    let vector = |values: &[f64]| {
        Burn::on(device, &Host::row(spec.dtype, values.iter().copied()))
            .float()
            .reshape([values.len()])
            .detach()
    };
    let (weight, [out, inputs, h, w]) = (vector(&spec.weight), spec.shape);
    let bias = spec
        .bias
        .as_ref()
        .map(|bias| Param::from_tensor(vector(bias)));
    let layer = match spec.conv {
        None => Either::Linear(Linear {
            weight: Param::from_tensor(weight.reshape([out, inputs]).transpose()),
            bias,
        }),
        Some(Conv2dOptions {
            stride,
            padding: [top, left, bottom, right],
            dilation,
            groups,
            ..
        }) => Either::Conv(Conv2d {
            weight: Param::from_tensor(weight.reshape(spec.shape)),
            bias,
            stride,
            kernel_size: [h, w],
            dilation,
            groups,
            padding: PaddingConfig2d::Explicit(top, left, bottom, right),
        }),
    };
    let norm = spec.norm.as_ref().map(|norm| BatchNorm {
        gamma: Param::from_tensor(vector(&norm.gamma)),
        beta: Param::from_tensor(vector(&norm.beta)),
        running_mean: RunningState::new(vector(&norm.mean)),
        running_var: RunningState::new(vector(&norm.variance)),
        ..BatchNormConfig::new(norm.mean.len())
            .with_epsilon(Norm::EPSILON)
            .init(device)
    });
    (layer, norm)
}

fn normalized<const D: usize>(x: bt::Tensor<D>, norm: Option<BatchNorm>) -> bt::Tensor<D> {
    norm.iter().fold(x, |x, norm| norm.forward(x))
}

impl Image for BurnImage {
    type Rows = Burn;
    type Layer = Layer;
    const HAS_UNEVEN_WINDOWS: bool = true;

    fn repeat(rows: &Burn, count: usize) -> Self {
        let [c, h, w] = crate::framework::Tensor::shape(rows);
        match rows.clone() {
            Burn::Float(x) => Self::Float(x.expand([count, c, h, w])),
            Burn::Int(x) => Self::Int(x.expand([count, c, h, w]), None),
        }
    }

    fn reshape(&self, shape: Shape) -> Self {
        either!(map x = self => x.reshape(shape))
    }

    fn permute(&self, axes: Shape) -> Self {
        either!(map x = self => x.permute(axes))
    }

    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        either!(map x = self => x.narrow(dim, start, len))
    }

    fn rows(&self) -> Burn {
        either!(x = self => x.flatten::<3>(2, 3).into())
    }

    fn shape(&self) -> Shape {
        either!(x = self => x.dims())
    }

    fn strides(&self) -> [isize; 4] {
        match either!(x = self => x.into_dispatch()).kind {
            DispatchTensorKind::Flex(BackendTensor::Float(x) | BackendTensor::Int(x)) => {
                x.layout().strides().try_into().unwrap()
            }
            _ => panic!("not a plain Flex tensor"),
        }
    }

    fn params(&self) -> Option<QParams> {
        match *self {
            Self::Float(_) => None,
            Self::Int(_, params) => params,
        }
    }

    fn with_params(self, params: QParams) -> Self {
        Self::Int(self.int(), Some(params))
    }

    fn tracked(&self) -> Self {
        Self::Float(self.float().autodiff().require_grad() * 1.0)
    }

    fn backward(&self) -> Outcome<()> {
        self.float().sum().backward();
        Ok(())
    }

    fn builtin(&self, spec: &Spec) -> Self {
        Self::Float(match float_layers(spec, &Device::flex()) {
            (Either::Conv(conv), norm) => normalized(conv.forward(self.float()), norm),
            (Either::Linear(linear), norm) => {
                let [a, b, c, _] = self.shape();
                let y = linear.forward(self.float().flatten::<2>(0, 2));
                normalized(y, norm).reshape([a, b, c, spec.shape[0]])
            }
        })
    }

    fn builtin_max_pool(&self, kernel: [usize; 2], stride: [usize; 2]) -> Self {
        Self::Float(
            MaxPool2dConfig::new(kernel)
                .with_strides(stride)
                .init()
                .forward(self.float()),
        )
    }

    fn matmul_integer(&self, zero: u8, b: &[i8], shape: [usize; 2], zeros: &[i8]) -> Outcome<Self> {
        let b = PackedMatrix::new(b, shape, zeros)?;
        Ok(Self::Int(ql::matmul_integer(self.int(), zero, &b)?, None))
    }

    fn conv2d_integer(
        &self,
        zero: u8,
        w: &[i8],
        shape: Shape,
        zeros: &[i8],
        options: Conv2dOptions,
    ) -> Outcome<Self> {
        let w = PackedFilters::new(w, shape, zeros, options)?;
        Ok(Self::Int(ql::conv2d_integer(self.int(), zero, &w)?, None))
    }

    fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self> {
        Ok(ql::max_pool2d(self.codes(), options)?.into())
    }

    fn average_pool(&self) -> Outcome<Self> {
        Ok(Self::Float(ql::global_avg_pool2d(self.codes())?))
    }

    fn quantize(&self, params: QParams) -> Outcome<Self> {
        Ok(ql::quantize(self.float(), params)?.into())
    }

    fn dequantize(&self) -> Outcome<Self> {
        Ok(Self::Float(ql::dequantize(self.codes())?))
    }

    fn add(&self, other: &Self, output: QParams) -> Outcome<Self> {
        Ok(ql::quantized_add(self.codes(), other.codes(), output, Activation::None)?.into())
    }

    fn relu(&self) -> Outcome<Self> {
        Ok(match self {
            Self::Float(x) => Self::Float(ql::relu(x.clone())?),
            Self::Int(..) => ql::relu(self.codes())?.into(),
        })
    }

    fn calibrate(batches: &[Self], percent: Option<f64>) -> Outcome<QParams> {
        let mut calibrator = percent.map_or(Ok(Calibrator::min_max()), Calibrator::percentile)?;
        batches
            .iter()
            .try_for_each(|x| calibrator.observe(x.float()))?;
        Ok(calibrator.params()?)
    }

    fn layer(spec: &Spec, options: LayerOptions) -> Outcome<Layer> {
        Ok(match float_layers(spec, &Device::flex().autodiff()) {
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
        Ok(Self::Float(call!(layer.forward(x = self))?))
    }

    fn forward_quantized(&self, layer: &Layer) -> Outcome<Self> {
        Ok(call!(layer.forward_quantized(x = self))?.into())
    }

    fn forward_residual(&self, layer: &Layer, residual: &Self) -> Outcome<Self> {
        Ok(Self::Float(
            operand!(r = residual => call!(layer.forward_residual(x = self, r)))?,
        ))
    }

    fn forward_residual_quantized(&self, layer: &Layer, residual: &Self) -> Outcome<Self> {
        Ok(operand!(r = residual => call!(layer.forward_residual_quantized(x = self, r)))?.into())
    }

    fn forward_add(&self, layer: &Layer, residual: &Self, output: QParams) -> Outcome<Self> {
        let r = residual.codes();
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
        file.insert_tensor("table", model.table.float())?;
        file.insert_text("text", &model.text)?;
        Ok(file.save(path)?)
    }

    fn load(path: &Path) -> Outcome<Model<Self>> {
        let file = ModelFile::load(path)?;
        Ok(Model {
            conv: Layer::Conv(file.conv2d("conv")?),
            linear: Layer::Linear(file.linear("linear")?),
            params: file.params("params")?,
            table: Self::Float(file.tensor("table")?),
            text: file.text("text")?.into(),
        })
    }
}
