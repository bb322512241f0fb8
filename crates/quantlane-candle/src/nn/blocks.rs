//! The blocks that stay in u8.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use candle_nn::{BatchNormConfig, Conv2dConfig, VarBuilder};
use quantlane::Activation;
use quantlane_model::{Layer, Spec};

use super::builtin::{Builtin, Form};
use super::conv::filter_shape;
use super::feature_map::FeatureMap;
use super::handle::{Handle, needs};
use super::scope::{self, Request};
use crate::error::{Failure, lift, to_candle};

/// The settings of a [`ConvBlock`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ConvBlockConfig {
    /// The stride, padding, dilation and groups.
    pub conv: Conv2dConfig,
    /// Whether the convolution has a bias. By default it has none.
    pub bias: bool,
    /// The batch norm's settings, if the block has one.
    pub norm: BatchNormConfig,
    /// What the block ends in.
    pub activation: Activation,
}

impl ConvBlockConfig {
    /// A block with no bias and no activation.
    pub fn new(conv: Conv2dConfig) -> Self {
        Self {
            conv,
            ..Self::default()
        }
    }

    /// Sets [`bias`](Self::bias).
    #[must_use]
    pub fn with_bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Sets [`norm`](Self::norm), which may be just its epsilon.
    #[must_use]
    pub fn with_norm(self, norm: impl Into<BatchNormConfig>) -> Self {
        Self {
            norm: norm.into(),
            ..self
        }
    }

    /// Sets [`activation`](Self::activation).
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }
}

/// A convolution, its batch norm and its activation. In int8 the three are one pass, and after
/// calibration it passes u8 to the next block.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use quantlane_candle::nn::{ConvBlockConfig, FeatureMap, VarBuilder, VarMap, conv_block, join};
/// use quantlane_candle::{Activation, Quantizer};
///
/// let mut quantizer = Quantizer::new();
/// let vb = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
/// let (stem, branch, sum) = quantizer.build(vb, |vb| {
///     let plain = ConvBlockConfig::default();
///     let rectified = plain.with_activation(Activation::Relu);
///     Ok((
///         conv_block(3, 8, 3, rectified, vb.pp("conv1"), Some(vb.pp("bn1")))?,
///         conv_block(8, 8, 1, plain, vb.pp("conv2"), Some(vb.pp("bn2")))?,
///         join(Activation::Relu, vb.pp("sum"))?,
///     ))
/// })?;
/// let features = |x: &Tensor| {
///     let x = stem.forward(&FeatureMap::from(x.clone()))?;
///     branch.forward_join(&x, &x, &sum)
/// };
///
/// let photo = Tensor::randn(0f32, 1.0, (1, 3, 9, 9), &Device::Cpu)?;
/// quantizer.calibrate([&photo], |x| features(x)?.global_avg_pool2d())?;
/// quantizer.quantize()?;
/// assert!(features(&photo)?.is_quantized());
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvBlock {
    handle: Handle,
}

impl ConvBlock {
    /// Runs the block, with the norm's running statistics.
    ///
    /// # Errors
    /// If `x` does not fit the weights.
    pub fn forward(&self, x: &FeatureMap) -> Result<FeatureMap> {
        self.forward_t(x, false)
    }

    /// [`forward`](Self::forward). With `train`, a norm that has not been folded uses the batch's
    /// statistics, and updates its own.
    pub fn forward_t(&self, x: &FeatureMap, train: bool) -> Result<FeatureMap> {
        Ok(FeatureMap(
            x.0.convolve(&self.handle.layer, Self::float(train))?,
        ))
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
        let (layer, float) = (&self.handle.layer, Self::float(false));
        Ok(FeatureMap(x.0.convolve_and_join(
            layer,
            float,
            &shortcut.0,
            &join.layer,
        )?))
    }

    fn float(train: bool) -> impl FnOnce(&Builtin, Tensor) -> std::result::Result<Tensor, Failure> {
        move |float, x| Ok(float.forward(&x, train)?)
    }
}

/// A block with the convolution at `vb`, which is also its name, and the batch norm at `norm`.
pub fn conv_block(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    config: ConvBlockConfig,
    vb: VarBuilder,
    norm: Option<VarBuilder>,
) -> Result<ConvBlock> {
    let shape = filter_shape(in_channels, out_channels, kernel_size, config.conv.groups)?;
    let form = Form::Conv2d(config.conv);
    let spec = form.spec(&shape, config.bias || norm.is_some(), config.activation);
    let mut tensors = needs(&vb, &["weight", "bias"][..1 + usize::from(config.bias)]);
    tensors.extend(norm.iter().flat_map(|vb| needs(vb, &["running_mean"])));
    let names = (norm.iter().map(VarBuilder::prefix).collect(), tensors);
    let float = || {
        let conv = if config.bias {
            candle_nn::conv2d
        } else {
            candle_nn::conv2d_no_bias
        };
        let conv = conv(
            in_channels,
            out_channels,
            kernel_size,
            config.conv,
            vb.clone(),
        )?;
        let norm = norm.map(|vb| candle_nn::batch_norm(out_channels, config.norm, vb));
        Ok(Builtin::Conv2d(conv, norm.transpose()?))
    };
    Ok(ConvBlock {
        handle: Handle::request(&vb, spec, form, names, float)?,
    })
}

/// Where feature maps meet: their sum, their product, or their channels side by side. It stays in u8
/// if they all do. Each place in a model needs its own, since it holds the range of its result.
#[derive(Clone, Debug)]
pub struct Join {
    layer: Arc<Layer<Builtin>>,
}

impl Join {
    quantlane_model::join_methods!(layer);
}

/// A join, named by the prefix of `vb`. It fetches no tensor.
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) unless `activation` is `None` or `Relu`.
pub fn join(activation: Activation, vb: VarBuilder) -> Result<Join> {
    let spec = Spec::join(activation).map_err(to_candle)?;
    let request = Request {
        spec,
        form: None,
        origin: Default::default(),
        needs: Vec::new(),
        place: (vb.dtype(), vb.device()),
    };
    Ok(Join {
        layer: scope::layer(&vb.prefix(), request, || Ok(None))?,
    })
}
