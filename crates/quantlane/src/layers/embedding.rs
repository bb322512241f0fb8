//! A table of embeddings in int8.

use std::fmt;
use std::sync::Arc;

use super::weights::QWeights;
use crate::array::Array;
use crate::buffer::{reserved, zeroed};
use crate::context::Context;
use crate::element::Index;
use crate::error::{Result, bail};
use crate::layout::{Layout, Order};
use crate::simd::dispatch;
use crate::strided;
use crate::view::{View, ViewMut};

const OP: &str = "QEmbedding";

/// Rows of i8 with one scale each, looked up as f32. Clones share them.
///
/// It is made from the same [`QWeights`] as a linear layer, so a tied output layer and its table are
/// stored once: see [`ModelFile::embedding`](crate::ModelFile::embedding).
///
/// ```
/// use quantlane::{Context, QEmbedding, QWeights, View};
///
/// let table = QEmbedding::new(QWeights::new(vec![1, -2, 3, 4], &[2, 2], &[0.5, 2.0], None)?)?;
/// let rows = table.forward(&Context::new()?, &View::from(&[1u32, 0]))?;
/// assert_eq!(rows.into_vec(), [6.0, 8.0, 0.5, -1.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct QEmbedding(Arc<QWeights>);

impl QEmbedding {
    /// Takes weights shaped `[rows, width]`. A bias belongs to the output layer, and is not used. A
    /// rotation is undone as each row is looked up.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if they have another rank.
    pub fn new(weights: QWeights) -> Result<Self> {
        if weights.shape().len() != 2 {
            bail!(
                Shape,
                OP,
                "the weights have shape {:?}, not [rows, width]",
                weights.shape()
            );
        }
        Ok(Self(Arc::new(weights)))
    }

    /// The row of each of `ids`, as `[.., width]`. A value is `code * scale`.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if an id is not a row's, and
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn forward<I: Index + Into<i64>>(&self, cx: &Context, ids: &View<I>) -> Result<Array<f32>> {
        let layout = Layout::dense(
            OP,
            &[ids.shape(), &self.0.shape[1..]].concat(),
            Order::RowMajor,
        )?;
        let data = zeroed(OP, layout.len())?;
        let mut narrow: Vec<I> = zeroed(OP, layout.len() / self.0.shape[1])?;
        strided::copy(
            cx,
            OP,
            ids.source(),
            &mut ViewMut::new(&mut narrow, ids.shape())?,
        )?;
        let mut wide = reserved(OP, narrow.len())?;
        wide.extend(narrow.into_iter().map(Into::into));
        Ok(Array::from_parts(self.look_up(cx, &wide, data)?, layout))
    }

    fn look_up(&self, cx: &Context, ids: &[i64], mut data: Vec<f32>) -> Result<Vec<f32>> {
        let (weights, rows, width) = (&*self.0, self.0.shape[0], self.0.shape[1]);
        if let Some(id) = ids
            .iter()
            .find(|&&id| !usize::try_from(id).is_ok_and(|id| id < rows))
        {
            bail!(Index, OP, "id {id} is outside the table's {rows} rows");
        }
        let (workers, per_task) = (
            cx.workers_for(size_of_val(&data[..])),
            16_384usize.div_ceil(width),
        );
        cx.try_share_chunks(workers, &mut data, per_task * width, |task, out| {
            dispatch!(cx.level(), _simd => {
                for (out, &id) in out.chunks_exact_mut(width).zip(&ids[task * per_task..]) {
                    let (codes, scale) = (&weights.codes[id as usize * width..], weights.scales[id as usize]);
                    for (out, &code) in out.iter_mut().zip(codes) {
                        *out = f32::from(code) * scale;
                    }
                }
            });
            weights.rotation.as_ref().map_or(Ok(()), |rotation| rotation.restore(cx, OP, out))
        })?;
        Ok(data)
    }

    /// The table, from which [`QLinear::new`](crate::QLinear::new) makes a tied output layer.
    pub fn weights(&self) -> &QWeights {
        &self.0
    }

    /// The memory that the codes, the scales and the bias take.
    pub fn size_in_bytes(&self) -> usize {
        self.0.codes.len() + size_of_val(&self.0.scales[..]) + size_of_val(&self.0.bias[..])
    }
}

impl fmt::Debug for QEmbedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP).field("shape", &self.0.shape).finish()
    }
}
