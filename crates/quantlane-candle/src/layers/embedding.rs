//! A table of embeddings in int8.

use candle_core::{Module, Result, Tensor};
use candle_nn::Embedding;
use quantlane::{Error, QWeights};

use crate::bridge::{Output, dispatch};
use crate::custom_op::{Named, apply};
use crate::error::to_candle;
use crate::weights::fold_and_quantize;

const OP: &str = "QEmbedding";

/// An [`Embedding`] with rows of i8 and one scale each, [for inference](crate#layers). Clones share
/// them.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{QEmbedding, QLinear};
///
/// let table = Tensor::new(&[[127f32, -2.], [0., 254.]], &Device::Cpu)?;
/// let words = QEmbedding::from_float(&candle_nn::Embedding::new(table, 2))?;
/// let rows = words.forward(&Tensor::new(&[1u32], &Device::Cpu)?)?;
/// assert_eq!(rows.to_vec2::<f32>()?, [[0.0, 254.0]]);
/// let tied = QLinear::from_weights(words.weights())?;
/// assert_eq!(tied.forward(&rows)?.dims(), [1, 2]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QEmbedding {
    pub(crate) kernel: quantlane::QEmbedding,
}

impl QEmbedding {
    /// Quantizes a float table, so that each row's largest value becomes ±127.
    ///
    /// # Errors
    /// As [`QLinear::from_float`](crate::QLinear::from_float).
    pub fn from_float(table: &Embedding) -> Result<Self> {
        Self::from_weights(fold_and_quantize(OP, table.embeddings(), None, None)?)
    }

    /// Takes weights that are already quantized, shaped `[rows, width]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank.
    pub fn from_weights(weights: QWeights) -> Result<Self> {
        Ok(Self {
            kernel: quantlane::QEmbedding::new(weights).map_err(to_candle)?,
        })
    }

    /// The row of each of `ids`, as f32 `[.., width]`.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if an id is not a row's, and
    /// [`DType`](crate::ErrorKind::DType) unless they are u8, u32, i32 or i64.
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        look_up(OP, ("ids", ids), &self.kernel, |cause| cause)
    }

    /// The table, from which [`QLinear::from_weights`](crate::QLinear::from_weights) makes a tied
    /// output layer. A file needs only one of the two.
    pub fn weights(&self) -> &QWeights {
        self.kernel.weights()
    }

    /// The memory that the codes and the scales take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.size_in_bytes()
    }
}

impl Module for QEmbedding {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        Self::forward(self, ids)
    }
}

/// The rows of `table` at `ids`. `about` adds to an error.
pub(crate) fn look_up(
    op: &'static str,
    ids: Named,
    table: &quantlane::QEmbedding,
    about: impl Fn(Error) -> Error,
) -> Result<Tensor> {
    apply(
        op,
        [ids],
        |cx, [ids]| dispatch!(ids: U8 | U32 | I32 | I64 => table.forward(cx, ids).map(Output::new).map_err(&about)),
    )
}
