//! The model in candle.

use candle_core::{DType, Device, Error, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use quantlane_candle::nn::{self, ConvBlockConfig, Init, Module, VarBuilder};
use quantlane_candle::{Activation, ErrorKind, Pool2dOptions};
pub use quantlane_candle::{ModelFile, Quantizer};

use super::{IMAGE, WIDTH, image, weights};

#[allow(clippy::duplicate_mod)]
#[path = "blocks.rs"]
mod blocks;
#[allow(clippy::duplicate_mod)]
#[path = "steps.rs"]
mod steps;

#[derive(Debug)]
pub struct Net {
    stem: nn::ConvBlock,
    branch: nn::ConvBlock,
    sum: nn::Join,
    project: nn::Conv2d,
    mix: nn::Conv1d,
    offset: Tensor,
    norm: nn::LayerNorm,
    qkv: nn::FusedLinear<3>,
    attention: nn::Attention,
    out: nn::Linear,
    up: nn::Linear,
    head: nn::Linear,
}

impl Net {
    pub fn new(vb: VarBuilder, inner: usize) -> Result<Self> {
        let block = |inputs, activation, name, norm| {
            let config = ConvBlockConfig::new(nn::Conv2dConfig {
                padding: 1,
                ..Default::default()
            });
            nn::conv_block(
                inputs,
                8,
                3,
                config.with_activation(activation),
                vb.pp(name),
                Some(vb.pp(norm)),
            )
        };
        let window = nn::Conv1dConfig {
            padding: 1,
            stride: 2,
            groups: 2,
            ..Default::default()
        };
        // Layers that are not ours are saved too.
        candle_nn::linear(3, 2, vb.pp("plain"))?;
        candle_nn::batch_norm(2, 1e-5, vb.pp("plain_norm"))?;
        Ok(Self {
            stem: block(3, Activation::Relu, "stem", "stem_norm")?,
            branch: block(8, Activation::None, "branch", "branch_norm")?,
            sum: nn::join(Activation::Relu, vb.pp("sum"))?,
            project: nn::conv2d(8, WIDTH, 1, Default::default(), vb.pp("project"))?,
            mix: nn::conv1d_no_bias(WIDTH, WIDTH, 3, window, vb.pp("mix"))?,
            offset: vb.get(WIDTH, "offset")?,
            norm: nn::layer_norm(WIDTH, 1e-5, vb.pp("norm"))?,
            qkv: nn::fused_linear(
                WIDTH,
                ["q", "k", "v"].map(|name| (name, WIDTH)),
                true,
                vb.pp("qkv"),
            )?,
            attention: nn::Attention::new(2),
            out: nn::linear(WIDTH, WIDTH, vb.pp("out"))?,
            up: nn::linear_with_activation(WIDTH, inner, true, Activation::Gelu, vb.pp("up"))?,
            head: nn::linear_no_bias(inner, 5, vb.pp("head"))?,
        })
    }

    pub fn features(&self, seed: u64) -> Result<nn::FeatureMap> {
        let x = Tensor::from_vec(image(seed), &IMAGE, &Device::Cpu)?;
        let pool = Pool2dOptions::new([3, 3])
            .with_stride([2, 2])
            .with_padding([1; 4]);
        let x = self.stem.forward(&x.into())?.max_pool2d(pool)?;
        self.branch.forward_join(&x, &x, &self.sum)
    }

    pub fn run(&self, seed: u64) -> Result<Tensor> {
        let x = self
            .features(seed)?
            .max_pool2d(Pool2dOptions::new([1, 1]))?
            .to_tensor()?;
        let x = x
            .apply(&self.project)?
            .flatten_from(2)?
            .apply(&self.mix)?
            .get(0)?
            .t()?;
        let x = x.broadcast_add(&self.offset)?.apply(&self.norm)?;
        let [q, k, v] = self.qkv.forward(&x)?;
        let x = self
            .out
            .forward_residual(&self.attention.forward(&q, &k, &v, &[9, 4])?, &x)?;
        self.head.forward(&self.up.forward(&x)?)
    }
}

struct Checkpoint;

impl SimpleBackend for Checkpoint {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        Tensor::from_vec(weights(name, shape.dims()), shape, device)?.to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("{name} needs a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

pub fn checkpoint() -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(Checkpoint), DType::F32, Device::Cpu)
}

pub fn build(quantizer: &mut Quantizer, inner: usize) -> Net {
    quantizer
        .build(checkpoint(), |vb| Net::new(vb, inner))
        .unwrap()
}

pub fn load(quantizer: &mut Quantizer, file: &[u8], inner: usize) -> Result<Net> {
    quantizer.load_file(ModelFile::from_bytes(file)?, |vb| Net::new(vb, inner))
}

pub fn to_file(quantizer: &Quantizer, _: &Net) -> ModelFile {
    quantizer.to_file().unwrap()
}

pub fn values(x: &Tensor) -> Vec<f32> {
    x.to_dtype(DType::F32)
        .unwrap()
        .flatten_all()
        .unwrap()
        .to_vec1()
        .unwrap()
}

pub fn answer(net: &Net, seed: u64) -> Vec<f32> {
    values(&net.run(seed).unwrap())
}

pub fn kind(error: &Error) -> ErrorKind {
    quantlane_candle::error_kind(error).unwrap()
}

/// Blocks of one channel and one weight, and a join.
pub struct Pixels {
    blocks: Vec<nn::ConvBlock>,
    join: nn::Join,
}

impl Pixels {
    /// Each block has a weight and a bias.
    fn new(quantizer: &mut Quantizer, weights: &[[f32; 2]], activation: Activation) -> Self {
        let mut tensors = std::collections::HashMap::new();
        for (i, [weight, bias]) in weights.iter().enumerate() {
            tensors.insert(
                format!("blocks.{i}.weight"),
                Tensor::new(&[[[[*weight]]]], &Device::Cpu).unwrap(),
            );
            tensors.insert(
                format!("blocks.{i}.bias"),
                Tensor::new(&[*bias], &Device::Cpu).unwrap(),
            );
        }
        let model = quantizer.build(
            VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu),
            |vb| {
                let config = ConvBlockConfig::default().with_bias(true);
                let block = |i| nn::conv_block(1, 1, 1, config, vb.pp("blocks").pp(i), None);
                let blocks = (0..weights.len()).map(block).collect::<Result<_>>()?;
                Ok(Self {
                    blocks,
                    join: nn::join(activation, vb.pp("join"))?,
                })
            },
        );
        model.unwrap()
    }
}

/// An image of one row.
fn pixels(x: &[f32]) -> nn::FeatureMap {
    Tensor::from_slice(x, (1, 1, 1, x.len()), &Device::Cpu)
        .unwrap()
        .into()
}

fn read(y: Result<Tensor>) -> Vec<f32> {
    values(&y.unwrap())
}
