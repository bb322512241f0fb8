//! The names and the JSON that the writer and the reader agree on.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(super) const VERSION: u64 = 1;

/// The metadata key of the [`Manifest`].
pub(super) const MANIFEST: &str = "quantlane";

/// The limit that safetensors sets on its header, in bytes.
pub(super) const MAX_HEADER: u64 = 100_000_000;

/// Where safetensors keeps its metadata, among the tensors.
pub(super) const RESERVED: &str = "__metadata__";

// What follows an entry's name in the names of its tensors.
pub(super) const WEIGHT: &str = ".weight";
pub(super) const WEIGHT_SCALE: &str = ".weight_scale";
pub(super) const BIAS: &str = ".bias";
/// A tensor, because JSON parsers do not all give a float back bit for bit.
pub(super) const SLOPE: &str = ".activation_slope";
pub(super) const FACTORS: &str = ".input_factors";
pub(super) const INPUT: [&str; 2] = [".input_scale", ".input_zero_point"];
pub(super) const OUTPUT: [&str; 2] = [".output_scale", ".output_zero_point"];
pub(super) const PARAMS: [&str; 2] = [".scale", ".zero_point"];

/// What follows a layer norm's name in the names of the three tensor entries that hold it.
pub(super) const LAYER_NORM: [&str; 3] = [WEIGHT, BIAS, ".epsilon"];
/// The same for an RMS norm.
pub(super) const RMS_NORM: [&str; 2] = [WEIGHT, ".rms_epsilon"];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest<D> {
    pub(super) version: u64,
    pub(super) entries: BTreeMap<String, D>,
    /// What a quantizer recorded of the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<Box<RawValue>>,
}

/// An unknown field may change what the tensors mean, so it is refused. Only variants with braces
/// refuse one.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Description {
    Linear {
        weights: Encoding,
        activation: Function,
        #[serde(skip_serializing_if = "Option::is_none")]
        outliers: Option<Treatment>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        batch_norm: bool,
    },
    Conv2d {
        weights: Encoding,
        activation: Function,
        stride: [usize; 2],
        padding: [usize; 4],
        dilation: [usize; 2],
        groups: usize,
    },
    ConvTranspose {
        weights: Encoding,
        activation: Function,
        stride: [usize; 2],
        padding: [usize; 2],
        output_padding: [usize; 2],
        dilation: [usize; 2],
        groups: usize,
    },
    Params {},
    Tensor {},
    Text {},
}

/// How a layer's weights are stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    I8,
}

/// What a linear layer does to its input before it quantizes it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Treatment {
    Rotated,
    /// Multiplied by the tensor [`FACTORS`], then rotated.
    Smoothed,
}

/// An [`Activation`](crate::Activation) without its parameter.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Function {
    None,
    Relu,
    Relu6,
    LeakyRelu,
    Gelu,
    Silu,
    Sigmoid,
    HardSwish,
    HardSigmoid,
    Tanh,
    GeluTanh,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Linear,
    Conv2d,
    ConvTranspose,
    Params,
    Tensor,
    Text,
}

impl Kind {
    /// Every tensor that an entry called `name` may have. Optional ones count, or a neighbour's
    /// tensor could be read as one of them.
    pub(super) fn tensor_names(self, name: &str) -> Vec<String> {
        let suffixes = match self {
            Self::Linear | Self::Conv2d | Self::ConvTranspose => {
                [&[WEIGHT, WEIGHT_SCALE, BIAS, SLOPE][..], &INPUT, &OUTPUT].concat()
            }
            Self::Params => PARAMS.to_vec(),
            Self::Tensor | Self::Text => vec![""],
        };
        suffixes
            .iter()
            .map(|suffix| format!("{name}{suffix}"))
            .collect()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Linear => "a linear layer",
            Self::Conv2d => "a convolution layer",
            Self::ConvTranspose => "a transposed convolution layer",
            Self::Params => "a scale and zero point",
            Self::Tensor => "a tensor",
            Self::Text => "a text",
        })
    }
}
