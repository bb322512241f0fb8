//! Tables of embeddings.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::Activation;
use quantlane_model::{Layer, State};

use super::builtin::{Builtin, Form};
use super::handle::Handle;
use super::scope;
use crate::backend::Candle;
use crate::error::lift;
use crate::layers::embedding::look_up;

/// [`candle_nn::Embedding`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Embedding {
    handle: Handle,
    hidden_size: usize,
}

impl Embedding {
    /// A layer that looks up the rows of `embeddings`, which are `hidden_size` long.
    ///
    /// If that is the tensor `X.weight` as it was fetched, the layer is called `X`. Any other table
    /// stays in float.
    pub fn new(embeddings: Tensor, hidden_size: usize) -> Self {
        let form = Form::Embedding;
        let fits = matches!(*embeddings.dims(), [_, width] if width == hidden_size);
        let is_weight = scope::with(|scope| scope.ledger.base(&embeddings, ".weight").is_some());
        let handle = if fits && is_weight == Some(true) {
            Handle::new(form, embeddings, None)
        } else {
            let spec = form.spec(embeddings.dims(), false, Activation::None);
            Layer::new(
                spec,
                State::in_float(Some(form.assemble((embeddings, None)))),
            )
            .into()
        };
        Self {
            handle,
            hidden_size,
        }
    }

    /// The table, which the layer then holds for as long as it lives. Once it is quantized, it is the
    /// one that its codes stand for.
    ///
    /// A [`Linear`](super::Linear) that is made of it with no bias is tied to this layer: the two are
    /// quantized and saved as one. [`project`](Self::project) does the same with no float table.
    ///
    /// # Panics
    /// If there is no memory for the table.
    pub fn embeddings(&self) -> &Tensor {
        self.handle.weight()
    }

    /// The length of a row.
    pub fn hidden_size(&self) -> usize {
        self.hidden_size
    }

    /// The output layer that is tied to the table: the product of `x` with each of its rows.
    ///
    /// # Errors
    /// Unless `x` is shaped `[.., hidden_size]`.
    pub fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.handle.forward("Embedding", x, None)
    }
}

impl Module for Embedding {
    fn forward(&self, indexes: &Tensor) -> Result<Tensor> {
        let layer = &self.handle.layer;
        lift(layer.embed::<Candle, _>(
            indexes,
            |float, ids| {
                Ok(candle_nn::Embedding::new(float.tensors()?.0, self.hidden_size).forward(ids)?)
            },
            |table, ids| {
                Ok(look_up("Embedding", ("indexes", ids), table, |cause| {
                    layer.about(cause)
                })?)
            },
        ))
    }
}

/// As [`candle_nn::embedding()`].
pub fn embedding(in_size: usize, out_size: usize, vb: VarBuilder) -> Result<Embedding> {
    let float = || -> Result<Builtin> {
        let table = candle_nn::embedding(in_size, out_size, vb.clone())?;
        Ok(Form::Embedding.assemble((table.embeddings().clone(), None)))
    };
    let handle = Handle::fetch(
        &vb,
        Form::Embedding,
        (&[in_size, out_size], false),
        Activation::None,
        float,
    )?;
    Ok(Embedding {
        handle,
        hidden_size: out_size,
    })
}
