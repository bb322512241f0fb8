//! A table of embeddings in int8.

use burn::module::Module;
use burn::tensor::{DType, Int, IntDType, Tensor};
use burn_nn::Embedding;
use quantlane::{Error, QWeights, Result};
use quantlane_model::Holder;

use super::record::Recorded;
use crate::apply::apply_unary;
use crate::operand::with_element;
use crate::weights::fold_and_quantize;

const OP: &str = "QEmbedding";

/// An [`Embedding`] with rows of i8 and one scale each, [for inference](crate#layers). Clones share
/// them.
///
/// ```
/// use burn::module::Param;
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{QEmbedding, QLinear};
///
/// let weight = Param::from_tensor(Tensor::from_data([[127., -2.], [0., 254.]], &Device::flex()));
/// let words = QEmbedding::from_float(&burn_nn::Embedding { weight })?;
/// let rows = words.forward(Tensor::from_data([[1]], &Device::flex()))?;
/// assert_eq!(rows.to_data(), [[[0f32, 254.]]].into());
/// let tied = QLinear::from_weights(words.weights())?;
/// assert_eq!(tied.forward(rows)?.dims(), [1, 1, 2]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct QEmbedding {
    pub(crate) kernel: Recorded<quantlane::QEmbedding>,
}

impl QEmbedding {
    /// Quantizes a float table, so that each row's largest value becomes ±127.
    ///
    /// # Errors
    /// As [`QLinear::from_float`](crate::QLinear::from_float).
    pub fn from_float(table: &Embedding) -> Result<Self> {
        Self::from_weights(fold_and_quantize(OP, table.weight.val(), None, None)?)
    }

    /// Takes weights that are already quantized, shaped `[rows, width]`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank.
    pub fn from_weights(weights: QWeights) -> Result<Self> {
        Ok(Self {
            kernel: quantlane::QEmbedding::new(weights)?.into(),
        })
    }

    /// The row of each of `ids`, as f32 `[batch, tokens, width]`.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if an id is not a row's.
    pub fn forward(&self, ids: Tensor<2, Int>) -> Result<Tensor<3>> {
        look_up(OP, &["ids"], ids, self.kernel.get()?, |cause| cause)
    }

    /// The table, from which [`QLinear::from_weights`](crate::QLinear::from_weights) makes a tied
    /// output layer. A file needs only one of the two.
    pub fn weights(&self) -> &QWeights {
        self.kernel.layer.weights()
    }

    /// The memory that the codes and the scales take.
    pub fn size_in_bytes(&self) -> usize {
        self.kernel.layer.size_in_bytes()
    }
}

/// The rows of `table` at `ids`, whose integers may be of any type. `about` adds to an error.
pub(crate) fn look_up(
    op: &'static str,
    name: &'static [&'static str; 1],
    ids: Tensor<2, Int>,
    table: &quantlane::QEmbedding,
    about: impl Fn(Error) -> Error,
) -> Result<Tensor<3>> {
    let ids = match ids.dtype() {
        DType::U8 | DType::U32 | DType::I32 => ids,
        _ => ids.cast(IntDType::I64),
    };
    apply_unary(
        op,
        name,
        ids.unsqueeze_dim::<3>(2),
        |cx, ids| with_element!(ids, I in [u8, u32, i32, i64] => table.forward(cx, &ids.view_without_last::<I>()?).map_err(&about)),
    )
}
