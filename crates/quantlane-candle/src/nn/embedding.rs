//! Tables of embeddings.

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::Activation;
use quantlane::adapter::{Layer, State};

use super::builtin::{Builtin, Form};
use super::handle::Handle;
use super::scope;
use crate::bridge::{Output, dispatch};
use crate::custom_op::apply;

/// [`candle_nn::Embedding`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Embedding {
    handle: Handle,
    hidden_size: usize,
    dtype: DType,
}

impl Embedding {
    /// A layer that looks up the rows of `embeddings`, which are `hidden_size` long.
    ///
    /// If that is the tensor `X.weight` as it was fetched, the layer is called `X`. Any other table
    /// stays in float.
    pub fn new(embeddings: Tensor, hidden_size: usize) -> Self {
        let (form, dtype) = (Form::Embedding, embeddings.dtype());
        let fits = matches!(*embeddings.dims(), [_, width] if width == hidden_size);
        let handle = if fits && scope::with(|scope| scope.is_weight(&embeddings)) == Some(true) {
            let handle = Handle::new(form, embeddings.clone(), None);
            scope::with(|scope| scope.note_table(&embeddings, &handle.layer));
            handle
        } else {
            let spec = form.spec(embeddings.dims(), false, Activation::None);
            Layer::new(
                spec,
                State::new(Some(form.assemble((embeddings, None))), None),
            )
            .into()
        };
        Self {
            handle,
            hidden_size,
            dtype,
        }
    }

    /// The float table, which the layer then holds for as long as it lives. If it was quantized
    /// before the first call, it is computed from its codes.
    ///
    /// A [`Linear`](super::Linear) that is made of it with no bias is tied to this layer: the two are
    /// quantized and saved as one. [`project`](Self::project) does the same with no float table.
    ///
    /// # Panics
    /// If there is no memory for the table.
    pub fn embeddings(&self) -> &Tensor {
        let table = &self.handle.tensors().0;
        scope::with(|scope| scope.note_table(table, &self.handle.layer));
        table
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
        layer.call(|state| match (&state.kernel, &state.float) {
            (None, Some(float)) => candle_nn::Embedding::new(float.tensors()?.0, self.hidden_size).forward(indexes),
            _ => apply("Embedding", [("indexes", indexes)], |cx, [ids]| {
                dispatch!(ids: U8 | U32 | I32 | I64 => layer.look_up(state, cx, ids).map(Output::new))
            })?
            .to_dtype(self.dtype),
        })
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
        dtype: vb.dtype(),
    })
}
