//! The operations that the compiler fuses onto, each called alone and held against Burn's own.

use burn::module::{Module, Param};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Bool, Device, Tensor, activation as builtin, module};
use burn_nn::conv::{ConvTranspose1dConfig, ConvTranspose2dConfig};
use burn_nn::{GateController, GroupNormConfig, Linear, LstmConfig, gru::GruConfig};
use quantlane_burn::{
    self as ours, Activation, AttentionMask, AttentionOptions, CrossAttentionCache, QConvTranspose,
    QLinear, Result,
};
use quantlane_integration::stock::{batch_norm, floats};

use crate::{assert_near, values};

#[test]
fn activations_and_softmax() -> Result<()> {
    type Builtin = fn(Tensor<3>) -> Tensor<3>;
    let x = (floats([3, 37, 5], 0) * 6.0).swap_dims(1, 2);
    let pairs: [(Activation, Builtin); 10] = [
        (Activation::Relu, builtin::relu),
        (Activation::Relu6, |x| x.clamp(0.0, 6.0)),
        (Activation::LeakyRelu(0.1), |x| builtin::leaky_relu(x, 0.1)),
        (Activation::Gelu, builtin::gelu),
        (Activation::GeluTanh, builtin::gelu_approximate),
        (Activation::Silu, builtin::silu),
        (Activation::Sigmoid, builtin::sigmoid),
        (Activation::Tanh, builtin::tanh),
        (Activation::HardSigmoid, |x| {
            builtin::hard_sigmoid(x, 1.0 / 6.0, 0.5)
        }),
        (Activation::HardSwish, builtin::hard_swish),
    ];
    for (activation, builtin) in pairs {
        assert_near(
            &ours::activate(x.clone(), activation)?,
            &builtin(x.clone()),
            1e-6,
        );
    }
    for axis in 0..3 {
        assert_near(
            &ours::softmax(x.clone(), axis)?,
            &builtin::softmax(x.clone(), axis),
            1e-6,
        );
        assert_near(
            &ours::log_softmax(x.clone(), axis)?,
            &builtin::log_softmax(x.clone(), axis),
            1e-6,
        );
    }
    let hidden = Tensor::<1>::full([3], f32::NEG_INFINITY, &Device::flex());
    let nans = |y| Vec::from_iter(values(&y).into_iter().map(f32::is_nan));
    assert_eq!(
        nans(ours::softmax(hidden.clone(), 0)?),
        nans(builtin::softmax(hidden, 0))
    );
    Ok(())
}

#[test]
fn norms_of_channels() -> Result<()> {
    let ([weight, bias], mut groups, batch) = (
        [1, 2].map(|seed| floats([6], seed)),
        GroupNormConfig::new(3, 6).init(&Device::flex()),
        batch_norm(6),
    );
    (groups.gamma, groups.beta) = [&weight, &bias]
        .map(|x| Some(Param::from_tensor(x.clone())))
        .into();
    for x in [
        floats([2, 6, 5, 7], 0),
        floats([2, 5, 7, 6], 0).permute([0, 3, 1, 2]),
    ] {
        let y = ours::group_norm(
            x.clone(),
            3,
            weight.clone(),
            bias.clone(),
            1e-5,
            Activation::Silu,
        )?;
        assert_near(&y, &builtin::silu(groups.forward(x.clone())), 1e-6);
        assert_near(
            &ours::batch_norm(x.clone(), &batch, Activation::Relu)?,
            &builtin::relu(batch.forward(x)),
            1e-6,
        );
    }
    Ok(())
}

#[test]
fn attention_on_batches() -> Result<()> {
    let (q, [k, v], options) = (
        floats([2, 3, 4, 8], 0),
        [1, 2].map(|seed| floats([2, 3, 5, 8], seed)),
        AttentionOptions::new(3),
    );
    let padding = Tensor::<2, Bool>::from_data(
        [[false; 5], [false, false, false, true, true]],
        &Device::flex(),
    );
    let hidden = padding.clone().reshape([2, 1, 1, 5]);
    let exact = module::attention(
        q.clone(),
        k.clone(),
        v.clone(),
        Some(hidden.clone().expand([2, 3, 4, 5])),
        None,
        AttentionModuleOptions::default(),
    );
    let bias =
        Tensor::<4>::zeros([2, 1, 1, 5], &Device::flex()).mask_fill(hidden.clone(), f32::MIN);
    let cache = CrossAttentionCache::new(k.clone(), v.clone(), options)?;
    for mask in [
        AttentionMask::Padding(padding),
        AttentionMask::Hidden(hidden),
        AttentionMask::Bias(bias),
    ] {
        let y =
            ours::batched_attention(q.clone(), k.clone(), v.clone(), Some(mask.clone()), options)?;
        assert_near(&y, &exact, 1e-6);
        assert_eq!(
            values(&cache.clone().attend(q.clone(), Some(mask))?),
            values(&y)
        );
    }
    Ok(())
}

#[test]
fn transposed_convolutions() -> Result<()> {
    let config = ConvTranspose2dConfig::new([8, 6], [3, 2])
        .with_stride([2, 3])
        .with_padding([1, 0])
        .with_padding_out([1, 2]);
    let (conv, x) = (
        config
            .with_dilation([2, 1])
            .with_groups(2)
            .init(&Device::flex()),
        floats([2, 8, 4, 5], 0),
    );
    assert_near(
        &QConvTranspose::from_float_2d(&conv)?.forward(x.clone())?,
        &conv.forward(x),
        0.01,
    );
    let (conv, x) = (
        ConvTranspose1dConfig::new([8, 3], 8)
            .with_stride(4)
            .with_padding(2)
            .init(&Device::flex()),
        floats([2, 8, 9], 0),
    );
    assert_near(
        &QConvTranspose::from_float_1d(&conv)?.forward(x.clone())?,
        &conv.forward(x),
        0.01,
    );
    Ok(())
}

/// The `gates` as two layers: the input's, and the state's.
fn merged(gates: &[&GateController]) -> Result<[QLinear; 2]> {
    let side = |side: fn(&GateController) -> &Linear| {
        let weight = Tensor::cat(
            gates.iter().map(|gate| side(gate).weight.val()).collect(),
            1,
        );
        let bias = Tensor::cat(
            gates
                .iter()
                .flat_map(|gate| &side(gate).bias)
                .map(Param::val)
                .collect(),
            0,
        );
        QLinear::from_float(&Linear {
            weight: Param::from_tensor(weight),
            bias: Some(Param::from_tensor(bias)),
        })
    };
    Ok([
        side(|gate| &gate.input_transform)?,
        side(|gate| &gate.hidden_transform)?,
    ])
}

#[test]
fn recurrent_layers() -> Result<()> {
    let (x, lstm, gru) = (
        floats([2, 6, 20], 0),
        LstmConfig::new(20, 24, true).init(&Device::flex()).valid(),
        GruConfig::new(20, 24, true).init(&Device::flex()).valid(),
    );
    let [input, recurrent] = merged(&[
        &lstm.input_gate,
        lstm.forget_gate.as_ref().unwrap(),
        &lstm.cell_gate,
        &lstm.output_gate,
    ])?;
    let ((y, state), (exact, last)) = (
        ours::lstm(x.clone(), &input, &recurrent, None)?,
        lstm.forward(x.clone(), None),
    );
    assert_near(&y, &exact, 0.02);
    assert_near(
        &state,
        &Tensor::stack(vec![last.hidden, last.cell], 0),
        0.02,
    );
    let [input, recurrent] = merged(&[&gru.reset_gate, &gru.update_gate, &gru.new_gate])?;
    assert_near(
        &ours::gru(x.clone(), &input, &recurrent, None)?.0,
        &gru.forward(x, None),
        0.02,
    );
    Ok(())
}
