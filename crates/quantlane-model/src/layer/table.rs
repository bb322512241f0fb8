//! A quantized table of embeddings, and the output layer that may be tied to it.

use std::sync::{Arc, OnceLock};

use quantlane::{Context, QEmbedding, QLinear, QWeights, Result};

use crate::error::bail;

/// A file holds the weights once. Memory holds them twice if both uses occur, since a row cannot be
/// read back quickly from the layout that a product needs.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) rows: QEmbedding,
    output: Arc<OnceLock<QLinear>>,
}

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

    /// Packs the weights on the first call, since most tables have no output layer.
    pub(crate) fn output(&self, cx: &Context) -> Result<&QLinear> {
        if let Some(layer) = self.output.get() {
            return Ok(layer);
        }
        let layer = QLinear::new(cx, self.rows.weights())?;
        Ok(self.output.get_or_init(|| layer))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.rows.size_in_bytes() + self.output.get().map_or(0, QLinear::size_in_bytes)
    }
}

impl From<QEmbedding> for Table {
    fn from(rows: QEmbedding) -> Self {
        Self {
            rows,
            output: Arc::default(),
        }
    }
}
