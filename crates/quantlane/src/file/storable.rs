//! Any layer in and out of a file, for an adapter whose framework has records of its own.

use std::fmt::Debug;

use super::ModelFile;
use super::entries::OP;
use crate::activation::Activation;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layers::{LayerNorm, LayerOptions, QConv1d, QConv2d, QEmbedding, QLinear, RmsNorm};

/// A layer that a file can hold.
pub trait Storable: Clone + Debug + Send + Sync + 'static {
    /// The bytes of its weights, scales and bias in a file.
    fn tensor_bytes(&self) -> usize;

    /// Adds it to `file`.
    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()>;

    /// The layer of its kind in `file`, unless that cannot stand in for this one.
    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self>;
}

/// A byte for each weight, and two floats for each output channel.
fn layer_bytes(shape: &[usize]) -> usize {
    shape.iter().product::<usize>() + shape[0] * size_of::<[f32; 2]>()
}

/// A layer with no activation takes the stored one's, as it takes its other options.
fn check_fit(stored: (&[usize], LayerOptions), own: (&[usize], LayerOptions)) -> Result<()> {
    let (found, wanted) = (stored.0, own.0);
    if found != wanted {
        bail!(
            Shape,
            OP,
            "the stored layer has shape {found:?}, not {wanted:?}"
        );
    }
    let (found, wanted) = (stored.1.activation, own.1.activation);
    if found != wanted && wanted != Activation::None {
        bail!(
            Shape,
            OP,
            "the stored layer has activation {found:?}, not {wanted:?}"
        );
    }
    Ok(())
}

impl Storable for QLinear {
    fn tensor_bytes(&self) -> usize {
        layer_bytes(&self.shape()) + self.input_factors().map_or(0, size_of_val)
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_linear(name, self)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        let mut stored = file.linear(cx, name)?;
        check_fit(
            (&stored.shape(), stored.options()),
            (&self.shape(), self.options()),
        )?;
        // Earlier releases did not store this.
        stored.folded_norm |= self.folded_norm;
        Ok(stored)
    }
}

impl Storable for QConv2d {
    fn tensor_bytes(&self) -> usize {
        layer_bytes(&self.shape())
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_conv2d(name, self)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        let stored = file.conv2d(cx, name)?;
        check_fit(
            (&stored.shape(), stored.options()),
            (&self.shape(), self.options()),
        )?;
        Ok(stored)
    }
}

impl Storable for LayerNorm {
    fn tensor_bytes(&self) -> usize {
        self.size_in_bytes()
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_layer_norm(name, self)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        file.layer_norm(cx, name)
    }
}

impl Storable for QConv1d {
    fn tensor_bytes(&self) -> usize {
        self.0.tensor_bytes()
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_conv1d(name, self)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        let stored = file.conv1d(cx, name)?;
        check_fit(
            (&stored.0.shape(), stored.options()),
            (&self.0.shape(), self.options()),
        )?;
        Ok(stored)
    }
}

impl Storable for RmsNorm {
    fn tensor_bytes(&self) -> usize {
        self.size_in_bytes()
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_rms_norm(name, self)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        file.rms_norm(cx, name)
    }
}

impl Storable for QEmbedding {
    fn tensor_bytes(&self) -> usize {
        let factors = self
            .weights()
            .rotation
            .as_ref()
            .and_then(|rotation| rotation.factors());
        self.size_in_bytes() + factors.map_or(0, size_of_val)
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        file.insert_embedding(name, self)
    }

    fn replaced_from(&self, _: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        let (stored, options) = (file.embedding(name)?, LayerOptions::new());
        check_fit(
            (stored.weights().shape(), options),
            (self.weights().shape(), options),
        )?;
        Ok(stored)
    }
}
