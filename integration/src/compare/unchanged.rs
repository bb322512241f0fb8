//! The rows of Burn models that nobody rewrites. All but the ResNet have random weights.

use std::rc::Rc;

use anyhow::Result;
use burn::module::Module;
use burn::tensor::activation::relu;
use burn::tensor::{Bool, Device, Tensor, TensorData};
use burn_models::StockResNet;
use burn_nn::attention::generate_autoregressive_mask;
use burn_nn::transformer::{
    TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoder,
    TransformerEncoderConfig, TransformerEncoderInput,
};
use burn_nn::{LinearConfig, LstmConfig};
use quantlane_burn::{Activation, Compiled, Quantizer, Tensors, nn};
use quantlane_example_pipelines::classify::{Preprocess, default_calibration};

use super::answer::{Answer, Tolerance};
use super::harness::{Case, Contender, Field, Label};
use super::reference::Reference;
use super::{models, ways};
use crate::stock::{UNet, floats};

/// The sizes of MiniLM.
const WIDTH: usize = 384;
const HEADS: usize = 12;

pub fn cases() -> Vec<Case> {
    let row = |op, case: &str, peer, set_up: fn() -> Result<Field>| {
        Case::new(
            Label {
                op,
                case: case.into(),
                through: "burn",
                threads: 1,
                peer,
            },
            set_up,
        )
    };
    vec![
        row("encoder", "128 tokens", "by-hand", || encoder(&[128])),
        row("encoder", "16 tokens", "by-hand", || encoder(&[16])),
        row("encoder", "padded 128/127", "by-hand", || {
            encoder(&[128, 127])
        }),
        row("decoder", "causal 128 tokens", "builtin", decoder),
        row("resnet18", "1 photo", "by-hand", resnet),
        row("unet", "128x128", "builtin", || {
            compiled(
                UNet::new(32),
                UNet::forward,
                &[floats([1, 3, 128, 128], 0)],
                None,
            )
        }),
        row("lstm", "256 wide 64 steps", "builtin", || {
            compiled(
                LstmConfig::new(256, 256, true).init(&Device::flex()),
                |lstm, x| lstm.forward(x, None).0,
                &[floats([1, 64, 256], 0)],
                None,
            )
        }),
        row("mlp", "16 wide", "builtin", || {
            let layers = [(); 4].map(|()| LinearConfig::new(16, 16).init(&Device::flex()));
            compiled(
                layers,
                |layers, x| layers.iter().fold(x, |x, layer| relu(layer.forward(x))),
                &[floats([1, 16], 0)],
                None,
            )
        }),
    ]
}

/// `model`, compiled and calibrated on `samples`, beside `peer` or else itself in Burn. All run the first sample.
fn compiled<M: Module + 'static, I: Tensors + Clone, const D: usize>(
    model: M,
    forward: impl Fn(&M, I) -> Tensor<D> + Copy + Send + 'static,
    samples: &[I],
    peer: Option<Contender>,
) -> Result<Field> {
    // That runs the initializers, so that the clone has the same weights.
    let model = model.valid();
    let mut ours = Compiled::new(model.clone(), forward, &samples[0])?;
    let (float, model) = (
        ways::from_burn(ours.forward(samples[0].clone())?)?,
        Rc::new(model),
    );
    ours.calibrate(samples)?;
    ours.quantize()?;
    let builtin = ways::burn("f32", &samples[0], move |x| Ok(forward(&model, x)))?;
    let ours = ways::burn("quantlane", &samples[0], move |x| Ok(ours.forward(x)?))?;
    Ok(beside(
        ours,
        float,
        builtin.answer()?.clone(),
        vec![peer.unwrap_or(builtin)],
    ))
}

/// A race of int8 models. `float` is the answer of ours before it was quantized, and `expected` the framework's.
pub fn beside(ours: Contender, float: Answer, expected: Answer, theirs: Vec<Contender>) -> Field {
    let largest = expected
        .values
        .iter()
        .fold(0.0, |most: f64, x| most.max(x.abs()));
    Field {
        reference: Some(Reference {
            expected,
            float,
            min_cosine: 0.98,
            classifies: false,
        }),
        // Only the order of the sums differs.
        ..Field::new(ours, theirs, Tolerance::Absolute(1e-4 * largest as f32))
    }
}

/// The model by hand takes the real tokens alone, packed. Only the last sequence is short.
fn encoder(lengths: &'static [usize]) -> Result<Field> {
    let model = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, HEADS, 6)
        .init(&Device::flex())
        .valid();
    let (shape, real) = ([lengths.len(), lengths[0]], lengths.iter().sum::<usize>());
    let padding = TensorData::new(
        Vec::from_iter((0..shape[0] * shape[1]).map(|i| i >= real)),
        shape,
    );
    let (x, padding) = (
        floats([shape[0], shape[1], WIDTH], 0),
        Tensor::<2, Bool>::from_data(padding, &Device::flex()),
    );
    let packed = move |x: Tensor<3>| x.flatten::<2>(0, 1).narrow(0, 0, real);
    let by_hand = encoder_by_hand(model.clone(), packed(x.clone()), lengths)?;
    let forward = move |model: &TransformerEncoder, (x, padding): (_, Option<_>)| {
        packed(model.forward(padding.into_iter().fold(
            TransformerEncoderInput::new(x),
            TransformerEncoderInput::mask_pad,
        )))
    };
    compiled(
        model,
        forward,
        &[(x, (lengths.len() > 1).then_some(padding))],
        Some(by_hand),
    )
}

fn encoder_by_hand(
    model: TransformerEncoder,
    x: Tensor<2>,
    lengths: &'static [usize],
) -> Result<Contender> {
    let layers = model.layers.into_iter().map(|layer| {
        let qkv = nn::FusedLinear::new(
            [layer.mha.query, layer.mha.key, layer.mha.value].map(Into::into),
        )?;
        let up = nn::Linear::from(layer.pwff.linear_inner).with_activation(Activation::Gelu);
        let norms = [layer.norm_1, layer.norm_2].map(|norm| nn::LayerNorm::from_float(norm, 1e-5));
        Ok((
            qkv,
            nn::Attention::new(HEADS),
            [layer.mha.output.into(), up, layer.pwff.linear_outer.into()],
            norms,
        ))
    });
    let (layers, mut quantizer) = (layers.collect::<Result<Vec<_>>>()?, Quantizer::new());
    quantizer.attach(&layers)?;
    let forward = move |x| -> quantlane::Result<_> {
        layers.iter().try_fold(
            x,
            |x: Tensor<2>, (qkv, attention, [out, up, down], norms)| {
                let [q, k, v] = qkv.forward(x.clone())?;
                let x = norms[0]
                    .forward(out.forward_residual(attention.forward(q, k, v, lengths)?, x)?);
                Ok(norms[1].forward(down.forward_residual(up.forward(x.clone()), x)?))
            },
        )
    };
    quantizer.calibrate([x.clone()], &forward)?;
    quantizer.quantize()?;
    ways::burn("by hand", &x, move |x| Ok(forward(x)?))
}

fn decoder() -> Result<Field> {
    let model = TransformerDecoderConfig::new(WIDTH, 4 * WIDTH, HEADS, 6).init(&Device::flex());
    let samples = [[0, 1].map(|seed| floats([1, 128, WIDTH], seed))];
    compiled(
        model,
        |model, [target, memory]| {
            let mask = generate_autoregressive_mask(1, 128, &target.device());
            model.forward(TransformerDecoderInput::new(target, memory).target_mask_attn(mask))
        },
        &samples,
        None,
    )
}

fn resnet() -> Result<Field> {
    let (checkpoint, photo, by_hand) = models::resnet18_by_hand("burn")?;
    let preprocess = Preprocess::default();
    let samples = Vec::from_iter(
        [photo]
            .into_iter()
            .chain(default_calibration(&preprocess))
            .map(|photo| burn_models::input(&photo)),
    );
    compiled(
        StockResNet::load(&checkpoint)?,
        StockResNet::forward,
        &samples,
        Some(by_hand),
    )
}
