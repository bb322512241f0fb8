//! From entries to bytes.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

use super::checksum::{self, Checksum};
use super::entries::{Entries, Entry, OP, StoredLayer, malformed};
use super::schema::{self, Description, Encoding, Function, Manifest, Treatment};
use crate::activation::Activation;
use crate::error::{Result, bail};
use crate::input::Rotation;
use crate::quantized::{CodeType, QParams};

/// safetensors' own writer orders several metadata keys differently from run to run.
#[derive(Serialize)]
struct Header {
    #[serde(rename = "__metadata__")]
    metadata: BTreeMap<String, String>,
    #[serde(flatten)]
    tensors: Metadata,
}

/// The pieces of the file, in order. The large ones are borrowed.
pub(super) fn serialize_entries(entries: &Entries) -> Result<Vec<Cow<'_, [u8]>>> {
    let (mut tensors, mut descriptions) = (Vec::new(), BTreeMap::new());
    for (name, entry) in entries.iter() {
        let (description, EntryTensors(parts)) = EntryTensors::of(entry);
        descriptions.insert(name.clone(), description);
        for (suffix, tensor) in parts {
            tensors.push((format!("{name}{suffix}"), tensor));
        }
    }
    let manifest = Manifest {
        version: schema::VERSION,
        entries: descriptions,
        model: entries.model.clone(),
    };
    let manifest = serde_json::to_string(&manifest).map_err(malformed)?;

    // The widest type first, so that every tensor is aligned.
    tensors.sort_by_cached_key(|(name, tensor)| (Reverse(tensor.dtype), name.clone()));
    let (mut checksum, mut infos, mut data, mut end) =
        (Checksum::default(), Vec::new(), Vec::new(), 0);
    for (
        name,
        EncodedTensor {
            dtype,
            shape,
            bytes,
        },
    ) in tensors
    {
        checksum.add(&name, dtype, &shape, &bytes);
        let data_offsets = (end, end + bytes.len());
        end = data_offsets.1;
        infos.push((
            name,
            TensorInfo {
                dtype,
                shape,
                data_offsets,
            },
        ));
        data.push(bytes);
    }
    let mut metadata = entries.foreign.clone();
    metadata.insert(checksum::KEY.into(), checksum.value(&manifest));
    metadata.insert(schema::MANIFEST.into(), manifest);
    let header = Header {
        metadata,
        tensors: Metadata::new(None, infos).map_err(malformed)?,
    };
    let mut header = serde_json::to_vec(&header).map_err(malformed)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let len = header.len() as u64;
    if len > schema::MAX_HEADER {
        bail!(
            Format,
            OP,
            "the names need a header of {len} bytes, which is too large for safetensors"
        );
    }
    let start = [len.to_le_bytes().to_vec().into(), header.into()];
    Ok(start.into_iter().chain(data).collect())
}

/// The bytes of the tensors of `entry`.
pub(super) fn entry_bytes(entry: &Entry) -> usize {
    let (_, EntryTensors(parts)) = EntryTensors::of(entry);
    parts.iter().map(|(_, tensor)| tensor.bytes.len()).sum()
}

/// One entry's tensors, by suffix.
struct EntryTensors<'a>(Vec<(&'static str, EncodedTensor<'a>)>);

impl<'a> EntryTensors<'a> {
    fn of(entry: &'a Entry) -> (Description, Self) {
        let mut parts = Self(Vec::new());
        let description = match entry {
            &Entry::Linear(ref layer, batch_norm) => Description::Linear {
                batch_norm,
                weights: Encoding::I8,
                activation: parts.layer(layer),
                outliers: (layer.weights.rotation.as_ref())
                    .map(|rotation| parts.rotation(rotation)),
            },
            Entry::Conv2d(layer, window) => Description::Conv2d {
                weights: Encoding::I8,
                activation: parts.layer(layer),
                stride: window.stride,
                padding: window.padding,
                dilation: window.dilation,
                groups: window.groups,
            },
            Entry::ConvTranspose(layer, window) => Description::ConvTranspose {
                weights: Encoding::I8,
                activation: parts.layer(layer),
                stride: window.stride,
                padding: window.padding,
                output_padding: window.output_padding,
                dilation: window.dilation,
                groups: window.groups,
            },
            Entry::Params(params) => {
                parts.params(schema::PARAMS, *params);
                Description::Params {}
            }
            Entry::Tensor(tensor) => {
                parts.floats("", tensor.shape(), tensor.view().parts().0);
                Description::Tensor {}
            }
            Entry::Text(text) => {
                parts.push("", Dtype::U8, &[text.len()], text.as_bytes());
                Description::Text {}
            }
        };
        (description, parts)
    }

    /// Adds the layer's tensors, and returns its activation.
    fn layer(&mut self, StoredLayer { weights, options }: &'a StoredLayer) -> Function {
        let (shape, codes) = (
            weights.shape(),
            bytemuck::cast_slice::<_, u8>(weights.codes()),
        );
        self.push(schema::WEIGHT, Dtype::I8, shape, codes);
        self.floats(schema::WEIGHT_SCALE, &shape[..1], weights.scales());
        self.floats(schema::BIAS, &shape[..1], weights.bias());
        for (suffixes, params) in [
            (schema::INPUT, options.input),
            (schema::OUTPUT, options.output),
        ] {
            if let Some(params) = params {
                self.params(suffixes, params);
            }
        }
        match options.activation {
            Activation::None => Function::None,
            Activation::Relu => Function::Relu,
            Activation::Relu6 => Function::Relu6,
            Activation::Gelu => Function::Gelu,
            Activation::Silu => Function::Silu,
            Activation::Sigmoid => Function::Sigmoid,
            Activation::HardSwish => Function::HardSwish,
            Activation::HardSigmoid => Function::HardSigmoid,
            Activation::Tanh => Function::Tanh,
            Activation::GeluTanh => Function::GeluTanh,
            Activation::LeakyRelu(slope) => {
                self.scalar(schema::SLOPE, slope);
                Function::LeakyRelu
            }
        }
    }

    fn rotation(&mut self, rotation: &'a Rotation) -> Treatment {
        let Some(factors) = rotation.factors() else {
            return Treatment::Rotated;
        };
        self.floats(schema::FACTORS, &[factors.len()], factors);
        Treatment::Smoothed
    }

    fn params(&mut self, [scale, zero_point]: [&'static str; 2], params: QParams) {
        let dtype = match params.code_type() {
            CodeType::U8 => Dtype::U8,
            CodeType::I8 => Dtype::I8,
        };
        self.scalar(scale, params.scale());
        self.push(zero_point, dtype, &[], vec![params.zero_point() as u8]);
    }

    fn scalar(&mut self, suffix: &'static str, value: f32) {
        self.push(suffix, Dtype::F32, &[], value.to_le_bytes().to_vec());
    }

    fn floats(&mut self, suffix: &'static str, shape: &[usize], values: &'a [f32]) {
        let bytes: Cow<[u8]> = if cfg!(target_endian = "little") {
            Cow::Borrowed(bytemuck::cast_slice(values))
        } else {
            values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect()
        };
        self.push(suffix, Dtype::F32, shape, bytes);
    }

    fn push(
        &mut self,
        suffix: &'static str,
        dtype: Dtype,
        shape: &[usize],
        bytes: impl Into<Cow<'a, [u8]>>,
    ) {
        let (shape, bytes) = (shape.to_vec(), bytes.into());
        self.0.push((
            suffix,
            EncodedTensor {
                dtype,
                shape,
                bytes,
            },
        ));
    }
}

struct EncodedTensor<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Cow<'a, [u8]>,
}
