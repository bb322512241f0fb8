//! MobileNetV3's block, with hard swish and squeeze-and-excite, on seeded weights.

use quantlane::Activation::{self, HardSigmoid, HardSwish, Relu};
use quantlane::{ModelFile, Pool2dOptions, View};

use crate::{Result, weights};

/// The channels of its input and its output.
pub const CHANNELS: usize = 24;
const EXPANDED: usize = 144;
const SQUEEZED: usize = 40;

/// Each convolution's name, filters and activation.
const CONVOLUTIONS: [(&str, [usize; 4], Activation); 5] = [
    ("expand", [EXPANDED, CHANNELS, 1, 1], HardSwish),
    ("depthwise", [EXPANDED, 1, 3, 3], HardSwish),
    ("squeeze", [SQUEEZED, EXPANDED, 1, 1], Relu),
    ("excite", [EXPANDED, SQUEEZED, 1, 1], HardSigmoid),
    ("project", [CHANNELS, EXPANDED, 1, 1], Activation::None),
];

/// The float weights, with the norms already folded in.
pub fn checkpoint() -> Result<ModelFile> {
    let mut file = ModelFile::new();
    for (seed, (name, shape, _)) in (0..).zip(CONVOLUTIONS) {
        let range = 3.0 / (shape[1..].iter().product::<usize>() as f32).sqrt();
        for (part, shape, range) in [("weight", &shape[..], range), ("bias", &shape[..1], 0.5)] {
            file.insert_tensor(
                &format!("{name}.{part}"),
                &View::new(&weights(shape, range, seed), shape)?,
            )?;
        }
    }
    // A join that is in float has no values.
    for name in ["scale", "sum"] {
        file.insert_tensor(name, &View::new(&[], &[0])?)?;
    }
    Ok(file)
}

/// The same text serves both frameworks.
macro_rules! forward {
    () => {
        /// Runs it. Once it is calibrated and quantized, codes in give codes at every step.
        pub fn forward(&self, x: &FeatureMap) -> Result<FeatureMap> {
            let [.., y] = self.steps(x)?;
            Ok(y)
        }

        /// What passes between its layers, and last its result.
        pub fn steps(&self, x: &FeatureMap) -> Result<[FeatureMap; 7]> {
            let expanded = self.expand.forward(x)?;
            let mixed = self.depthwise.forward(&expanded)?;
            let means = mixed.avg_pool2d(Pool2dOptions::new([x.dims()[2], x.dims()[3]]))?;
            let squeezed = self.squeeze.forward(&means)?;
            let gate = self.excite.forward(&squeezed)?;
            let gated = self.scale.multiply(&mixed, &gate)?;
            let y = self.project.forward_join(&gated, x, &self.sum)?;
            Ok([expanded, mixed, means, squeezed, gate, gated, y])
        }
    };
}

/// The block in candle.
pub mod candle {
    use candle_core::Result;
    use quantlane_candle::nn::{
        Conv2dConfig, ConvBlock, ConvBlockConfig, FeatureMap, Join, VarBuilder, conv_block, join,
    };

    use super::{Activation, CONVOLUTIONS, Pool2dOptions};

    /// Its layers.
    pub struct Block {
        expand: ConvBlock,
        depthwise: ConvBlock,
        squeeze: ConvBlock,
        excite: ConvBlock,
        scale: Join,
        project: ConvBlock,
        sum: Join,
    }

    impl Block {
        /// Takes its weights from `vb`.
        pub fn new(vb: VarBuilder) -> Result<Self> {
            let [expand, depthwise, squeeze, excite, project] =
                CONVOLUTIONS.map(|(name, [outputs, inputs, side, _], activation)| {
                    let groups = if side > 1 { outputs } else { 1 };
                    let conv = Conv2dConfig {
                        padding: side / 2,
                        groups,
                        ..Default::default()
                    };
                    let config = ConvBlockConfig::new(conv)
                        .with_bias(true)
                        .with_activation(activation);
                    conv_block(inputs * groups, outputs, side, config, vb.pp(name), None)
                });
            Ok(Self {
                expand: expand?,
                depthwise: depthwise?,
                squeeze: squeeze?,
                excite: excite?,
                scale: join(Activation::None, vb.pp("scale"))?,
                project: project?,
                sum: join(Activation::None, vb.pp("sum"))?,
            })
        }

        forward!();
    }
}

/// The block in Burn.
pub mod burn {
    use ::burn;
    use burn::module::Module;
    use burn::tensor::Device;
    use quantlane::Result;
    use quantlane_burn::nn::conv::Conv2dConfig;
    use quantlane_burn::nn::{ConvBlock, FeatureMap, Join, PaddingConfig2d};

    use super::{Activation, CONVOLUTIONS, Pool2dOptions};

    /// Its layers.
    #[derive(Module, Debug)]
    pub struct Block {
        expand: ConvBlock,
        depthwise: ConvBlock,
        squeeze: ConvBlock,
        excite: ConvBlock,
        scale: Join,
        project: ConvBlock,
        sum: Join,
    }

    impl Block {
        /// Its weights have yet to be loaded.
        pub fn new(device: &Device) -> Result<Self> {
            let [expand, depthwise, squeeze, excite, project] =
                CONVOLUTIONS.map(|(_, [outputs, inputs, side, _], activation)| {
                    let groups = if side > 1 { outputs } else { 1 };
                    let conv = Conv2dConfig::new([inputs * groups, outputs], [side; 2])
                        .with_groups(groups)
                        .with_padding(PaddingConfig2d::Same);
                    ConvBlock::new(conv.init(device), None, activation)
                });
            Ok(Self {
                expand: expand?,
                depthwise: depthwise?,
                squeeze: squeeze?,
                excite: excite?,
                scale: Join::new(Activation::None)?,
                project: project?,
                sum: Join::new(Activation::None)?,
            })
        }

        forward!();
    }
}
