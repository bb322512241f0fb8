//! Models as safetensors files. `docs/file-format.md` specifies the format.

mod checksum;
mod decode;
mod disk;
mod encode;
mod entries;
mod schema;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde_json::value::RawValue;

use crate::array::Array;
use crate::buffer::reserved;
use crate::context::Context;
use crate::error::{Error, Result, io_error};
use crate::layers::{
    LayerNorm, LayerOptions, QConv1d, QConv2d, QConvTranspose, QEmbedding, QLinear, QWeights,
    RmsNorm,
};
use crate::quantized::QParams;
use crate::to_vec::to_vec;
use crate::view::View;
use entries::{Entries, Entry, OP, StoredLayer, malformed};
use schema::Kind;

/// Named layers, quantization parameters, f32 tensors and texts that save as one safetensors file.
///
/// Nothing in the file is specific to a CPU or a framework, and the same content always gives the
/// same bytes. A layer called `fc` is stored as the tensors `fc.weight`, `fc.weight_scale`,
/// `fc.bias` and so on, and no other entry may take those names. Clones share their entries.
///
/// ```
/// use quantlane::{Context, ModelFile, QLinear, QWeights};
///
/// let cx = Context::new()?;
/// let weights = QWeights::new(vec![127, -64, 3, 0], &[2, 2], &[0.01, 0.5], None)?;
/// let mut file = ModelFile::new();
/// file.insert_linear("head", &QLinear::new(&cx, &weights)?)?;
/// file.insert_text("classes", "cat\ndog")?;
///
/// let file = ModelFile::from_bytes(&file.to_bytes()?)?;
/// assert_eq!(file.linear(&cx, "head")?.to_weights(), weights);
/// assert_eq!(file.text("classes")?, "cat\ndog");
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ModelFile {
    entries: Entries,
}

impl ModelFile {
    /// A file with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the file at `path`.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if it cannot be read or is not a regular file, and otherwise as
    /// [`from_bytes`](Self::from_bytes).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let entries = disk::open(path)
            .map_err(decode::unreadable)
            .and_then(|mut file| decode::parse_entries(&mut file))
            .map_err(|cause| cause.about(path.display()))?;
        Ok(Self { entries })
    }

    /// Reads a file that is in memory, at any alignment.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format), naming the tensor or the cause, if the bytes are truncated,
    /// fail their checksum, were not written in this format, have a newer version, or hold an
    /// unusable entry. [`Allocation`](crate::ErrorKind::Allocation) if there is no room for one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode::parse_entries(&mut io::Cursor::new(bytes)).map(|entries| Self { entries })
    }

    /// Writes the file to `path`, replacing an old one only once the new one is whole and on disk.
    ///
    /// It follows a symbolic link, and keeps the old file's permissions.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io) if writing fails or `path` is not a regular file, and otherwise as
    /// [`to_bytes`](Self::to_bytes). The old file is then untouched.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let pieces = encode::serialize_entries(&self.entries)?;
        disk::replace(path, &|out| {
            pieces.iter().try_for_each(|piece| out.write_all(piece))
        })
        .map_err(|cause| io_error(OP, "cannot write it", cause).about(path.display()))
    }

    /// The bytes that [`save`](Self::save) writes.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the names overflow the 100 MB header of safetensors,
    /// and [`Allocation`](crate::ErrorKind::Allocation) if there is no room for the bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let pieces = encode::serialize_entries(&self.entries)?;
        let mut bytes = reserved(OP, pieces.iter().map(|piece| piece.len()).sum())?;
        pieces
            .iter()
            .for_each(|piece| bytes.extend_from_slice(piece));
        Ok(bytes)
    }

    /// Adds a linear layer, with its options.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if `name`, or the name of one of its tensors, is taken,
    /// and [`Allocation`](crate::ErrorKind::Allocation) if there is no room for its weights.
    pub fn insert_linear(&mut self, name: &str, layer: &QLinear) -> Result<()> {
        let (weights, options) = (layer.try_to_weights()?, layer.options());
        self.entries.insert(
            name,
            Entry::Linear(StoredLayer { weights, options }, layer.has_folded_norm()),
        )
    }

    /// Adds a convolution layer, with its options.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_conv2d(&mut self, name: &str, layer: &QConv2d) -> Result<()> {
        let (weights, options) = (layer.try_to_weights()?, layer.options());
        self.entries.insert(
            name,
            Entry::Conv2d(StoredLayer { weights, options }, layer.conv_options()),
        )
    }

    /// Adds a convolution layer for sequences, as one for images of one row.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_conv1d(&mut self, name: &str, layer: &QConv1d) -> Result<()> {
        self.insert_conv2d(name, &layer.0)
    }

    /// Adds a transposed convolution layer, with its options.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_conv_transpose(&mut self, name: &str, layer: &QConvTranspose) -> Result<()> {
        let (weights, options) = (layer.try_to_weights()?, layer.options());
        self.entries.insert(
            name,
            Entry::ConvTranspose(StoredLayer { weights, options }, layer.conv_options()),
        )
    }

    /// Adds a layer norm, as the tensors `NAME.weight`, `NAME.bias` and `NAME.epsilon`. The last is
    /// rounded to f32, as it is when the norm runs.
    ///
    /// ```
    /// use quantlane::{Context, LayerNorm, ModelFile, View};
    ///
    /// let cx = Context::new()?;
    /// let mut file = ModelFile::new();
    /// file.insert_layer_norm("norm", &LayerNorm::new(&cx, &View::from(&[1.0, 2.0]), None, 3.0)?)?;
    /// assert!(file.names().eq(["norm.bias", "norm.epsilon", "norm.weight"]));
    ///
    /// let y = file.layer_norm(&cx, "norm")?.forward(&cx, &View::from(&[1.0, 3.0]))?;
    /// assert_eq!(y.into_vec(), [-0.5, 1.0]);
    /// # Ok::<(), quantlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if any of the three names is taken. None is then added.
    pub fn insert_layer_norm(&mut self, name: &str, norm: &LayerNorm) -> Result<()> {
        let names = layer_norm_names(name);
        for name in &names {
            self.entries.check_free(name, std::slice::from_ref(name))?;
        }
        let vector = |values: &[f32]| {
            let copy = to_vec(&Context::PORTABLE, OP, &values.into())?;
            Entry::tensor(copy, &[values.len()])
        };
        let epsilon = [norm.epsilon() as f32];
        let tensors = [
            vector(norm.weight())?,
            vector(norm.bias())?,
            vector(&epsilon)?,
        ];
        std::iter::zip(names, tensors)
            .try_for_each(|(name, entry)| self.entries.insert(&name, entry))
    }

    /// Adds an RMS norm, as the tensors `NAME.weight` and `NAME.rms_epsilon`.
    ///
    /// # Errors
    /// As [`insert_layer_norm`](Self::insert_layer_norm).
    pub fn insert_rms_norm(&mut self, name: &str, norm: &RmsNorm) -> Result<()> {
        let [weight, epsilon] = schema::RMS_NORM.map(|suffix| format!("{name}{suffix}"));
        self.entries
            .check_free(&epsilon, std::slice::from_ref(&epsilon))?;
        self.insert_tensor(&weight, &norm.weight().into())?;
        self.insert_tensor(&epsilon, &View::from(&[norm.epsilon() as f32]))
    }

    /// Adds a table of embeddings, as the linear layer that is tied to it.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_embedding(&mut self, name: &str, table: &QEmbedding) -> Result<()> {
        let (weights, options) = (table.weights().try_clone()?, LayerOptions::new());
        self.entries
            .insert(name, Entry::Linear(StoredLayer { weights, options }, false))
    }

    /// Adds a scale and a zero point, such as those of a residual sum.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_params(&mut self, name: &str, params: QParams) -> Result<()> {
        self.entries.insert(name, Entry::Params(params))
    }

    /// Adds a copy of `tensor`, such as an embedding table.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_tensor(&mut self, name: &str, tensor: &View<f32>) -> Result<()> {
        let data = to_vec(&Context::PORTABLE, OP, tensor)?;
        self.entries
            .insert(name, Entry::tensor(data, tensor.shape())?)
    }

    /// Adds a text, such as a tokenizer or the names of classes.
    ///
    /// # Errors
    /// As [`insert_linear`](Self::insert_linear).
    pub fn insert_text(&mut self, name: &str, text: &str) -> Result<()> {
        self.entries.insert(name, Entry::Text(text.to_owned()))
    }

    /// The linear layer called `name`, packed for the instruction set of `cx`.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if there is no such entry or it is of another kind, and
    /// otherwise as [`QLinear::new`].
    pub fn linear(&self, cx: &Context, name: &str) -> Result<QLinear> {
        let Some(&Entry::Linear(ref layer, folded_norm)) = self.entries.get(name) else {
            return Err(self.entries.lacks(name, Kind::Linear));
        };
        QLinear::new(cx, &layer.weights)
            .and_then(|packed| {
                packed
                    .with_folded_norm(folded_norm)
                    .with_options(layer.options)
            })
            .map_err(about_entry(name))
    }

    /// The convolution layer called `name`, packed for the instruction set of `cx`.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if there is no such entry or it is of another kind, and
    /// otherwise as [`QConv2d::new`].
    pub fn conv2d(&self, cx: &Context, name: &str) -> Result<QConv2d> {
        let Some(Entry::Conv2d(layer, window)) = self.entries.get(name) else {
            return Err(self.entries.lacks(name, Kind::Conv2d));
        };
        QConv2d::new(cx, &layer.weights, *window)
            .and_then(|packed| packed.with_options(layer.options))
            .map_err(about_entry(name))
    }

    /// [`conv2d`](Self::conv2d), for a layer of one row.
    ///
    /// # Errors
    /// As that, and [`Format`](crate::ErrorKind::Format) if it has more.
    pub fn conv1d(&self, cx: &Context, name: &str) -> Result<QConv1d> {
        let refusal = || {
            malformed(format_args!(
                "entry `{name}` is a convolution in two dimensions"
            ))
        };
        QConv1d::of(self.conv2d(cx, name)?).ok_or_else(refusal)
    }

    /// The transposed convolution layer called `name`, packed for `cx`.
    ///
    /// # Errors
    /// As [`conv2d`](Self::conv2d).
    pub fn conv_transpose(&self, cx: &Context, name: &str) -> Result<QConvTranspose> {
        let Some(Entry::ConvTranspose(layer, window)) = self.entries.get(name) else {
            return Err(self.entries.lacks(name, Kind::ConvTranspose));
        };
        QConvTranspose::new(cx, &layer.weights, *window)
            .and_then(|packed| packed.with_options(layer.options))
            .map_err(about_entry(name))
    }

    /// The layer norm called `name`.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if one of its three tensors is missing or `NAME.epsilon` is
    /// not one number, and otherwise as [`LayerNorm::new`].
    pub fn layer_norm(&self, cx: &Context, name: &str) -> Result<LayerNorm> {
        let [weight, bias, epsilon] = layer_norm_names(name);
        let epsilon = self.number(&epsilon)?;
        LayerNorm::new(
            cx,
            &self.vector(&weight)?,
            Some(&self.vector(&bias)?),
            epsilon,
        )
        .map_err(|cause| cause.about(format_args!("layer norm `{name}`")))
    }

    /// The RMS norm called `name`.
    ///
    /// # Errors
    /// As [`layer_norm`](Self::layer_norm), for its two tensors.
    pub fn rms_norm(&self, cx: &Context, name: &str) -> Result<RmsNorm> {
        let [weight, epsilon] = schema::RMS_NORM.map(|suffix| format!("{name}{suffix}"));
        RmsNorm::new(cx, &self.vector(&weight)?, self.number(&epsilon)?)
            .map_err(|cause| cause.about(format_args!("RMS norm `{name}`")))
    }

    fn number(&self, name: &str) -> Result<f64> {
        match self.stored_tensor(name)?.view().parts().0 {
            &[value] => Ok(value.into()),
            _ => Err(malformed(format_args!("{name} is not one number"))),
        }
    }

    /// Burn has no rank 0, and reads a scalar as one feature.
    fn vector(&self, name: &str) -> Result<View<'_, f32>> {
        let tensor = self.stored_tensor(name)?.view();
        Ok(match tensor.shape() {
            [] => View::from(tensor.parts().0),
            _ => tensor,
        })
    }

    /// The weights of the linear layer called `name`, as a table of embeddings.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor).
    pub fn embedding(&self, name: &str) -> Result<QEmbedding> {
        match self.entries.get(name) {
            Some(Entry::Linear(layer, _)) => QEmbedding::new(layer.weights.try_clone()?),
            _ => Err(self.entries.lacks(name, Kind::Linear)),
        }
    }

    /// The parameters called `name`.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if there is no such entry or it is of another kind.
    pub fn params(&self, name: &str) -> Result<QParams> {
        match self.entries.get(name) {
            Some(Entry::Params(params)) => Ok(*params),
            _ => Err(self.entries.lacks(name, Kind::Params)),
        }
    }

    /// A row-major copy of the tensor called `name`.
    ///
    /// # Errors
    /// As [`params`](Self::params), and [`Allocation`](crate::ErrorKind::Allocation) if there is no
    /// room for the copy.
    pub fn tensor(&self, name: &str) -> Result<Array<f32>> {
        self.stored_tensor(name)?.try_clone(OP)
    }

    /// The text called `name`.
    ///
    /// # Errors
    /// As [`params`](Self::params).
    pub fn text(&self, name: &str) -> Result<&str> {
        match self.entries.get(name) {
            Some(Entry::Text(text)) => Ok(text),
            _ => Err(self.entries.lacks(name, Kind::Text)),
        }
    }

    /// Whether an entry of any kind is called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.get(name).is_some()
    }

    /// Drops the entry called `name`, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.entries.remove(name).is_some()
    }

    /// The names of the entries, sorted.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.iter().map(|(name, _)| name.as_str())
    }

    /// The JSON in which a quantizer has described the model, if one has. It is the manifest's `model`.
    #[doc(hidden)]
    pub fn model_json(&self) -> Option<&str> {
        self.entries.model.as_deref().map(RawValue::get)
    }

    /// Sets [`model_json`](Self::model_json).
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) unless it is JSON.
    #[doc(hidden)]
    pub fn set_model_json(&mut self, json: String) -> Result<()> {
        self.entries.model = Some(RawValue::from_string(json).map_err(malformed)?);
        Ok(())
    }

    /// The length of the saved file.
    ///
    /// # Errors
    /// As [`to_bytes`](Self::to_bytes).
    #[doc(hidden)]
    pub fn saved_len(&self) -> Result<usize> {
        let pieces = encode::serialize_entries(&self.entries)?;
        Ok(pieces.iter().map(|piece| piece.len()).sum())
    }

    /// The bytes that the tensors of the entry `name` take there.
    #[doc(hidden)]
    pub fn entry_len(&self, name: &str) -> Option<usize> {
        self.entries.get(name).map(encode::entry_bytes)
    }

    /// Removes the tensor called `name`. It is copied only if a clone of the file shares it.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor).
    #[doc(hidden)]
    pub fn take_tensor(&mut self, name: &str) -> Result<Array<f32>> {
        self.stored_tensor(name)?;
        let entry = self.entries.remove(name).expect("it was just found");
        match Arc::try_unwrap(entry) {
            Ok(Entry::Tensor(tensor)) => Ok(tensor),
            Err(shared) => match &*shared {
                Entry::Tensor(tensor) => tensor.try_clone(OP),
                _ => unreachable!("`{name}` was just found to be a tensor"),
            },
            _ => unreachable!("`{name}` was just found to be a tensor"),
        }
    }

    /// The weights of the linear or convolution layer called `name`, with no copy.
    #[doc(hidden)]
    pub fn stored_weights(&self, name: &str) -> Option<&QWeights> {
        match self.entries.get(name)? {
            Entry::Linear(layer, _) | Entry::Conv2d(layer, _) | Entry::ConvTranspose(layer, _) => {
                Some(&layer.weights)
            }
            _ => None,
        }
    }

    /// The tensor called `name`, with no copy.
    ///
    /// # Errors
    /// As [`params`](Self::params).
    #[doc(hidden)]
    pub fn stored_tensor(&self, name: &str) -> Result<&Array<f32>> {
        match self.entries.get(name) {
            Some(Entry::Tensor(tensor)) => Ok(tensor),
            _ => Err(self.entries.lacks(name, Kind::Tensor)),
        }
    }
}

impl fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = self
            .entries
            .iter()
            .map(|(name, entry)| (name, entry.kind()));
        write!(f, "{OP} ")?;
        f.debug_map().entries(kinds).finish()
    }
}

fn layer_norm_names(name: &str) -> [String; 3] {
    schema::LAYER_NORM.map(|suffix| format!("{name}{suffix}"))
}

fn about_entry(name: &str) -> impl Fn(Error) -> Error {
    move |cause| cause.about(format_args!("entry `{name}`"))
}
