//! `quantlane-candle-nn`, and the operations under it, against candle-nn.

use candle_core::{D, DType, Device, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{
    self as theirs, ConvTranspose1dConfig, ConvTranspose2dConfig, RNN, VarBuilder, VarMap,
};
use quantlane_candle::{
    AttentionMask, AttentionOptions, CrossAttentionCache, Quantizer, batched_attention,
};
use quantlane_candle_nn as ours;
use quantlane_integration::noise;

const CPU: &Device = &Device::Cpu;

fn floats(shape: &[usize], seed: u64) -> Tensor {
    Tensor::from_vec(noise(shape, 1.0, seed), shape, CPU).unwrap()
}

fn values(x: &Tensor) -> Vec<f32> {
    x.to_dtype(DType::F32)
        .and_then(|x| x.flatten_all()?.to_vec1())
        .unwrap()
}

#[track_caller]
fn assert_near(y: &Tensor, exact: &Tensor, limit: f32) {
    assert_eq!((y.dims(), y.dtype()), (exact.dims(), exact.dtype()));
    let error = crate::error(&values(y), &values(exact));
    assert!(error <= limit, "the error is {error}, over {limit}");
}

type Pair = [fn(&Tensor) -> Result<Tensor>; 2];

/// The same expression of `x`, on the stand-in and on candle-nn.
macro_rules! both {
    (|$nn:ident, $x:ident| $body:expr) => {
        [
            |$x: &Tensor| {
                use quantlane_candle_nn as $nn;
                $body
            },
            |$x: &Tensor| {
                use candle_nn as $nn;
                $body
            },
        ]
    };
}

/// Each takes `[2, 6, 4, 10]`.
fn operations() -> Vec<Pair> {
    fn like(x: &Tensor, shape: &[usize], seed: u64) -> Tensor {
        floats(shape, seed).to_dtype(x.dtype()).unwrap()
    }
    macro_rules! activations {
        ($($name:ident $(($value:literal))?),+) => {
            vec![$(both!(|nn, x| nn::Activation::$name $(($value))?.forward(x))),+]
        };
    }
    let mut all: Vec<Pair> = activations!(
        Gelu,
        NewGelu,
        Relu,
        Relu2,
        Relu6,
        Silu,
        Sigmoid,
        HardSigmoid,
        Swiglu,
        Swish,
        Mish,
        HardSwish,
        Elu(0.5),
        LeakyRelu(0.1),
        GeluPytorchTanh
    );
    let others: [Pair; 12] = [
        both!(|nn, x| nn::ops::softmax(x, 1)),
        both!(|nn, x| nn::ops::softmax_last_dim(x)),
        both!(|nn, x| nn::ops::log_softmax(x, D::Minus2)),
        both!(|nn, x| nn::ops::silu(x)),
        both!(|nn, x| nn::ops::sigmoid(x)),
        both!(|nn, x| nn::ops::rms_norm(x, &like(x, &[10], 1), 1e-5)),
        both!(|nn, x| nn::ops::layer_norm(x, &like(x, &[10], 1), &like(x, &[10], 2), 1e-5)),
        both!(|nn, x| nn::rotary_emb::rope(x, &like(x, &[4, 5], 1), &like(x, &[4, 5], 2))),
        both!(|nn, x| nn::rotary_emb::rope_i(x, &like(x, &[2, 4, 5], 1), &like(x, &[2, 4, 5], 2))),
        both!(|nn, x| nn::rotary_emb::rope_thd(x, &like(x, &[9, 5], 1), &like(x, &[9, 5], 2))),
        both!(
            |nn, x| nn::GroupNorm::new(like(x, &[6], 1), like(x, &[6], 2), 6, 3, 1e-5)?.forward(x)
        ),
        both!(|nn, x| nn::BatchNorm::new(
            6,
            like(x, &[6], 1),
            like(x, &[6], 2).exp()?,
            like(x, &[6], 3),
            like(x, &[6], 4),
            1e-5
        )?
        .forward_t(x, false)),
    ];
    all.extend(others);
    all
}

#[test]
fn operations_agree_in_every_float_type() -> Result<()> {
    for (dtype, limit) in [
        (DType::F32, 1e-6),
        (DType::F16, 0.003),
        (DType::BF16, 0.02),
        (DType::F64, 0.0),
    ] {
        let x = (floats(&[2, 6, 4, 10], 0) * 4.0)?.to_dtype(dtype)?;
        for [ours, theirs] in operations() {
            match theirs(&x) {
                Ok(exact) => assert_near(&ours(&x)?, &exact, limit),
                Err(_) => assert!(dtype == DType::F64 && ours(&x).is_err()),
            }
        }
    }
    Ok(())
}

#[test]
fn a_tracked_tensor_gets_candle_nn_and_its_gradient() -> Result<()> {
    let x = Var::from_tensor(&floats(&[2, 6, 4, 10], 0))?;
    for pair in operations() {
        let [found, exact] = pair.map(|op| {
            let y = op(&x)?;
            Result::Ok((
                values(&y),
                y.sqr()?
                    .sum_all()?
                    .backward()
                    .ok()
                    .and_then(|all| all.get(&x).map(values)),
            ))
        });
        assert_eq!(found?, exact?);
    }
    Ok(())
}

/// A model of one layer, from the same weights on both crates: in float, in int8, and once saved.
macro_rules! assert_quantizes {
    ($x:expr, $names:expr, |$nn:ident, $vb:ident| $new:expr, $run:expr) => {{
        let (x, weights) = ($x, VarMap::new());
        let exact = {
            use candle_nn as $nn;
            let $vb = VarBuilder::from_varmap(&weights, DType::F32, CPU);
            $run(&$new?, &x)?
        };
        let tensors = weights
            .data()
            .lock()
            .unwrap()
            .iter()
            .map(|(name, x)| (name.clone(), x.as_detached_tensor()))
            .collect();
        let (mut quantizer, new) = (Quantizer::new(), |$vb: VarBuilder| {
            use quantlane_candle_nn as $nn;
            $new
        });
        let model = quantizer.build(VarBuilder::from_tensors(tensors, DType::F32, CPU), new)?;
        assert_near(&$run(&model, &x)?, &exact, 1e-5);
        quantizer.quantize()?;
        let (y, loaded) = (
            $run(&model, &x)?,
            Quantizer::new().load_file(quantizer.to_file()?, new)?,
        );
        assert_near(&y, &exact, 0.04);
        assert_eq!(Vec::from_iter(quantizer.names()), $names);
        assert_eq!(values(&$run(&loaded, &x)?), values(&y));
    }};
}

#[test]
fn layers_quantize_save_and_load() -> Result<()> {
    fn sequence(layer: &impl RNN, x: &Tensor) -> Result<Tensor> {
        let mut states = layer.seq(x)?;
        states.push(layer.step(&x.get_on_dim(1, 0)?.contiguous()?, &states[1])?);
        layer.states_to_tensor(&states)
    }
    let (products, x) = (["weight_ih_l0", "weight_hh_l0"], floats(&[2, 5, 20], 0));
    assert_quantizes!(
        x.clone(),
        products,
        |nn, vb| nn::lstm(20, 24, Default::default(), vb),
        sequence
    );
    assert_quantizes!(
        x.clone(),
        products,
        |nn, vb| nn::gru(20, 24, Default::default(), vb),
        sequence
    );

    let config = ConvTranspose1dConfig {
        stride: 4,
        padding: 2,
        output_padding: 1,
        ..Default::default()
    };
    assert_quantizes!(
        x,
        ["up.transposed"],
        |nn, vb| nn::conv_transpose1d(5, 3, 8, config, vb.pp("up")),
        Module::forward
    );
    let config = ConvTranspose2dConfig {
        stride: 2,
        padding: 1,
        output_padding: 1,
        dilation: 2,
    };
    assert_quantizes!(
        floats(&[2, 8, 4, 5], 0),
        ["up.transposed"],
        |nn, vb| nn::conv_transpose2d(8, 6, 3, config, vb.pp("up")),
        Module::forward
    );

    assert_quantizes!(
        Tensor::new(&[[3u32, 49, 0]], CPU)?,
        ["words"],
        |nn, vb| nn::embedding(50, 64, vb.pp("words")).map(|words| nn::seq()
            .add(words.clone())
            .add(nn::Linear::new(words.embeddings().clone(), None))),
        Module::forward
    );
    Ok(())
}

#[test]
fn clones_of_a_cache_go_their_own_ways() -> Result<()> {
    let [first, a, b] =
        [(3, 0), (1, 1), (1, 2)].map(|(tokens, seed)| floats(&[1, 2, tokens, 4], seed));
    let mut cache = ours::kv_cache::KvCache::new(2, 4);
    cache.append(&first, &first)?;
    let mut beam = cache.clone();
    let (own, other) = (cache.append(&a, &b)?.0, beam.append(&b, &a)?.0);
    assert_near(&own, &Tensor::cat(&[&first, &a], 2)?, 0.0);
    assert_near(&other, &Tensor::cat(&[&first, &b], 2)?, 0.0);
    assert_near(
        &beam.append(&a, &a)?.1,
        &Tensor::cat(&[&first, &a, &a], 2)?,
        0.0,
    );
    Ok(())
}

#[test]
fn attention_takes_batches_and_masks_as_models_hold_them() -> Result<()> {
    let (q, [k, v], options) = (
        floats(&[2, 3, 4, 8], 0),
        [1, 2].map(|seed| floats(&[2, 3, 5, 8], seed)),
        AttentionOptions::new(3),
    );
    let padding = Tensor::new(&[[0u8; 5], [0, 0, 0, 1, 1]], CPU)?;
    let hidden = padding.reshape((2, 1, 1, 5))?;
    let bias = (hidden.to_dtype(DType::F32)? * f64::from(f32::MIN))?;
    let exact =
        theirs::ops::softmax_last_dim(&(q.matmul(&k.t()?)? / 8f64.sqrt())?.broadcast_add(&bias)?)?
            .matmul(&v)?;
    let (cache, packed) = (CrossAttentionCache::new(&k, &v, options)?, |x: &Tensor| {
        x.transpose(1, 2)?.flatten_from(2)
    });
    for mask in [
        AttentionMask::Padding(&padding),
        AttentionMask::Hidden(&hidden),
        AttentionMask::Bias(&bias),
    ] {
        let y = batched_attention(&q, &k, &v, Some(mask), options)?;
        assert_near(&y, &exact, 1e-6);
        assert_near(
            &cache.clone().attend(&packed(&q)?, Some(mask))?,
            &packed(&y)?,
            0.0,
        );
    }
    Ok(())
}
