//! ResNet-18 as a Burn user writes it, with nothing of Quantlane's.

use std::path::Path;

use burn::module::Module;
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use burn_nn::conv::{Conv2d, Conv2dConfig};
use burn_nn::pool::{AdaptiveAvgPool2dConfig, MaxPool2dConfig};
use burn_nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn_store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};

/// Its fields have timm's names.
#[derive(Module, Debug)]
pub struct StockResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: [Block; 2],
    layer2: [Block; 2],
    layer3: [Block; 2],
    layer4: [Block; 2],
    fc: Linear,
}

impl StockResNet {
    /// One with no weights yet.
    pub fn new(device: &Device) -> Self {
        let stage =
            |inputs, outputs| [inputs, outputs].map(|inputs| Block::new(inputs, outputs, device));
        let (conv1, bn1) = unit([3, 64], 7, 2, device);
        let fc = LinearConfig::new(512, 1000).init(device);
        Self {
            conv1,
            bn1,
            layer1: stage(64, 64),
            layer2: stage(64, 128),
            layer3: stage(128, 256),
            layer4: stage(256, 512),
            fc,
        }
    }

    /// One with the weights of timm's checkpoint.
    pub fn load(checkpoint: &Path) -> anyhow::Result<Self> {
        let mut model = Self::new(&Device::flex());
        model.load_from(
            &mut SafetensorsStore::from_file(checkpoint).with_from_adapter(PyTorchToBurnAdapter),
        )?;
        Ok(model)
    }

    /// The logits, `[n, 1000]`, of normalized photos, `[n, 3, h, w]`.
    pub fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([3, 3])
            .with_strides([2, 2])
            .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
        let x = pool
            .init()
            .forward(relu(self.bn1.forward(self.conv1.forward(x))));
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4]
            .into_iter()
            .flatten();
        let x = blocks.fold(x, |x, block| block.forward(x));
        self.fc.forward(
            AdaptiveAvgPool2dConfig::new([1, 1])
                .init()
                .forward(x)
                .flatten(1, 3),
        )
    }
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<(Conv2d, BatchNorm)>,
}

impl Block {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let (conv1, bn1) = unit([inputs, outputs], 3, outputs / inputs, device);
        let (conv2, bn2) = unit([outputs; 2], 3, 1, device);
        let downsample = (inputs != outputs).then(|| unit([inputs, outputs], 1, 2, device));
        Self {
            conv1,
            bn1,
            conv2,
            bn2,
            downsample,
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let shortcut = self
            .downsample
            .iter()
            .fold(x, |x, (conv, norm)| norm.forward(conv.forward(x)));
        relu(self.bn2.forward(self.conv2.forward(y)) + shortcut)
    }
}

fn unit(channels: [usize; 2], side: usize, stride: usize, device: &Device) -> (Conv2d, BatchNorm) {
    let padding = PaddingConfig2d::Explicit(side / 2, side / 2, side / 2, side / 2);
    let conv = Conv2dConfig::new(channels, [side; 2])
        .with_stride([stride; 2])
        .with_padding(padding);
    (
        conv.with_bias(false).init(device),
        BatchNormConfig::new(channels[1]).init(device),
    )
}
