//! From untrusted bytes to entries. Nothing is allocated on the word of a length in the file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde_json::Value;

use super::checksum::{self, Checksum};
use super::entries::{Entries, Entry, OP, StoredLayer, malformed};
use super::schema::{self, Description, Encoding, Function, Manifest, Treatment};
use crate::activation::Activation;
use crate::buffer::zeroed;
use crate::conv::transposed::ConvTransposeOptions;
use crate::conv::window::Conv2dOptions;
use crate::element::Element;
use crate::error::{Error, Result, bail, io_error};
use crate::gemm::check_depth;
use crate::input::Rotation;
use crate::layers::{LayerOptions, QWeights};
use crate::quantized::{QParams, is_scale};

/// A file, or its bytes.
pub(super) trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// Reads each tensor straight into the entry that keeps it.
pub(super) fn parse_entries(source: &mut dyn Source) -> Result<Entries> {
    let (header, start) = read_header(source)?;
    let metadata = header.metadata().clone().unwrap_or_default();
    let Some(json) = metadata.get(schema::MANIFEST) else {
        bail!(
            Format,
            OP,
            "not a Quantlane model: the safetensors metadata has no `{}` key",
            schema::MANIFEST
        );
    };
    let manifest = manifest(json)?;
    let mut tensors = Tensors {
        unread: header.tensors().into_iter().collect(),
        source,
        start,
        checksum: Checksum::default(),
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
    tensors.checksum.verify(json, &metadata)?;
    let is_foreign = |key: &str| key != schema::MANIFEST && key != checksum::KEY;
    entries.foreign = metadata
        .into_iter()
        .filter(|(key, _)| is_foreign(key))
        .collect();
    entries.model = manifest.model;
    Ok(entries)
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    io_error(OP, "cannot read it", cause)
}

fn read_at(source: &mut dyn Source, start: u64, bytes: &mut [u8]) -> Result<()> {
    source.seek(SeekFrom::Start(start)).map_err(unreadable)?;
    source.read_exact(bytes).map_err(unreadable)
}

/// The header, and the start of the data, which it covers exactly.
///
/// `SafeTensors::read_metadata` needs the whole file in memory, does not say that a file is
/// truncated, and can overflow its sum of the lengths.
fn read_header(source: &mut dyn Source) -> Result<(Metadata, u64)> {
    let size = source.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let Some(rest) = size.checked_sub(8) else {
        bail!(Format, OP, "the file is truncated: it has {size} bytes");
    };
    let mut len = [0; 8];
    read_at(source, 0, &mut len)?;
    let len = u64::from_le_bytes(len);
    if len > schema::MAX_HEADER {
        bail!(
            Format,
            OP,
            "not a safetensors file: it claims a header of {len} bytes"
        );
    }
    let Some(found) = rest.checked_sub(len) else {
        bail!(
            Format,
            OP,
            "the file is truncated: it has {rest} of its header's {len} bytes"
        );
    };
    let mut header = zeroed(OP, len as usize)?;
    read_at(source, 8, &mut header)?;
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|cause| malformed(format_args!("the safetensors header is invalid: {cause}")))?;
    let wanted = header.data_len() as u64;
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
    Ok((header, 8 + len))
}

fn manifest(json: &str) -> Result<Manifest<Value>> {
    /// All that every version has in common.
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let (key, known) = (schema::MANIFEST, schema::VERSION);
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
    source: &'a mut dyn Source,
    /// Where the first tensor lies.
    start: u64,
    checksum: Checksum,
}

impl<'a> Tensors<'a> {
    fn entry(&mut self, name: &str, description: Description) -> Result<Entry> {
        Ok(match description {
            Description::Linear {
                weights,
                activation,
                outliers,
                batch_norm,
            } => {
                let mut layer = self.layer(name, 2, weights, activation)?;
                let inputs = layer.weights.shape()[1];
                layer.weights.rotation = outliers
                    .map(|treatment| self.rotation(name, inputs, treatment))
                    .transpose()?;
                Entry::Linear(layer, batch_norm)
            }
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
            Description::ConvTranspose {
                weights,
                activation,
                stride,
                padding,
                output_padding,
                dilation,
                groups,
            } => {
                let window = ConvTransposeOptions {
                    stride,
                    padding,
                    output_padding,
                    dilation,
                    groups,
                };
                Entry::ConvTranspose(self.layer(name, 4, weights, activation)?, window)
            }
            Description::Params {} => {
                Entry::Params(self.params(name, schema::PARAMS, &[Dtype::U8, Dtype::I8])?)
            }
            Description::Tensor {} => {
                let (tensor, values) = self.take_floats(name, "")?;
                Entry::tensor(values, tensor.shape).map_err(|cause| {
                    tensor.fault(format_args!("is unusable: {}", cause.message()))
                })?
            }
            Description::Text {} => {
                let (tensor, bytes) = self.take(name, "", &[Dtype::U8])?;
                tensor.check_shape(&[bytes.len()])?;
                let text = String::from_utf8(bytes)
                    .map_err(|cause| tensor.fault(format_args!("is not UTF-8: {cause}")))?;
                Entry::Text(text)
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
        let (weight, codes) = match encoding {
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
        let weights = QWeights::new(codes, shape, &scales, Some(&bias))?;
        let activation = match activation {
            Function::None => Activation::None,
            Function::Relu => Activation::Relu,
            Function::Relu6 => Activation::Relu6,
            Function::Gelu => Activation::Gelu,
            Function::Silu => Activation::Silu,
            Function::Sigmoid => Activation::Sigmoid,
            Function::HardSwish => Activation::HardSwish,
            Function::HardSigmoid => Activation::HardSigmoid,
            Function::Tanh => Activation::Tanh,
            Function::GeluTanh => Activation::GeluTanh,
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

    fn rotation(&mut self, name: &str, inputs: usize, treatment: Treatment) -> Result<Rotation> {
        // Before the rotation is allocated, which takes four bytes for each of the file's.
        check_depth(OP, inputs).map_err(|cause| {
            malformed(format_args!(
                "entry `{name}` is unusable: {}",
                cause.message()
            ))
        })?;
        let factors = match treatment {
            Treatment::Rotated => None,
            Treatment::Smoothed => Some(self.floats(name, schema::FACTORS, &[inputs], SCALE)?),
        };
        Rotation::new(OP, inputs, factors.as_deref())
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
        let (zero_point, bytes) = self.take::<u8>(name, zero_point, dtypes)?;
        zero_point.check_shape(&[])?;
        match (zero_point.dtype, bytes[0]) {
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
        let (tensor, values) = self.take_floats(name, suffix)?;
        tensor.check_shape(shape)?;
        match values.iter().position(|&value| !holds(value)) {
            Some(i) => Err(tensor.fault(format_args!(
                "has {:?} at index {i}, which is not {rule}",
                values[i]
            ))),
            None => Ok(values),
        }
    }

    fn take_floats(&mut self, name: &str, suffix: &str) -> Result<(ParsedTensor<'a>, Vec<f32>)> {
        let (tensor, mut values) = self.take::<f32>(name, suffix, &[Dtype::F32])?;
        for value in &mut values {
            *value = f32::from_le_bytes(value.to_ne_bytes());
        }
        Ok((tensor, values))
    }

    /// Reads a tensor that must have one of `dtypes`, which are as wide as `T`.
    fn take<T: Element>(
        &mut self,
        name: &str,
        suffix: &str,
        dtypes: &[Dtype],
    ) -> Result<(ParsedTensor<'a>, Vec<T>)> {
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
        };
        if !dtypes.contains(&info.dtype) {
            let wanted = Vec::from_iter(dtypes.iter().map(Dtype::to_string)).join(" or ");
            return Err(tensor.fault(format_args!("has dtype {}, not {wanted}", info.dtype)));
        }
        let mut values = zeroed(OP, (end - start) / size_of::<T>())?;
        let bytes = bytemuck::cast_slice_mut(&mut values);
        read_at(self.source, self.start + start as u64, bytes)?;
        self.checksum
            .add(&tensor.name, info.dtype, &info.shape, bytes);
        Ok((tensor, values))
    }
}

/// A test that each value must pass, and its wording.
type ValueRule = (fn(f32) -> bool, &'static str);
const SCALE: ValueRule = (is_scale, "finite, positive and normal");
const FINITE: ValueRule = (f32::is_finite, "finite");

/// Parsing the header has checked that its bytes fit `dtype` and `shape`.
struct ParsedTensor<'a> {
    name: String,
    dtype: Dtype,
    shape: &'a [usize],
}

impl ParsedTensor<'_> {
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
