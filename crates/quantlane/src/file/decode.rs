//! From untrusted bytes to entries. Nothing is allocated on the word of a length in the file.

use std::collections::BTreeMap;
use std::fmt;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde_json::Value;

use super::entries::{Entries, Entry, OP, StoredLayer, malformed};
use super::schema::{self, Description, Encoding, Function, Manifest};
use crate::activation::Activation;
use crate::conv::window::Conv2dOptions;
use crate::error::{Error, Result, bail};
use crate::layers::{LayerOptions, QWeights};
use crate::quantized::{QParams, is_scale};

/// The limit that safetensors sets.
const MAX_HEADER: u64 = 100_000_000;

pub(super) fn parse_entries(bytes: &[u8]) -> Result<Entries> {
    let (header, data) = split_header(bytes)?;
    let manifest = manifest(&header)?;
    let mut tensors = Tensors {
        unread: header.tensors().into_iter().collect(),
        data,
    };
    let mut entries = Entries::default();
    for (name, description) in manifest.entries {
        let description = Description::deserialize(description).map_err(|cause| {
            malformed(format_args!(
                "entry `{name}` is damaged, or needs a newer Quantlane: {cause}"
            ))
        })?;
        let entry = tensors.entry(&name, description)?;
        entries
            .insert(&name, entry)
            .map_err(|cause| malformed(cause.message()))?;
    }
    if let Some(name) = tensors.unread.keys().next() {
        bail!(Format, OP, "tensor `{name}` belongs to no entry");
    }
    Ok(entries)
}

/// The header, and the data that it covers exactly.
///
/// `SafeTensors::read_metadata` would do, but it does not say that a file is truncated, and its
/// sum of the lengths can overflow.
fn split_header(bytes: &[u8]) -> Result<(Metadata, &[u8])> {
    let Some((len, rest)) = bytes.split_first_chunk() else {
        bail!(
            Format,
            OP,
            "the file is truncated: it has {} bytes",
            bytes.len()
        );
    };
    let len = u64::from_le_bytes(*len);
    if len > MAX_HEADER {
        bail!(
            Format,
            OP,
            "not a safetensors file: it claims a header of {len} bytes"
        );
    }
    let Some((header, data)) = rest.split_at_checked(len as usize) else {
        bail!(
            Format,
            OP,
            "the file is truncated: it has {} of its header's {len} bytes",
            rest.len()
        );
    };
    let header: Metadata = serde_json::from_slice(header)
        .map_err(|cause| malformed(format_args!("the safetensors header is invalid: {cause}")))?;
    let (found, wanted) = (data.len(), header.data_len());
    if found < wanted {
        bail!(
            Format,
            OP,
            "the file is truncated: it has {found} of its tensors' {wanted} bytes"
        );
    }
    if found > wanted {
        bail!(
            Format,
            OP,
            "{} bytes follow the last tensor",
            found - wanted
        );
    }
    Ok((header, data))
}

fn manifest(header: &Metadata) -> Result<Manifest<Value>> {
    /// All that every version has in common.
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let (key, known) = (schema::MANIFEST, schema::VERSION);
    let Some(json) = header
        .metadata()
        .as_ref()
        .and_then(|metadata| metadata.get(key))
    else {
        bail!(
            Format,
            OP,
            "not a Quantlane model: the safetensors metadata has no `{key}` key"
        );
    };
    let invalid = |cause| malformed(format_args!("the `{key}` metadata is invalid: {cause}"));
    let Versioned { version } = serde_json::from_str(json).map_err(invalid)?;
    if version != known {
        let relation = if version > known { "newer than" } else { "not" };
        bail!(
            Format,
            OP,
            "format version {version} is {relation} version {known}, which this release reads"
        );
    }
    serde_json::from_str(json).map_err(invalid)
}

/// Hands out each tensor once, so that entries cannot multiply the file's size by sharing one.
struct Tensors<'a> {
    unread: BTreeMap<String, &'a TensorInfo>,
    data: &'a [u8],
}

impl<'a> Tensors<'a> {
    fn entry(&mut self, name: &str, description: Description) -> Result<Entry> {
        Ok(match description {
            Description::Linear {
                weights,
                activation,
            } => Entry::Linear(self.layer(name, 2, weights, activation)?),
            Description::Conv2d {
                weights,
                activation,
                stride,
                padding,
                dilation,
                groups,
            } => {
                let window = Conv2dOptions {
                    stride,
                    padding,
                    dilation,
                    groups,
                };
                Entry::Conv2d(self.layer(name, 4, weights, activation)?, window)
            }
            Description::Params {} => {
                Entry::Params(self.params(name, schema::PARAMS, &[Dtype::U8, Dtype::I8])?)
            }
            Description::Tensor {} => {
                let tensor = self.take(name, "", &[Dtype::F32])?;
                Entry::tensor(tensor.floats(), tensor.shape).map_err(|cause| {
                    tensor.fault(format_args!("is unusable: {}", cause.message()))
                })?
            }
            Description::Text {} => {
                let tensor = self.take(name, "", &[Dtype::U8])?;
                tensor.check_shape(&[tensor.bytes.len()])?;
                let text = str::from_utf8(tensor.bytes)
                    .map_err(|cause| tensor.fault(format_args!("is not UTF-8: {cause}")))?;
                Entry::Text(text.to_owned())
            }
        })
    }

    fn layer(
        &mut self,
        name: &str,
        rank: usize,
        encoding: Encoding,
        activation: Function,
    ) -> Result<StoredLayer> {
        let weight = match encoding {
            Encoding::I8 => self.take(name, schema::WEIGHT, &[Dtype::I8])?,
        };
        let shape = weight.shape;
        if shape.len() != rank || shape.contains(&0) {
            return Err(weight.fault(format_args!(
                "has shape {shape:?}, not {rank} axes that are not empty"
            )));
        }
        let scales = self.floats(name, schema::WEIGHT_SCALE, &shape[..1], SCALE)?;
        let bias = self.floats(name, schema::BIAS, &shape[..1], FINITE)?;
        let codes = bytemuck::cast_slice(weight.bytes).to_vec();
        let weights = QWeights::new(codes, shape, &scales, Some(&bias))?;
        let activation = match activation {
            Function::None => Activation::None,
            Function::Relu => Activation::Relu,
            Function::Relu6 => Activation::Relu6,
            Function::Gelu => Activation::Gelu,
            Function::LeakyRelu => {
                Activation::LeakyRelu(self.floats(name, schema::SLOPE, &[], FINITE)?[0])
            }
        };
        let options = LayerOptions {
            activation,
            input: self.optional_params(name, schema::INPUT)?,
            output: self.optional_params(name, schema::OUTPUT)?,
        };
        Ok(StoredLayer { weights, options })
    }

    fn optional_params(&mut self, name: &str, suffixes: [&str; 2]) -> Result<Option<QParams>> {
        let present = |suffix: &&str| self.unread.contains_key(&format!("{name}{suffix}"));
        let any = suffixes.iter().any(present);
        any.then(|| self.params(name, suffixes, &[Dtype::U8]))
            .transpose()
    }

    fn params(
        &mut self,
        name: &str,
        [scale, zero_point]: [&str; 2],
        dtypes: &[Dtype],
    ) -> Result<QParams> {
        let scale = self.floats(name, scale, &[], SCALE)?[0];
        let zero_point = self.take(name, zero_point, dtypes)?;
        zero_point.check_shape(&[])?;
        match (zero_point.dtype, zero_point.bytes[0]) {
            (Dtype::I8, byte) => QParams::i8(scale, byte.cast_signed().into()),
            (_, byte) => QParams::u8(scale, byte.into()),
        }
    }

    fn floats(
        &mut self,
        name: &str,
        suffix: &str,
        shape: &[usize],
        (holds, rule): ValueRule,
    ) -> Result<Vec<f32>> {
        let tensor = self.take(name, suffix, &[Dtype::F32])?;
        tensor.check_shape(shape)?;
        let values = tensor.floats();
        match values.iter().position(|&value| !holds(value)) {
            Some(i) => Err(tensor.fault(format_args!(
                "has {:?} at index {i}, which is not {rule}",
                values[i]
            ))),
            None => Ok(values),
        }
    }

    fn take(&mut self, name: &str, suffix: &str, dtypes: &[Dtype]) -> Result<ParsedTensor<'a>> {
        let name = format!("{name}{suffix}");
        let Some(info) = self.unread.remove(&name) else {
            bail!(
                Format,
                OP,
                "tensor `{name}` is missing, or two entries claim it"
            );
        };
        let (start, end) = info.data_offsets;
        let tensor = ParsedTensor {
            name,
            dtype: info.dtype,
            shape: &info.shape,
            bytes: &self.data[start..end],
        };
        if !dtypes.contains(&info.dtype) {
            let wanted = Vec::from_iter(dtypes.iter().map(Dtype::to_string)).join(" or ");
            return Err(tensor.fault(format_args!("has dtype {}, not {wanted}", info.dtype)));
        }
        Ok(tensor)
    }
}

/// A test that each value must pass, and its wording.
type ValueRule = (fn(f32) -> bool, &'static str);
const SCALE: ValueRule = (is_scale, "finite, positive and normal");
const FINITE: ValueRule = (f32::is_finite, "finite");

/// Parsing the header has checked that `bytes` fits `dtype` and `shape`.
struct ParsedTensor<'a> {
    name: String,
    dtype: Dtype,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl ParsedTensor<'_> {
    fn floats(&self) -> Vec<f32> {
        let (words, _) = self.bytes.as_chunks();
        words.iter().map(|&word| f32::from_le_bytes(word)).collect()
    }

    fn check_shape(&self, wanted: &[usize]) -> Result<()> {
        if self.shape != wanted {
            return Err(self.fault(format_args!("has shape {:?}, not {wanted:?}", self.shape)));
        }
        Ok(())
    }

    fn fault(&self, fault: fmt::Arguments) -> Error {
        malformed(format_args!("tensor `{}` {fault}", self.name))
    }
}
