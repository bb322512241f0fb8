//! The cases of ONNX's operator tests that `scripts/fixtures/make-onnx-cases.py` took.
//!
//! Where an operation takes codes, the case's floats are quantized, and the result may be off by the
//! roundings that this adds.

use std::collections::{BTreeMap, BTreeSet};

use quantlane::{
    Activation, AttentionOptions, Context, KvCache, Pool2dOptions, QEmbedding, QParams, QWeights,
    Quantized, Result, ScatterMode, View,
};
use safetensors::SafeTensors;
use serde::Deserialize;

use crate::contexts;

const FILE: &[u8] = include_bytes!("onnx.safetensors");

/// An operation, and those of the settings that it has.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    op: String,
    heads: usize,
    key_heads: usize,
    causal: bool,
    past: usize,
    scale: Option<f32>,
    epsilon: f64,
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 4],
    ceil_mode: bool,
    count_include_pad: bool,
    dim: usize,
    params: Vec<(f32, i32)>,
}

struct Tensor {
    values: Vec<f32>,
    shape: Vec<usize>,
}

impl Tensor {
    fn view(&self) -> View<'_, f32> {
        View::new(&self.values, &self.shape).unwrap()
    }

    /// The rows of a matrix from `first` to `end`.
    fn rows(&self, first: usize, end: usize) -> View<'_, f32> {
        View::new(
            &self.values[first * self.shape[1]..end * self.shape[1]],
            &[end - first, self.shape[1]],
        )
        .unwrap()
    }

    fn whole(&self) -> Vec<i64> {
        self.values.iter().map(|&value| value as i64).collect()
    }

    fn spanning(&self) -> Result<QParams> {
        let bound = |pick| self.values.iter().copied().fold(0.0, pick);
        QParams::u8_spanning(bound(f32::min as fn(_, _) -> _), bound(f32::max))
    }

    fn codes(&self, params: QParams) -> Vec<u8> {
        let code = |value: &f32| (value / params.scale()).round() + params.zero_point() as f32;
        self.values.iter().map(|value| code(value) as u8).collect()
    }
}

#[test]
fn every_case() -> Result<()> {
    let file = SafeTensors::deserialize(FILE).unwrap();
    let (_, header) = SafeTensors::read_metadata(FILE).unwrap();
    let cases: BTreeMap<String, Settings> =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["cases"]).unwrap();
    for cx in contexts() {
        for (name, settings) in &cases {
            let find = |part: &str| {
                let tensor = file.tensor(&format!("{name}.{part}")).ok()?;
                Some(Tensor {
                    values: bytemuck::pod_collect_to_vec(tensor.data()),
                    shape: tensor.shape().into(),
                })
            };
            let ((found, slack), expected) =
                (run(&cx, settings, &find)?, find("y").unwrap().values);
            assert_eq!(found.len(), expected.len(), "{name}");
            for (found, expected) in found.iter().zip(expected) {
                let limit = slack + 1e-6 + 1e-5 * expected.abs();
                assert!(
                    (found - expected).abs() <= limit,
                    "{name}: {found} is not {expected}, {cx:?}"
                );
            }
        }
    }
    assert_eq!(
        BTreeSet::from_iter(cases.values().map(|case| &case.op)).len(),
        16
    );
    Ok(())
}

/// The result, and how far quantizing may have moved it.
fn run(
    cx: &Context,
    case: &Settings,
    find: &dyn Fn(&str) -> Option<Tensor>,
) -> Result<(Vec<f32>, f32)> {
    let part = |name| find(name).unwrap();
    let activate =
        |activation| quantlane::gated_product(cx, &part("x").view(), &[1.0][..].into(), activation);
    let scatter = |mode| {
        quantlane::scatter(
            cx,
            &part("x").view(),
            0,
            &part("index").whole()[..].into(),
            &part("updates").view(),
            mode,
        )
    };
    let exact = match &*case.op {
        "attention" => {
            return Ok((
                attention(cx, case, ["q", "k", "v"].map(part), find("bias"))?,
                0.0,
            ));
        }
        "rms_norm" => {
            quantlane::rms_norm(cx, &part("x").view(), &part("weight").view(), case.epsilon)
        }
        "sigmoid" => activate(Activation::Sigmoid),
        "tanh" => activate(Activation::Tanh),
        "hard_swish" => activate(Activation::HardSwish),
        "silu" => activate(Activation::Silu),
        "gelu_tanh" => activate(Activation::GeluTanh),
        "scatter_min" => scatter(ScatterMode::Min),
        "scatter_max" => scatter(ScatterMode::Max),
        "scatter_mul" => scatter(ScatterMode::Mul),
        "embedding" => {
            let table = QEmbedding::new(QWeights::from_float(cx, &part("x").view(), None, None)?)?;
            let largest = table.weights().scales().iter().copied().fold(0.0, f32::max);
            return Ok((
                table
                    .forward(cx, &part("index").whole()[..].into())?
                    .into_vec(),
                largest / 2.0,
            ));
        }
        _ => return on_codes(cx, case, &part),
    };
    Ok((exact?.into_vec(), 0.0))
}

fn on_codes(
    cx: &Context,
    case: &Settings,
    part: &dyn Fn(&'static str) -> Tensor,
) -> Result<(Vec<f32>, f32)> {
    let binary = matches!(&*case.op, "quantized_cat" | "quantized_mul");
    let operands = if binary { ["a", "b"] } else { ["x"; 2] }.map(part);
    // Parameters of a case's own mean that its values are codes already.
    let given = |at: usize| {
        case.params
            .get(at)
            .map(|&(scale, zero)| QParams::u8(scale, zero))
    };
    let unit = QParams::u8(1.0, 0)?;
    let mut codes = Vec::new();
    for (at, x) in operands.iter().enumerate() {
        let params = given(at).unwrap_or(x.spanning())?;
        codes.push((
            x.codes(if given(at).is_some() { unit } else { params }),
            params,
        ));
    }
    let [a, b] = [0, 1].map(|at| {
        Quantized::new(
            View::new(&codes[at].0, &operands[at].shape).unwrap(),
            codes[at].1,
        )
    });
    let window = Pool2dOptions::new(case.kernel)
        .with_stride(case.stride)
        .with_padding(case.padding)
        .with_ceil_mode(case.ceil_mode)
        .with_count_padding(case.count_include_pad);
    let y = match &*case.op {
        "avg_pool2d" => quantlane::avg_pool2d(cx, &a, window)?,
        "max_pool2d" => quantlane::max_pool2d(cx, &a, window)?,
        "upsample_nearest2d" => {
            quantlane::upsample_nearest2d(cx, &a, part("y").shape[2..].try_into().unwrap())?
        }
        "quantized_cat" => quantlane::quantized_cat(cx, &[a, b], case.dim, part("y").spanning()?)?,
        "quantized_mul" => {
            let y = quantlane::quantized_mul(cx, &a, &b, given(2).unwrap()?)?;
            return Ok((
                y.into_codes()
                    .into_vec()
                    .into_iter()
                    .map(f32::from)
                    .collect(),
                1.0,
            ));
        }
        other => panic!("no operation is called {other}"),
    };
    let params = *y.params();
    let real = |code| (i32::from(code) - params.zero_point()) as f32 * params.scale();
    Ok((
        y.into_codes().into_vec().into_iter().map(real).collect(),
        params.scale(),
    ))
}

/// A case with past keys goes through a cache too, which must give the same bits.
fn attention(
    cx: &Context,
    case: &Settings,
    [q, k, v]: [Tensor; 3],
    bias: Option<Tensor>,
) -> Result<Vec<f32>> {
    let plain = AttentionOptions::new(case.heads)
        .with_key_heads(case.key_heads)
        .with_causal(case.causal);
    let (options, bias) = (
        case.scale.map_or(plain, |scale| plain.with_scale(scale)),
        bias.as_ref().map(Tensor::view),
    );
    let (past, keys) = (case.past, k.shape[0]);
    let y = quantlane::attention(
        cx,
        &q.view(),
        &k.view(),
        &v.view(),
        bias.as_ref(),
        &[(q.shape[0], keys)],
        options,
    )?
    .into_vec();
    if past > 0 {
        let mut cache = KvCache::new(options);
        cache.attend(cx, &q.rows(0, 0), &k.rows(0, past), &v.rows(0, past), None)?;
        let cached = cache.attend(
            cx,
            &q.view(),
            &k.rows(past, keys),
            &v.rows(past, keys),
            bias.as_ref(),
        )?;
        assert_eq!(cached.into_vec(), y);
    }
    Ok(y)
}
