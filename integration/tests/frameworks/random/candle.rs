//! A plan as a model in candle.

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
pub use quantlane_candle::nn::FeatureMap;
use quantlane_candle::nn::{self, ConvBlockConfig, Init, Module, VarBuilder};
use quantlane_candle::{Activation, Pool2dOptions};
pub use quantlane_candle::{ModelFile, Quantizer};

use super::plan::{CHANNELS, EPSILON, Float, Host, Layer, Op, Plan, ROWS, SHAPE, WIDTH, ids};

#[allow(clippy::duplicate_mod)]
#[path = "invariants.rs"]
mod invariants;
#[allow(clippy::duplicate_mod)]
#[path = "released.rs"]
mod released;
#[allow(clippy::duplicate_mod)]
#[path = "run.rs"]
pub mod run;

pub type Outcome<T> = Result<T>;

enum Any {
    Block(nn::ConvBlock),
    Join(nn::Join),
    Plain(Box<dyn Module>),
    Conv1d(nn::Conv1d),
    Linear(nn::Linear),
    Fused(nn::FusedLinear<2>),
    Table(nn::Embedding),
    Attention(nn::Attention),
    Gate(nn::Gate),
    Offset(Tensor),
}

pub struct Net {
    layers: Vec<Any>,
    /// What the constructor learnt from its builder.
    pub saw: (DType, Vec<bool>),
}

fn layer(layer: Layer, i: usize, all: &VarBuilder) -> Result<Any> {
    let vb = all.pp(i);
    let window = |side: usize, groups| nn::Conv2dConfig {
        padding: side / 2,
        groups,
        ..Default::default()
    };
    Ok(match layer {
        Layer::Block {
            inputs,
            side,
            groups,
            norm,
            activation,
        } => {
            let config = ConvBlockConfig::new(window(side, groups)).with_bias(!norm);
            let (config, norm) = (
                config.with_activation(activation),
                norm.then(|| vb.pp("norm")),
            );
            Any::Block(nn::conv_block(inputs, CHANNELS, side, config, vb, norm)?)
        }
        Layer::Join(activation) => Any::Join(nn::join(activation, vb)?),
        Layer::Conv2d => Any::Plain(Box::new(nn::conv2d(
            CHANNELS,
            CHANNELS,
            3,
            window(3, 1),
            vb,
        )?)),
        Layer::Conv1d => {
            let config = nn::Conv1dConfig {
                padding: 1,
                ..Default::default()
            };
            Any::Conv1d(nn::conv1d_no_bias(CHANNELS, CHANNELS, 3, config, vb)?)
        }
        Layer::Linear(activation, bias) => Any::Linear(nn::linear_with_activation(
            WIDTH, WIDTH, bias, activation, vb,
        )?),
        Layer::Computed => Any::Linear(nn::Linear::new(
            vb.get((WIDTH, WIDTH), "weight")?.t()?,
            None,
        )),
        Layer::Fused(parts) => Any::Fused(nn::fused_linear(WIDTH, parts, true, vb)?),
        Layer::Norm => Any::Plain(Box::new(nn::layer_norm(WIDTH, EPSILON, vb)?)),
        Layer::RmsNorm => Any::Plain(Box::new(nn::rms_norm(WIDTH, EPSILON, vb)?)),
        Layer::Table => Any::Table(nn::embedding(WIDTH, WIDTH, vb)?),
        Layer::Attention => Any::Attention(nn::Attention::new(2)),
        Layer::Gate => Any::Gate(nn::Gate::new(Activation::Silu)),
        Layer::Offset => Any::Offset(all.get(WIDTH, &i.to_string())?),
    })
}

impl Net {
    fn new(plan: &Plan, vb: VarBuilder) -> Result<Self> {
        let (vb, mut layers, mut found) = (vb.pp("layers"), Vec::new(), Vec::new());
        let mut order = Vec::from_iter(0..plan.layers.len());
        if plan.reversed {
            order.reverse();
        }
        for i in order {
            layers.push(layer(plan.layers[i], i, &vb)?);
            let names = ["weight", "p.bias", "norm.running_var", "unused", "absent"];
            found.extend(names.map(|name| vb.pp(i).contains_tensor(name)));
        }
        if plan.reversed {
            layers.reverse();
        }
        Ok(Self {
            layers,
            saw: (vb.dtype(), found),
        })
    }

    pub fn step(&self, op: Op, [a, b]: [&FeatureMap; 2]) -> Result<FeatureMap> {
        let (x, y, pool) = (a.to_tensor()?, b.to_tensor()?, Pool2dOptions::new([3, 3]));
        let pool = pool.with_stride([1, 1]).with_padding([1; 4]);
        let layers = Vec::from_iter(op.layers().into_iter().map(|i| &self.layers[i]));
        let rows = |x: &Tensor| x.reshape((ROWS, WIDTH));
        let result = match (op, &layers[..]) {
            (_, [Any::Block(block)]) => return block.forward(a),
            (_, [Any::Block(block), Any::Join(join)]) => return block.forward_join(a, b, join),
            (Op::Multiply(_), [Any::Join(join)]) => return join.multiply(a, b),
            (Op::Cat(_), [Any::Join(join)]) => return join.cat(&[a, b]),
            (_, [Any::Join(join)]) => return join.forward(a, b),
            (Op::MaxPool, _) => return a.max_pool2d(pool),
            (Op::AvgPool, _) => return a.avg_pool2d(pool),
            (Op::Squeeze, _) => a.global_avg_pool2d()?,
            (Op::Halve, _) => (x * 0.5)?,
            (_, [Any::Plain(layer)]) => layer.forward(&x)?,
            (_, [Any::Conv1d(conv)]) => conv.forward(&x.flatten_from(2)?)?.reshape(&SHAPE)?,
            (Op::Residual(_), [Any::Linear(linear)]) => linear.forward_residual(&x, &y)?,
            (_, [Any::Linear(linear)]) => linear.forward(&x)?,
            (Op::Part(_, part), [Any::Fused(fused)]) => {
                fused.forward(&x)?[part].narrow(3, 0, WIDTH)?
            }
            (Op::Project(_), [Any::Table(table)]) => table.project(&x)?,
            (_, [Any::Table(table)]) => {
                (table
                    .forward(&Tensor::new(ids(), &Device::Cpu)?)?
                    .reshape(&SHAPE)?
                    + x)?
            }
            (_, [Any::Attention(layer)]) => layer
                .forward(&rows(&x)?, &rows(&y)?, &rows(&x)?, &[ROWS - 5, 5])?
                .reshape(&SHAPE)?,
            (_, [Any::Gate(gate)]) => gate.forward(&x, &y)?,
            (_, [Any::Offset(offset)]) => x.broadcast_add(offset)?,
            _ => unreachable!("{op:?} does not fit its layers"),
        };
        Ok(result.into())
    }
}

struct Checkpoint(Plan);

impl SimpleBackend for Checkpoint {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        Tensor::from_vec(self.0.weights(name, shape.dims()), shape, device)?.to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("{name} needs a shape")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        !name.ends_with("absent")
    }
}

fn dtype(float: Float) -> DType {
    match float {
        Float::F32 => DType::F32,
        Float::F16 => DType::F16,
        Float::Bf16 => DType::BF16,
    }
}

pub fn build(quantizer: &mut Quantizer, plan: &Plan) -> Net {
    let checkpoint = Box::new(Checkpoint(plan.clone()));
    let vb = VarBuilder::from_backend(checkpoint, dtype(plan.float), Device::Cpu);
    quantizer.build(vb, |vb| Net::new(plan, vb)).unwrap()
}

pub fn load(quantizer: &mut Quantizer, plan: &Plan, file: &[u8]) -> Result<Net> {
    quantizer.load_file(ModelFile::from_bytes(file)?, |vb| Net::new(plan, vb))
}

pub fn save(quantizer: &Quantizer, _: &Net) -> Vec<u8> {
    quantizer.to_file().unwrap().to_bytes().unwrap()
}

/// With `swapped`, its last two axes lie the other way round in memory.
pub fn from_host(x: &Host, float: Float, swapped: bool) -> FeatureMap {
    let x = Tensor::from_slice(&x.values, &x.shape, &Device::Cpu).unwrap();
    let x = x.to_dtype(dtype(float)).unwrap();
    match swapped {
        true => x.t().unwrap().contiguous().unwrap().t().unwrap().into(),
        false => x.into(),
    }
}

/// It must have the type `float`.
pub fn to_host(x: &FeatureMap, float: Float) -> Host {
    let x = x.to_tensor().unwrap();
    assert_eq!(x.dtype(), dtype(float));
    let values = x.to_dtype(DType::F32).unwrap().flatten_all().unwrap();
    Host {
        shape: x.dims().try_into().unwrap(),
        values: values.to_vec1().unwrap(),
    }
}

#[test]
fn the_constructor_sees_the_same_builder_on_loading() {
    for plan in (0..100).map(Plan::random) {
        let (net, file) = run::calibrated(&plan);
        let loaded = load(&mut Quantizer::new(), &plan, &file).unwrap();
        assert_eq!(loaded.saw, net.saw, "{plan:#?}");
    }
}

/// Layers that are made of tensors: an unnamed one, two that are tied to a table, and a convolution
/// that has absorbed a norm.
#[test]
fn layers_made_of_tensors_keep_the_bits_of_release_6d1ddeb() -> Result<()> {
    let construct = |vb: VarBuilder| {
        let table = nn::embedding(WIDTH, WIDTH, vb.pp("words"))?;
        let conv = nn::conv2d(CHANNELS, CHANNELS, 1, Default::default(), vb.pp("conv"))?;
        let tied = |bias| nn::Linear::new(table.embeddings().clone(), bias);
        Ok(nn::seq()
            .add(nn::Linear::new(
                vb.get((WIDTH, WIDTH), "turned")?.t()?,
                None,
            ))
            .add(conv.absorb_bn(&nn::batch_norm(CHANNELS, 1e-5, vb.pp("norm"))?)?)
            .add(tied(None))
            .add(tied(Some(vb.get(WIDTH, "bias")?))))
    };
    let x = from_host(&super::plan::sample(1).image(), Float::F32, false).to_tensor()?;
    let mut file = ModelFile::load(released::path("6d1ddeb-candle.safetensors"))?;
    let expected = file.tensor("answer")?;
    file.remove("answer");
    for _ in 0..2 {
        let mut quantizer = Quantizer::new();
        let found = quantizer.load_file(file, construct)?.forward(&x)?;
        assert_eq!(
            found.flatten_all()?.to_vec1::<f32>()?,
            expected.flatten_all()?.to_vec1::<f32>()?
        );
        file = quantizer.to_file()?;
    }
    Ok(())
}
