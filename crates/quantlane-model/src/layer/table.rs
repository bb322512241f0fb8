//! A quantized table of embeddings, and the output layer that may be tied to it.

use std::sync::{Arc, Mutex};

use quantlane::{Context, QEmbedding, QLinear, QWeights, Result};

use crate::error::bail;
use crate::layer::observer::lock;
use crate::storable::Storable;

/// Once it has served as an output layer, it holds only that one's packed weights. Clones share them.
#[derive(Clone, Debug)]
pub struct Table(Arc<Mutex<QEmbedding>>);

impl Table {
    pub(crate) fn new(weights: QWeights) -> Result<Self> {
        // Now, and not when it first serves as an output layer.
        if let Some(&depth) = weights
            .shape()
            .last()
            .filter(|&&depth| depth > QLinear::MAX_INPUTS)
        {
            bail!(
                Shape,
                "QEmbedding",
                "a row of {depth} values is longer than {}, and its product may overflow",
                QLinear::MAX_INPUTS
            );
        }
        QEmbedding::new(weights).map(Self::from)
    }

    pub(crate) fn rows(&self) -> QEmbedding {
        lock(&self.0).clone()
    }

    /// Packs the weights on the first call, since most tables have no output layer.
    pub(crate) fn output(&self, cx: &Context) -> Result<QLinear> {
        let rows = self.rows();
        if let Some(layer) = rows.output_layer() {
            return Ok(layer.clone());
        }
        let layer = QLinear::new(cx, rows.weights())?;
        *lock(&self.0) = QEmbedding::tied(&layer);
        Ok(layer)
    }

    /// The same weights in a table that is not tied, and so has them as a file does.
    pub(crate) fn unpacked(&self) -> Result<QEmbedding> {
        let rows = self.rows();
        rows.output_layer().map_or_else(
            || Ok(rows.clone()),
            |layer| QEmbedding::new(layer.try_to_weights()?),
        )
    }

    pub(crate) fn tensor_bytes(&self) -> usize {
        let rows = self.rows();
        rows.output_layer()
            .map_or_else(|| rows.tensor_bytes(), Storable::tensor_bytes)
    }
}

impl From<QEmbedding> for Table {
    fn from(rows: QEmbedding) -> Self {
        Self(Arc::new(rows.into()))
    }
}
