//! A plan as a model in Burn.

use burn::module::{Module, Param, RunningState};
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, DType, Device, Int, Tensor, TensorData};
pub use quantlane_burn::nn::FeatureMap;
use quantlane_burn::nn::{self, PaddingConfig1d, PaddingConfig2d};
use quantlane_burn::{Activation, Pool2dOptions, Result};
pub use quantlane_burn::{ModelFile, Quantizer};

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

#[derive(Module, Debug)]
enum Any {
    Block(nn::ConvBlock),
    Join(nn::Join),
    Conv2d(nn::conv::Conv2d),
    Conv1d(nn::conv::Conv1d),
    Linear(nn::Linear),
    Fused(nn::FusedLinear<2>),
    Norm(nn::LayerNorm),
    RmsNorm(nn::RmsNorm),
    Table(nn::Embedding),
    Attention(nn::Attention),
    Gate(nn::Gate),
    Offset(Param<Tensor<1>>),
}

#[derive(Module, Debug)]
pub struct Net {
    layers: Vec<Any>,
}

/// The checkpoint's tensors under one prefix.
struct Tensors<'a>(&'a Plan, String);

impl Tensors<'_> {
    fn get<const D: usize>(&self, suffix: &str, shape: [usize; D]) -> Tensor<D> {
        let values = self.0.weights(&format!("{}{suffix}", self.1), &shape);
        tensor(values, shape, self.0.float)
    }

    fn param<const D: usize>(&self, suffix: &str, shape: [usize; D]) -> Param<Tensor<D>> {
        Param::from_tensor(self.get(suffix, shape))
    }

    fn linear(&self, part: &str, outputs: usize, bias: bool) -> nn::Linear {
        let weight = self
            .get(&format!("{part}.weight"), [outputs, WIDTH])
            .transpose();
        let bias = bias.then(|| self.param(&format!("{part}.bias"), [outputs]));
        burn_nn::Linear {
            weight: Param::from_tensor(weight),
            bias,
        }
        .into()
    }

    fn conv2d(&self, inputs: usize, side: usize, groups: usize, bias: bool) -> nn::conv::Conv2d {
        let config = burn_nn::conv::Conv2dConfig::new([inputs, CHANNELS], [side; 2]);
        let config = config
            .with_groups(groups)
            .with_padding(PaddingConfig2d::Same);
        let mut conv = config.init(&Device::flex());
        conv.weight = self.param(".weight", [CHANNELS, inputs / groups, side, side]);
        conv.bias = bias.then(|| self.param(".bias", [CHANNELS]));
        conv.into()
    }

    fn layer(&self, layer: Layer) -> Result<Any> {
        let device = &Device::flex();
        Ok(match layer {
            Layer::Block {
                inputs,
                side,
                groups,
                norm,
                activation,
            } => {
                let norm = norm.then(|| {
                    let mut norm = nn::BatchNormConfig::new(CHANNELS).init(device);
                    norm.gamma = self.param(".norm.weight", [CHANNELS]);
                    norm.beta = self.param(".norm.bias", [CHANNELS]);
                    norm.running_mean =
                        RunningState::new(self.get(".norm.running_mean", [CHANNELS]));
                    norm.running_var = RunningState::new(self.get(".norm.running_var", [CHANNELS]));
                    norm
                });
                let conv = self.conv2d(inputs, side, groups, norm.is_none());
                Any::Block(nn::ConvBlock::new(conv, norm, activation)?)
            }
            Layer::Join(activation) => Any::Join(nn::Join::new(activation)?),
            Layer::Conv2d => Any::Conv2d(self.conv2d(CHANNELS, 3, 1, true)),
            Layer::Conv1d => {
                let config = burn_nn::conv::Conv1dConfig::new(CHANNELS, CHANNELS, 3);
                let config = config.with_padding(PaddingConfig1d::Same).with_bias(false);
                let mut conv = config.init(device);
                conv.weight = self.param(".weight", [CHANNELS, CHANNELS, 3]);
                Any::Conv1d(conv.into())
            }
            Layer::Linear(activation, bias) => {
                Any::Linear(self.linear("", WIDTH, bias).with_activation(activation))
            }
            Layer::Computed => {
                let weight = self.param(".weight", [WIDTH, WIDTH]);
                Any::Linear(burn_nn::Linear { weight, bias: None }.into())
            }
            Layer::Fused(parts) => {
                let layers =
                    parts.map(|(name, outputs)| self.linear(&format!(".{name}"), outputs, true));
                Any::Fused(nn::FusedLinear::new(layers)?.with_names(parts.map(|(name, _)| name)))
            }
            Layer::Norm => {
                let mut norm = burn_nn::LayerNormConfig::new(WIDTH)
                    .with_epsilon(EPSILON)
                    .init(device);
                norm.gamma = self.param(".weight", [WIDTH]);
                norm.beta = Some(self.param(".bias", [WIDTH]));
                Any::Norm(nn::LayerNorm::from_float(norm, EPSILON))
            }
            Layer::RmsNorm => {
                let gamma = self.param(".weight", [WIDTH]);
                Any::RmsNorm(
                    burn_nn::RmsNorm {
                        gamma,
                        epsilon: EPSILON,
                    }
                    .into(),
                )
            }
            Layer::Table => {
                let weight = self.param(".weight", [WIDTH, WIDTH]);
                Any::Table(burn_nn::Embedding { weight }.into())
            }
            Layer::Attention => Any::Attention(nn::Attention::new(2)),
            Layer::Gate => Any::Gate(nn::Gate::new(Activation::Silu)),
            Layer::Offset => Any::Offset(self.param("", [WIDTH])),
        })
    }
}

impl Net {
    fn new(plan: &Plan) -> Result<Self> {
        let layer = |(i, &layer)| Tensors(plan, format!("layers.{i}")).layer(layer);
        let layers = plan.layers.iter().enumerate().map(layer);
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
        })
    }

    pub fn step(&self, op: Op, [a, b]: [&FeatureMap; 2]) -> Result<FeatureMap> {
        let (x, y, pool) = (a.to_tensor()?, b.to_tensor()?, Pool2dOptions::new([3, 3]));
        let pool = pool.with_stride([1, 1]).with_padding([1; 4]);
        let layers = Vec::from_iter(op.layers().into_iter().map(|i| &self.layers[i]));
        let rows = |x: &Tensor<4>| x.clone().reshape([ROWS, WIDTH]);
        let result = match (op, &layers[..]) {
            (_, [Any::Block(block)]) => return block.forward(a),
            (_, [Any::Block(block), Any::Join(join)]) => return block.forward_join(a, b, join),
            (Op::Multiply(_), [Any::Join(join)]) => return join.multiply(a, b),
            (Op::Cat(_), [Any::Join(join)]) => return join.cat(&[a, b]),
            (_, [Any::Join(join)]) => return join.forward(a, b),
            (Op::MaxPool, _) => return a.max_pool2d(pool),
            (Op::AvgPool, _) => return a.avg_pool2d(pool),
            (Op::Squeeze, _) => a.global_avg_pool2d()?,
            (Op::Halve, _) => x * 0.5,
            (_, [Any::Conv2d(conv)]) => conv.try_forward(x)?,
            (_, [Any::Conv1d(conv)]) => conv.try_forward(x.flatten(2, 3))?.reshape(SHAPE),
            (Op::Residual(_), [Any::Linear(linear)]) => linear.forward_residual(x, y)?,
            (_, [Any::Linear(linear)]) => linear.try_forward(x)?,
            (Op::Part(_, part), [Any::Fused(fused)]) => {
                fused.forward(x)?[part].clone().narrow(3, 0, WIDTH)
            }
            (_, [Any::Norm(norm)]) => norm.try_forward(x)?,
            (_, [Any::RmsNorm(norm)]) => norm.try_forward(x)?,
            (Op::Project(_), [Any::Table(table)]) => table.project(x)?,
            (_, [Any::Table(table)]) => {
                let ids =
                    Tensor::<2, Int>::from_data(TensorData::new(ids(), [1, ROWS]), &x.device());
                table.try_forward(ids)?.reshape(SHAPE) + x
            }
            (_, [Any::Attention(layer)]) => layer
                .forward(rows(&x), rows(&y), rows(&x), &[ROWS - 5, 5])?
                .reshape(SHAPE),
            (_, [Any::Gate(gate)]) => gate.forward(x, y)?,
            (_, [Any::Offset(offset)]) => x + offset.val().unsqueeze(),
            _ => unreachable!("{op:?} does not fit its layers"),
        };
        Ok(result.into())
    }
}

fn dtype(float: Float) -> DType {
    match float {
        Float::F32 => DType::F32,
        Float::F16 => DType::F16,
        Float::Bf16 => DType::BF16,
    }
}

fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D], float: Float) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(values, shape),
        (&Device::flex(), dtype(float)),
    )
}

pub fn build(quantizer: &mut Quantizer, plan: &Plan) -> Net {
    let net = Net::new(plan).unwrap();
    quantizer.attach(&net).unwrap();
    net
}

/// The same model with other weights, in f32, as a new one is.
fn blank(plan: &Plan) -> Plan {
    Plan {
        seed: !plan.seed,
        float: Float::F32,
        ..plan.clone()
    }
}

pub fn load(quantizer: &mut Quantizer, plan: &Plan, file: &[u8]) -> Result<Net> {
    quantizer.load_file(ModelFile::from_bytes(file)?, Net::new(&blank(plan))?)
}

pub fn save(quantizer: &Quantizer, net: &Net) -> Vec<u8> {
    quantizer.to_file(net).unwrap().to_bytes().unwrap()
}

/// With `swapped`, its last two axes lie the other way round in memory.
pub fn from_host(x: &Host, float: Float, swapped: bool) -> FeatureMap {
    let x = tensor(x.values.clone(), x.shape, float);
    match swapped {
        true => Tensor::<4>::from_data(x.transpose().into_data(), (&Device::flex(), dtype(float)))
            .transpose()
            .into(),
        false => x.into(),
    }
}

/// It must have the type `float`.
pub fn to_host(x: &FeatureMap, float: Float) -> Host {
    let x = x.to_tensor().unwrap();
    assert_eq!(x.dtype(), dtype(float));
    Host {
        shape: x.dims(),
        values: x.into_data().iter().collect(),
    }
}

#[test]
fn a_record_gives_the_bits_of_its_model() {
    for plan in (0..100).map(Plan::random) {
        let (net, other) = (run::calibrated(&plan).0, run::calibrated(&blank(&plan)).0);
        let loaded = other.try_load_record(net.clone().into_record()).unwrap();
        run::assert_same_bits(&loaded, &net, &plan);
    }
}

#[test]
fn a_record_of_release_6d1ddeb_keeps_its_bits() {
    let bytes = std::fs::read(released::path("6d1ddeb.bpk")).unwrap();
    let record = ModuleRecord::from_bytes(Bytes::from_bytes_vec(bytes)).unwrap();
    let (other, _) = released::quantized(&blank(&released::plan()));
    let loaded = other.try_load_record(record).unwrap();
    released::assert_released_bits(&loaded);
    let (other, _) = released::quantized(&blank(&released::plan()));
    released::assert_released_bits(&other.try_load_record(loaded.into_record()).unwrap());
}
