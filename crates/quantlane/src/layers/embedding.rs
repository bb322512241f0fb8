//! A table of embeddings in int8.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::linear::QLinear;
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
pub struct QEmbedding {
    /// Unless it is tied, they are there from the start.
    weights: Arc<OnceLock<QWeights>>,
    tied: Option<QLinear>,
}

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
        Ok(Self {
            weights: Arc::new(weights.into()),
            tied: None,
        })
    }

    /// The table of an output `layer`, which reads its rows from that one's packed weights and holds none of its own.
    #[doc(hidden)]
    pub fn tied(layer: &QLinear) -> Self {
        Self {
            weights: Arc::default(),
            tied: Some(layer.clone()),
        }
    }

    /// The layer that it is [tied](Self::tied) to, if it is.
    #[doc(hidden)]
    pub fn output_layer(&self) -> Option<&QLinear> {
        self.tied.as_ref()
    }

    /// `[rows, width]`.
    pub fn shape(&self) -> [usize; 2] {
        self.tied.as_ref().map_or_else(
            || [0, 1].map(|axis| self.weights().shape[axis]),
            QLinear::shape,
        )
    }

    /// The row of each of `ids`, as `[.., width]`. A value is `code * scale`.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) if an id is not a row's, and
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn forward<I: Index + Into<i64>>(&self, cx: &Context, ids: &View<I>) -> Result<Array<f32>> {
        let layout = Layout::dense(
            OP,
            &[ids.shape(), &self.shape()[1..]].concat(),
            Order::RowMajor,
        )?;
        let data = zeroed(OP, layout.len())?;
        let mut narrow: Vec<I> = zeroed(OP, layout.len() / self.shape()[1])?;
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
        let [rows, width] = self.shape();
        let (codes, scales, rotation) = match &self.tied {
            Some(layer) => (&[][..], &layer.scaling.scales[..], &layer.scaling.rotation),
            None => (
                &self.weights().codes[..],
                &self.weights().scales[..],
                &self.weights().rotation,
            ),
        };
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
            let mut row = zeroed(OP, if self.tied.is_some() { width } else { 0 })?;
            dispatch!(cx.level(), _simd => {
                for (out, &id) in out.chunks_exact_mut(width).zip(&ids[task * per_task..]) {
                    let codes = match &self.tied {
                        Some(layer) => {
                            layer.packed.column(id as usize, &mut row);
                            &row
                        }
                        None => &codes[id as usize * width..],
                    };
                    for (out, &code) in out.iter_mut().zip(codes) {
                        *out = f32::from(code) * scales[id as usize];
                    }
                }
            });
            rotation
                .as_ref()
                .map_or(Ok(()), |rotation| rotation.restore(cx, OP, out))
        })?;
        Ok(data)
    }

    /// The table, from which [`QLinear::new`](crate::QLinear::new) makes a tied output layer.
    ///
    /// # Panics
    /// If it is [tied](Self::tied), and there is no room for the copy that it then unpacks and keeps.
    pub fn weights(&self) -> &QWeights {
        self.weights.get_or_init(|| {
            self.tied
                .as_ref()
                .expect("it has weights or a layer")
                .to_weights()
        })
    }

    /// The memory that the codes, the scales and the bias take.
    pub fn size_in_bytes(&self) -> usize {
        let own = self.weights.get().map_or(0, |own| {
            own.codes.len() + size_of_val(&own.scales[..]) + size_of_val(&own.bias[..])
        });
        own + self.tied.as_ref().map_or(0, QLinear::size_in_bytes)
    }
}

impl fmt::Debug for QEmbedding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP).field("shape", &self.shape()).finish()
    }
}
