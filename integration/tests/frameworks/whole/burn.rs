//! The model in Burn.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{Device, Tensor, TensorData};
use quantlane_burn::nn::conv::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig};
use quantlane_burn::nn::{self, BatchNormConfig, LinearConfig, PaddingConfig1d, PaddingConfig2d};
use quantlane_burn::{Activation, Error, ErrorKind, Pool2dOptions, Result};
pub use quantlane_burn::{ModelFile, Quantizer};

use super::{IMAGE, WIDTH, image, weights};

#[allow(clippy::duplicate_mod)]
#[path = "blocks.rs"]
mod blocks;
#[allow(clippy::duplicate_mod)]
#[path = "steps.rs"]
mod steps;

#[derive(Module, Debug)]
pub struct Net {
    stem: nn::ConvBlock,
    branch: nn::ConvBlock,
    sum: nn::Join,
    project: Conv2d,
    mix: Conv1d,
    offset: Param<Tensor<1>>,
    norm: nn::LayerNorm,
    qkv: nn::FusedLinear<3>,
    attention: nn::Attention,
    out: nn::Linear,
    up: nn::Linear,
    head: nn::Linear,
    // Layers that are not ours are saved too.
    plain: burn_nn::Linear,
    plain_norm: burn_nn::BatchNorm,
}

impl Net {
    pub fn new(device: &Device, inner: usize) -> Result<Self> {
        let block = |inputs, activation| {
            let conv = Conv2dConfig::new([inputs, 8], [3, 3]).with_padding(PaddingConfig2d::Same);
            nn::ConvBlock::new(
                conv.with_bias(false).init(device),
                Some(BatchNormConfig::new(8).init(device)),
                activation,
            )
        };
        let mix = Conv1dConfig::new(WIDTH, WIDTH, 3).with_padding(PaddingConfig1d::Explicit(1, 1));
        let linear = |outputs| LinearConfig::new(WIDTH, outputs).init(device);
        Ok(Self {
            stem: block(3, Activation::Relu)?,
            branch: block(8, Activation::None)?,
            sum: nn::Join::new(Activation::Relu)?,
            project: Conv2dConfig::new([8, WIDTH], [1, 1]).init(device),
            mix: mix
                .with_stride(2)
                .with_groups(2)
                .with_bias(false)
                .init(device),
            offset: nn::Initializer::Zeros.init([WIDTH], device),
            norm: nn::LayerNormConfig::new(WIDTH).init(device),
            qkv: nn::FusedLinear::new([WIDTH; 3].map(linear))?.with_names(["q", "k", "v"]),
            attention: nn::Attention::new(2),
            out: linear(WIDTH),
            up: linear(inner).with_activation(Activation::Gelu),
            head: LinearConfig::new(inner, 5)
                .with_bias(false)
                .with_layout(nn::LinearLayout::Col)
                .init(device),
            plain: burn_nn::LinearConfig::new(3, 2).init(device),
            plain_norm: BatchNormConfig::new(2).init(device),
        })
    }

    pub fn features(&self, seed: u64) -> Result<nn::FeatureMap> {
        let x = Tensor::<4>::from_data(TensorData::new(image(seed), IMAGE), &self.offset.device());
        let pool = Pool2dOptions::new([3, 3])
            .with_stride([2, 2])
            .with_padding([1; 4]);
        let x = self.stem.forward(&x.into())?.max_pool2d(pool)?;
        self.branch.forward_join(&x, &x, &self.sum)
    }

    pub fn run(&self, seed: u64) -> Result<Tensor<2>> {
        let x = self
            .features(seed)?
            .max_pool2d(Pool2dOptions::new([1, 1]))?
            .to_tensor()?;
        let x = self
            .mix
            .forward(self.project.forward(x).flatten(2, 3))
            .squeeze_dim::<2>(0)
            .transpose();
        let x = self.norm.forward(x + self.offset.val().unsqueeze());
        let [q, k, v] = self.qkv.forward(x.clone())?;
        let x = self
            .out
            .forward_residual(self.attention.forward(q, k, v, &[9, 4])?, x)?;
        Ok(self.head.forward(self.up.forward(x)))
    }
}

/// Fills a model as a user's importer would, by Burn's own paths.
#[derive(Default)]
pub struct Checkpoint(Vec<String>);

impl ModuleMapper for Checkpoint {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.0.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.0.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let renames = [
            (".conv.", "."),
            (".norm.", "_norm."),
            ("gamma", "weight"),
            ("beta", "bias"),
            (".0", ".q"),
            (".1", ".k"),
            (".2", ".v"),
        ];
        let name = renames
            .iter()
            .fold(self.0.join("."), |name, (from, to)| name.replace(from, to));
        param.map(|old| {
            let shape = if D == 2 {
                old.clone().transpose().dims()
            } else {
                old.dims()
            };
            let new = Tensor::<D>::from_data(
                TensorData::new(weights(&name, &shape), shape),
                &old.device(),
            );
            let new = if D == 2 {
                new.transpose().detach()
            } else {
                new
            };
            new.set_require_grad(old.is_require_grad())
        })
    }
}

pub fn build(quantizer: &mut Quantizer, inner: usize) -> Net {
    let net = Net::new(&Device::flex(), inner)
        .unwrap()
        .map(&mut Checkpoint::default());
    quantizer.attach(&net).unwrap();
    net
}

pub fn load(quantizer: &mut Quantizer, file: &[u8], inner: usize) -> Result<Net> {
    quantizer.load_file(
        ModelFile::from_bytes(file)?,
        Net::new(&Device::flex(), inner)?,
    )
}

pub fn to_file(quantizer: &Quantizer, net: &Net) -> ModelFile {
    quantizer.to_file(net).unwrap()
}

pub fn values<const D: usize>(x: Tensor<D>) -> Vec<f32> {
    x.into_data().iter().collect()
}

pub fn answer(net: &Net, seed: u64) -> Vec<f32> {
    values(net.run(seed).unwrap())
}

pub fn kind(error: &Error) -> ErrorKind {
    error.kind()
}

/// Blocks of one channel and one weight, and a join.
#[derive(Module, Debug)]
pub struct Pixels {
    blocks: Vec<nn::ConvBlock>,
    join: nn::Join,
}

impl Pixels {
    /// Each block has a weight and a bias.
    fn new(quantizer: &mut Quantizer, weights: &[[f32; 2]], activation: Activation) -> Self {
        let block = |&[weight, bias]: &[f32; 2]| {
            let mut conv = burn_nn::conv::Conv2dConfig::new([1, 1], [1, 1]).init(&Device::flex());
            conv.weight = Param::from_data([[[[weight]]]], &Device::flex());
            conv.bias = Some(Param::from_data([bias], &Device::flex()));
            nn::ConvBlock::new(conv.into(), None, Activation::None).unwrap()
        };
        let model = Self {
            blocks: weights.iter().map(block).collect(),
            join: nn::Join::new(activation).unwrap(),
        };
        quantizer.attach(&model).unwrap();
        model
    }
}

/// An image of one row.
fn pixels(x: &[f32]) -> nn::FeatureMap {
    Tensor::<4>::from_data(
        TensorData::new(x.to_vec(), [1, 1, 1, x.len()]),
        &Device::flex(),
    )
    .into()
}

fn read(y: Result<Tensor<4>>) -> Vec<f32> {
    values(y.unwrap())
}
