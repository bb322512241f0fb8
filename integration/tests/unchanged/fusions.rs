//! Each pattern fuses, in each of its spellings, and gives Burn's answer.

use burn::module::{Module, Param};
use burn::tensor::activation::{gelu, gelu_approximate, hard_swish, relu, sigmoid, silu, softmax};
use burn::tensor::ops::{AttentionModuleOptions, InterpolateMode, InterpolateOptions, PadMode};
use burn::tensor::{Bool, Device, Int, Tensor, module};
use burn_nn::attention::{CrossAttentionConfig, generate_autoregressive_mask};
use burn_nn::conv::{
    Conv1dConfig, Conv2d, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig,
};
use burn_nn::pool::AvgPool2dConfig;
use burn_nn::transformer::{
    TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoderConfig,
    TransformerEncoderInput,
};
use burn_nn::{
    BiLstmConfig, GroupNormConfig, Linear, LinearConfig, LstmConfig, PaddingConfig2d,
    gru::GruConfig,
};
use quantlane_burn::{Compiled, Tensors};
use quantlane_integration::stock::{Cache, Llama, UNet, batch_norm, floats};

use crate::{assert_near, values};

/// Holds `model` against Burn in float and in int8, and against itself once saved. It gives the steps.
#[track_caller]
fn steps<M: Module + 'static, I: Tensors + Clone, const D: usize>(
    model: M,
    x: I,
    forward: fn(&M, I) -> Tensor<D>,
) -> String {
    let model = model.valid();
    let (exact, mut compiled) = (
        forward(&model, x.clone()),
        Compiled::new(model.clone(), forward, &x).unwrap(),
    );
    assert_near(&compiled.forward(x.clone()).unwrap(), &exact, 1e-5);
    compiled.calibrate(std::slice::from_ref(&x)).unwrap();
    compiled.quantize().unwrap();
    let (y, loaded) = (
        compiled.forward(x.clone()).unwrap(),
        Compiled::load_file(compiled.to_file().unwrap(), model, forward).unwrap(),
    );
    assert_near(&y, &exact, 0.05);
    assert_ne!(values(&y), values(&exact), "it ran in float");
    assert_eq!(values(&loaded.forward(x.clone()).unwrap()), values(&y));
    compiled.steps(&x).unwrap().join(" ")
}

fn linear(inputs: usize, outputs: usize) -> Linear {
    LinearConfig::new(inputs, outputs).init(&Device::flex())
}

fn conv(inputs: usize, outputs: usize) -> Conv2d {
    Conv2dConfig::new([inputs, outputs], [3, 3])
        .with_padding(PaddingConfig2d::Same)
        .init(&Device::flex())
}

fn padding() -> Tensor<2, Bool> {
    Tensor::from_data(
        [[false; 5], [false, false, false, true, true]],
        &Device::flex(),
    )
}

#[test]
fn burns_encoder() {
    let model = || TransformerEncoderConfig::new(64, 96, 4, 1);
    let (x, layer) = (
        floats([2, 5, 64], 0),
        "linear attention linear+sum layer_norm linear+gelu linear+sum layer_norm",
    );
    assert_eq!(
        steps(model().init(&Device::flex()), x.clone(), |model, x| model
            .forward(TransformerEncoderInput::new(x))),
        layer
    );
    let padded = steps(
        model().with_norm_first(true).init(&Device::flex()),
        (x, padding()),
        |model, (x, padding)| model.forward(TransformerEncoderInput::new(x).mask_pad(padding)),
    );
    assert_eq!(
        padded,
        "layer_norm linear mask attention linear+sum layer_norm linear+gelu linear+sum"
    );
}

#[test]
fn burns_decoder_and_cross_attention() {
    let (model, x) = (
        TransformerDecoderConfig::new(64, 96, 4, 1).init(&Device::flex()),
        (floats([2, 7, 64], 0), floats([2, 5, 64], 1), padding()),
    );
    let found = steps(model, x.clone(), |model, (target, memory, padding)| {
        let mask = generate_autoregressive_mask(2, 7, &target.device());
        model.forward(
            TransformerDecoderInput::new(target, memory)
                .target_mask_attn(mask)
                .memory_mask_pad(padding),
        )
    });
    assert_eq!(
        found,
        "linear attention linear+sum layer_norm linear linear mask attention linear+sum layer_norm linear+gelu linear+sum layer_norm"
    );
    for key_heads in [1, 2, 4] {
        let model = CrossAttentionConfig::new(64, 64, 4, key_heads, 16).init(&Device::flex());
        assert_eq!(
            steps(model, x.clone(), |model, (x, memory, padding)| model
                .forward(x, memory, Some(padding))),
            "linear linear mask attention linear"
        );
    }
}

#[test]
fn spellings_of_attention() {
    type Spelling = fn(&Linear, Tensor<4>) -> Tensor<4>;
    fn qkv(layer: &Linear, x: Tensor<4>) -> [Tensor<4>; 3] {
        layer.forward(x).chunk(3, 3).try_into().unwrap()
    }
    let spellings: [Spelling; 3] = [
        |layer, x| {
            let [q, k, v] = qkv(layer, x);
            module::attention(
                q,
                k,
                v,
                None,
                None,
                AttentionModuleOptions {
                    is_causal: true,
                    ..Default::default()
                },
            )
        },
        |layer, x| {
            let [q, k, v] = qkv(layer, x);
            softmax((q * 0.5).matmul(k.transpose() * 0.3), 3).matmul(v)
        },
        |layer, x| {
            let (bias, [q, k, v]) = (x.clone().narrow(3, 0, 6), qkv(layer, x));
            let scores = q.matmul(k.transpose()) / 4.0 + bias;
            let terms = (scores.clone() - scores.max_dim(3)).exp();
            (terms.clone() / terms.sum_dim(3)).matmul(v)
        },
    ];
    for spelling in spellings {
        assert_eq!(
            steps(linear(64, 48), floats([2, 3, 6, 64], 0), spelling),
            "linear attention"
        );
    }
}

#[test]
fn spellings_of_activations_and_norms() {
    type Spelling = fn(&Linear, Tensor<2>) -> Tensor<2>;
    let spellings: [(&str, Spelling); 8] = [
        ("linear+gelu", |layer, x| gelu(layer.forward(x))),
        ("linear+gelu", |layer, x| {
            let y = layer.forward(x);
            y.clone() * ((y / std::f32::consts::SQRT_2).erf() + 1.0) * 0.5
        }),
        ("linear+gelu_tanh", |layer, x| {
            gelu_approximate(layer.forward(x))
        }),
        ("linear+silu", |layer, x| silu(layer.forward(x))),
        ("linear+hard_swish", |layer, x| hard_swish(layer.forward(x))),
        ("linear+sum+relu", |layer, x| {
            relu(x.clone() + layer.forward(x))
        }),
        ("linear rms_norm", |layer, x| {
            let y = layer.forward(x);
            y.clone() * (y.powi_scalar(2).mean_dim(1) + 1e-6).sqrt().recip()
        }),
        ("linear layer_norm", |layer, x| {
            let y = layer.forward(x);
            let centred = y.clone() - y.mean_dim(1);
            centred.clone() / ((centred.clone() * centred).mean_dim(1) + 1e-5).sqrt()
        }),
    ];
    for (fused, spelling) in spellings {
        assert_eq!(steps(linear(48, 48), floats([5, 48], 0), spelling), fused);
    }
}

#[test]
fn a_value_with_two_readers_is_not_fused_away() {
    let found = steps(linear(48, 48), floats([5, 48], 0), |layer, x| {
        let y = layer.forward(x);
        relu(y.clone()) - y
    });
    assert_eq!(found, "linear relu Sub");
}

#[test]
fn a_llama() {
    let ids = Tensor::<2, Int>::from_data([[3, 49, 0, 7, 7]], &Device::flex());
    let layer =
        "rms_norm linear rope rope attention linear+sum rms_norm linear gate+silu linear+sum";
    assert_eq!(
        steps(Llama::new(&Device::flex()), ids, |model, ids| model
            .forward((ids, Cache::new()))
            .0),
        format!("table {layer} {layer} table")
    );
}

#[test]
fn rotary_positions_by_halves() {
    let found = steps(
        linear(64, 32),
        [
            floats([2, 5, 64], 0),
            floats([1, 5, 32], 1),
            floats([1, 5, 32], 2),
        ],
        |layer, [x, cos, sin]| {
            let y = layer.forward(x);
            y.clone() * cos
                + Tensor::cat(vec![-y.clone().narrow(2, 16, 16), y.narrow(2, 0, 16)], 2) * sin
        },
    );
    assert_eq!(found, "linear rope");
}

#[test]
fn a_unet() {
    let (stage, up) = (
        "conv+relu conv+relu",
        "conv_transpose cat conv+relu conv+relu",
    );
    assert_eq!(
        steps(UNet::new(4), floats([2, 3, 8, 12], 0), UNet::forward),
        format!("{stage} pool {stage} pool {stage} {up} {up} conv")
    );
}

#[test]
fn a_block_that_squeezes_and_excites() {
    let model = ([conv(4, 8), conv(8, 8), conv(8, 8)], batch_norm(8));
    let found = steps(
        model,
        floats([2, 4, 6, 6], 0),
        |([stem, branch, gate], norm), x| {
            let x = hard_swish(stem.forward(x));
            let y = relu(norm.forward(branch.forward(x.clone())) + x);
            let y = y.clone() * sigmoid(gate.forward(y.mean_dim(3).mean_dim(2)));
            let y = AvgPool2dConfig::new([2, 2])
                .with_strides([2, 2])
                .init()
                .forward(y);
            module::interpolate(
                y,
                InterpolateOptions::new(InterpolateMode::Nearest).with_output_size([6, 6]),
            )
        },
    );
    assert_eq!(
        found,
        "conv+hard_swish conv+sum+relu pool conv+sigmoid product pool upsample"
    );
}

#[test]
fn group_norms_padding_and_transposed_convolutions() {
    let device = Device::flex();
    let mut norm = GroupNormConfig::new(2, 8).init(&device);
    (norm.gamma, norm.beta) = [1, 2]
        .map(|seed| Some(Param::from_tensor(floats([8], seed))))
        .into();
    let up = ConvTranspose2dConfig::new([8, 6], [3, 4])
        .with_stride([2, 3])
        .with_padding([1, 2])
        .with_padding_out([1, 0])
        .with_groups(2);
    let found = steps(
        (conv(4, 8), norm, up.init(&device)),
        floats([2, 4, 5, 6], 0),
        |(conv, norm, up), x| {
            up.forward(silu(norm.forward(
                conv.forward(x.pad([(1, 0), (0, 2)], PadMode::Constant(0.0))),
            )))
        },
    );
    assert_eq!(found, "conv group_norm+silu conv_transpose");

    let model = (
        Conv1dConfig::new(4, 8, 3).with_stride(2).init(&device),
        batch_norm(8),
        ConvTranspose1dConfig::new([8, 3], 4)
            .with_stride(2)
            .with_dilation(2)
            .init(&device),
    );
    assert_eq!(
        steps(model, floats([2, 4, 11], 0), |(down, norm, up), x| up
            .forward(gelu(norm.forward(down.forward(x))))),
        "conv+gelu conv_transpose"
    );
}

#[test]
fn recurrent_layers() {
    let (device, x) = (Device::flex(), floats([2, 3, 32], 0));
    let count = |steps: &str, step| steps.split(' ').filter(|own| own.starts_with(step)).count();
    // The input's product is one for all steps.
    let found = steps(
        LstmConfig::new(32, 32, true).init(&device),
        x.clone(),
        |lstm, x| lstm.forward(x, None).0,
    );
    assert_eq!(
        [count(&found, "linear"), count(&found, "lstm_cell")],
        [4, 3],
        "{found}"
    );
    let found = steps(
        BiLstmConfig::new(32, 32, true).init(&device),
        x.clone(),
        |lstm, x| lstm.forward(x, None).0,
    );
    assert_eq!(
        [count(&found, "linear"), count(&found, "lstm_cell")],
        [8, 6],
        "{found}"
    );
    let found = steps(GruConfig::new(32, 32, true).init(&device), x, |gru, x| {
        gru.forward(x, None)
    });
    assert_eq!(
        [count(&found, "linear"), count(&found, "gru_cell")],
        [4, 3],
        "{found}"
    );
}

#[test]
fn anything_else_runs_in_burn() {
    let found = steps(linear(48, 48), floats([5, 48], 0), |layer, x| {
        let (largest, places) = x.clone().max_dim_with_indices(1);
        (layer.forward(x).sin().cumsum(1) + largest).flip([0]) + places.float() * 0.01
    });
    assert_eq!(
        found,
        "MaxDimWithIndices linear Sin CumSum Add Flip IntoFloat MulScalar Add"
    );
}
