//! The blocks that stay in u8.

use burn::tensor::Tensor;
use burn_nn::BatchNorm;
use quantlane::Error;
use quantlane::{Activation, ErrorKind, Result};
use quantlane_model::Spec;

use super::builtin::{Block, Builtin};
use super::conv::Conv2d;
use super::feature_map::FeatureMap;
use super::handle::{Handle, module};
use crate::error::lift;

/// A convolution, its batch norm and its activation. In int8 the three are one pass, and after
/// calibration it passes u8 to the next block. In a float record they are `conv` and `norm`.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor};
/// use quantlane_burn::nn::conv::Conv2dConfig;
/// use quantlane_burn::nn::{BatchNormConfig, ConvBlock, FeatureMap, Join};
/// use quantlane_burn::{Activation, Quantizer};
///
/// let device = Device::flex();
/// let block = |inputs, side, activation| {
///     let conv = Conv2dConfig::new([inputs, 8], [side; 2]).init(&device);
///     ConvBlock::new(conv, Some(BatchNormConfig::new(8).init(&device)), activation)
/// };
/// let model = (block(3, 3, Activation::Relu)?, block(8, 1, Activation::None)?, Join::new(Activation::Relu)?);
/// let features = |x: &Tensor<4>| {
///     let x = model.0.forward(&FeatureMap::from(x.clone()))?;
///     model.1.forward_join(&x, &x, &model.2)
/// };
///
/// let photo = Tensor::random([1, 3, 9, 9], Distribution::Default, &device);
/// let mut quantizer = Quantizer::new();
/// quantizer.attach(&model)?;
/// quantizer.calibrate([&photo], |x| features(x)?.global_avg_pool2d())?;
/// quantizer.quantize()?;
/// assert!(features(&photo)?.is_quantized());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvBlock {
    handle: Handle,
}

module!(ConvBlock);

impl ConvBlock {
    /// A block of these three.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if `conv` is quantized already, and
    /// [`Shape`](crate::ErrorKind::Shape) unless `norm` has a feature for each of its outputs.
    pub fn new(conv: Conv2d, norm: Option<BatchNorm>, activation: Activation) -> Result<Self> {
        let (op, spec) = ("ConvBlock", conv.handle.layer.spec().clone());
        let quantized = || {
            Error::new(
                ErrorKind::Argument,
                op,
                "the convolution is quantized already",
            )
        };
        let conv = conv.to_float().ok_or_else(quantized)?;
        let outputs = spec.shape[0];
        let features = norm
            .as_ref()
            .map_or(outputs, |norm| norm.gamma.lazy_shape()[0]);
        if features != outputs {
            let why = format_args!("the norm has {features} features, for {outputs} channels");
            return Err(Error::new(ErrorKind::Shape, op, why));
        }
        let spec = Spec {
            bias: spec.bias || norm.is_some(),
            activation,
            ..spec
        };
        Ok(Self {
            handle: Handle::new(spec, Some(Builtin::Block(Block { conv, norm }))),
        })
    }

    /// Runs the block.
    ///
    /// # Errors
    /// As [`Conv2d::try_forward`].
    pub fn forward(&self, x: &FeatureMap) -> Result<FeatureMap> {
        x.0.convolve(&self.handle.layer, Self::in_float)
            .map(FeatureMap)
    }

    /// `join.forward(&self.forward(x)?, shortcut)`. Once calibrated it is one pass, if `shortcut` is
    /// shaped like the result. A block with no activation then rounds only the sum.
    ///
    /// # Errors
    /// As both calls.
    pub fn forward_join(
        &self,
        x: &FeatureMap,
        shortcut: &FeatureMap,
        join: &Join,
    ) -> Result<FeatureMap> {
        x.0.convolve_and_join(
            &self.handle.layer,
            Self::in_float,
            &shortcut.0,
            &join.handle.layer,
        )
        .map(FeatureMap)
    }

    fn in_float(float: &Builtin, x: Tensor<4>) -> Result<Tensor<4>> {
        let Builtin::Block(Block { conv, norm }) = float else {
            unreachable!("a layer keeps its kind");
        };
        let y = conv.forward(x);
        Ok(norm.iter().fold(y, |y, norm| norm.forward(y)))
    }
}

/// Where feature maps meet: their sum, their product, or their channels side by side. It stays in u8
/// if they all do. Each place in a model needs its own, since it holds the range of its result.
#[derive(Clone, Debug)]
pub struct Join {
    handle: Handle,
}

module!(Join);

impl Join {
    /// A join that ends in `activation`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless that is `None` or `Relu`.
    pub fn new(activation: Activation) -> Result<Self> {
        Ok(Self {
            handle: Handle::new(Spec::join(activation)?, None),
        })
    }

    quantlane_model::join_methods!(handle.layer);
}
