//! What a file records of its model, so that it loads into no other. `docs/file-format.md` specifies it.

use std::collections::{BTreeMap, BTreeSet};

use quantlane::{Activation, Error, ErrorKind, ModelFile, Result, View};
use serde::{Deserialize, Serialize};

use crate::backend::FloatType;
use crate::error::{OP, bail};
use crate::layer::float::Parameters;
use crate::layer::spec::{Kind, Spec};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The manifest's `model`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Identity {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) builder: Builder,
    pub(crate) layers: BTreeMap<String, LayerIdentity>,
    /// Only those of which there is something to say.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tensors: BTreeMap<String, TensorIdentity>,
    /// Whether its attention is in integers.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) integer_attention: bool,
    /// What a compiled model adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) compiled: Option<serde_json::Value>,
}

impl Identity {
    /// That of `file`, unless it is a release's that recorded none, or was put together by hand.
    pub(crate) fn of(file: &ModelFile) -> Result<Option<Self>> {
        let identity = file.model_json().map(serde_json::from_str).transpose();
        identity.map_err(|cause| {
            let why =
                format_args!("the file's `model` is damaged, or needs a newer Quantlane: {cause}");
            Error::new(ErrorKind::Format, OP, why)
        })
    }

    pub(crate) fn insert_into(&self, file: &mut ModelFile) -> Result<()> {
        file.set_model_json(serde_json::to_string(self).expect("its keys are strings"))
    }
}

/// What a constructor learnt of its checkpoint, apart from tensors.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Builder {
    /// The type that it hands tensors out in.
    #[serde(skip_serializing_if = "is_default")]
    pub dtype: FloatType,
    /// Its answers, in order, for each tensor that the constructor asked after.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub contains: BTreeMap<String, Vec<bool>>,
    /// The tensors that the constructor tried to fetch, and that it lacked.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub missing: BTreeSet<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TensorIdentity {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) dtype: FloatType,
    /// Its entry, where a layer has taken its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) entry: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LayerIdentity {
    settings: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) origin: Origin,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) dtype: FloatType,
    /// See [`Kernel::Conv`](crate::Kernel::Conv).
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) adds_shortcut: bool,
}

impl LayerIdentity {
    pub(crate) fn new(spec: &Spec, origin: Origin, dtype: FloatType, adds_shortcut: bool) -> Self {
        Self {
            settings: settings(spec),
            parts: spec.parts.clone(),
            origin,
            dtype,
            adds_shortcut,
        }
    }

    pub(crate) fn has_bias(&self) -> bool {
        self.settings.contains_key("bias")
    }

    /// Refuses a layer that is not the saved one. Parts and sources count where both sides have
    /// them, since the other framework may not.
    pub(crate) fn check(&self, name: &str, spec: &Spec, origin: &Origin) -> Result<()> {
        let differs =
            |what: &str, stored: &dyn std::fmt::Display, wanted: &dyn std::fmt::Display| {
                bail!(
                    Shape,
                    OP,
                    "layer `{name}` has {what} {stored} in the file, but {wanted} in the model"
                )
            };
        let wanted = settings(spec);
        let kind = ["kind".to_owned()];
        for key in kind.iter().chain(self.settings.keys()).chain(wanted.keys()) {
            let [stored, wanted] =
                [&self.settings, &wanted].map(|all| all.get(key).map_or("none", String::as_str));
            if stored != wanted {
                return differs(key, &stored, &wanted);
            }
        }
        let (stored, wanted) = (&self.parts, &spec.parts);
        if stored != wanted && !stored.is_empty() && !wanted.is_empty() {
            return differs(
                "parts of",
                &format_args!("{stored:?}"),
                &format_args!("{wanted:?}"),
            );
        }
        let (stored, wanted) = (&self.origin.sources, &origin.sources);
        if stored != wanted && !stored.is_empty() && !wanted.is_empty() {
            return differs(
                "the weights of",
                &format_args!("{stored:?}"),
                &format_args!("{wanted:?}"),
            );
        }
        Ok(())
    }
}

/// What a layer computes, apart from its shape. Files hold these words, so they never change.
fn settings(spec: &Spec) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    let mut set = |key: &str, value: String| all.insert(key.to_owned(), value);
    let kind = match &spec.kind {
        Kind::Linear => "linear",
        Kind::Conv(_) => "conv",
        Kind::ConvTranspose(_) => "conv_transpose",
        Kind::Norm(_) => "layer_norm",
        Kind::RmsNorm(_) => "rms_norm",
        Kind::Embedding => "embedding",
        Kind::Join | Kind::Gate | Kind::Attention => "join",
    };
    set("kind", kind.into());
    let list = |values: &[usize]| Vec::from_iter(values.iter().map(usize::to_string)).join(",");
    let window = match &spec.kind {
        Kind::Conv(Ok(window)) => Some((
            window.stride,
            &window.padding[..],
            window.dilation,
            window.groups,
        )),
        Kind::ConvTranspose(window) => {
            set("output_padding", list(&window.output_padding));
            Some((
                window.stride,
                &window.padding[..],
                window.dilation,
                window.groups,
            ))
        }
        _ => None,
    };
    if let Some((stride, padding, dilation, groups)) = window {
        set("stride", list(&stride));
        set("padding", list(padding));
        set("dilation", list(&dilation));
        set("groups", groups.to_string());
    }
    if let Kind::Norm(epsilon) | Kind::RmsNorm(epsilon) = spec.kind {
        set("epsilon", (epsilon as f32).to_string());
    }
    if spec.bias {
        set("bias", "one".into());
    }
    if spec.activation != Activation::None {
        set("activation", activation_name(spec.activation));
    }
    all
}

/// What files call each activation that has no parameter.
const ACTIVATIONS: [(Activation, &str); 10] = [
    (Activation::None, "none"),
    (Activation::Relu, "relu"),
    (Activation::Relu6, "relu6"),
    (Activation::Gelu, "gelu"),
    (Activation::GeluTanh, "gelu_tanh"),
    (Activation::Silu, "silu"),
    (Activation::Sigmoid, "sigmoid"),
    (Activation::HardSwish, "hard_swish"),
    (Activation::HardSigmoid, "hard_sigmoid"),
    (Activation::Tanh, "tanh"),
];

/// What files call `activation`.
pub(crate) fn activation_name(activation: Activation) -> String {
    match (
        activation,
        ACTIVATIONS.iter().find(|known| known.0 == activation),
    ) {
        (_, Some(&(_, name))) => name.into(),
        (Activation::LeakyRelu(slope), _) => format!("leaky_relu {slope}"),
        (other, _) => format!("{other:?}"),
    }
}

/// The inverse of [`activation_name`].
pub(crate) fn activation_called(name: &str) -> Option<Activation> {
    match name.strip_prefix("leaky_relu ") {
        Some(slope) => slope.parse().ok().map(Activation::LeakyRelu),
        None => ACTIVATIONS
            .iter()
            .find(|known| known.1 == name)
            .map(|known| known.0),
    }
}

/// Where a layer's weights came from, if its name does not tell.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    /// The parts of a fused layer, or the norm of a block that shares its convolution with an earlier one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// Of weights that the constructor computed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sketch: Option<Sketch>,
}

/// Sums of a layer's weights under random signs, and the same of its bias. Two sketches are about as
/// far apart as their layers. A hash would not do: computed weights differ between CPUs in their last
/// bits, and by more where they come of a layer that is quantized.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sketch([[f32; SUMS]; 2]);

const SUMS: usize = 16;
/// Of a larger tensor, so many elements are drawn.
const TERMS: usize = 4096;

impl Sketch {
    /// The [distance](Self::distance) within which weights may be the same but for rounding. Unrelated
    /// ones are about 1.4 apart.
    pub(crate) const ALIKE: f64 = 0.25;

    /// That of `floats`.
    pub fn new(floats: Parameters) -> Self {
        Self([floats.weight, &floats.bias.unwrap_or_default().into()].map(sums))
    }

    /// As a share of the larger one's length, for the weights or the bias, whichever is further.
    pub(crate) fn distance(self, other: Self) -> f64 {
        let length = |sums: [f64; SUMS]| sums.iter().map(|sum| sum * sum).sum::<f64>().sqrt();
        let distance = |part: usize| {
            let [a, b] = [self, other].map(|sketch| sketch.0[part].map(f64::from));
            length(std::array::from_fn(|i| a[i] - b[i]))
                / length(a).max(length(b)).max(f64::MIN_POSITIVE)
        };
        distance(0).max(distance(1))
    }
}

fn sums(x: &View<f32>) -> [f32; SUMS] {
    let ((data, offset, strides), mut sums) = (x.raw_parts(), [0f64; SUMS]);
    let count: usize = x.shape().iter().product();
    for term in 0..count.min(TERMS) {
        let mixed = (term as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let drawn = ((mixed >> 8) % count as u64) as usize;
        let (mut index, mut at) = (if count > TERMS { drawn } else { term }, offset);
        for (len, stride) in x.shape().iter().zip(strides).rev() {
            (index, at) = (
                index / len,
                at.wrapping_add_signed((index % len) as isize * stride),
            );
        }
        let value = f64::from(if data[at].is_finite() { data[at] } else { 0.0 });
        for (bit, sum) in sums.iter_mut().enumerate() {
            *sum += if mixed << bit >> 63 == 0 {
                value
            } else {
                -value
            };
        }
    }
    sums.map(|sum| (sum as f32).clamp(f32::MIN, f32::MAX))
}
