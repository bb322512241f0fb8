//! What the steps need of a framework's own layer.

use quantlane::{BatchNorm, Context, QWeights, Result, View};

use crate::backend::FloatType;
use crate::error::{OP, bail, zeroed};

/// Any of a framework's own layers.
pub trait FloatLayer: Clone + Send + Sync {
    /// Lends its parameters to `read`.
    fn read<R>(&self, read: impl FnMut(&Context, Parameters) -> Result<R>) -> Result<R>;

    /// The same kind of layer with these values, laid out as [`Parameters`] has them, and no norm.
    fn with_values(
        &self,
        weight: Vec<f32>,
        bias: Option<Vec<f32>>,
        dtype: FloatType,
    ) -> Result<Self>;

    /// The type of its parameters.
    fn dtype(&self) -> FloatType;

    /// Whether it is known to give the bits that it would after [`with_values`](Self::with_values).
    /// A norm does not, and a framework's product may round by the layout of its weights.
    fn is_as_loaded(&self) -> bool;
}

/// A float layer's parameters.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    /// Shaped as its [`Spec`](crate::Spec) says.
    pub weight: &'a View<'a, f32>,
    /// One for each output.
    pub bias: Option<&'a [f32]>,
    /// The batch norm that follows it.
    pub norm: Option<BatchNorm<'a>>,
}

impl Parameters<'_> {
    /// The row-major weights and the bias with the norm folded in, if there is one.
    pub(crate) fn folded(self, cx: &Context) -> Result<Option<(Vec<f32>, Vec<f32>)>> {
        let (Some(norm), Some(&outputs)) = (self.norm, self.weight.shape().first()) else {
            return Ok(None);
        };
        let mut weight = self.weight.to_vec(cx)?;
        let mut bias = self
            .bias
            .map_or_else(|| zeroed(OP, outputs), |bias| Ok(bias.to_vec()))?;
        norm.fold_into(&mut weight, &mut bias)?;
        if let Some(i) = bias.iter().position(|bias| !bias.is_finite()) {
            bail!(
                Quantization,
                OP,
                "the batch norm of channel {i} is not finite"
            );
        }
        Ok(Some((weight, bias)))
    }

    /// Lends `read` the weights and the bias, with any norm folded in.
    pub(crate) fn with_folded<R>(
        self,
        cx: &Context,
        read: impl FnOnce(&View<f32>, Option<&[f32]>) -> Result<R>,
    ) -> Result<R> {
        match self.folded(cx)? {
            Some((weight, bias)) => read(&View::new(&weight, self.weight.shape())?, Some(&bias)),
            None => read(self.weight, self.bias),
        }
    }
}

/// The quantized weights of a transposed convolution, whose floats are `[in, out / groups, ..]`.
pub fn transposed_weights(cx: &Context, floats: Parameters, groups: usize) -> Result<QWeights> {
    let (shape, (data, offset, strides)) = (floats.weight.shape(), floats.weight.raw_parts());
    let (inputs, each) = match *shape {
        [all, each, ..] if groups > 0 && all.is_multiple_of(groups) => (all / groups, each),
        _ => bail!(
            Shape,
            "QConvTranspose",
            "weights of shape {shape:?} do not split into {groups} groups"
        ),
    };
    let grouped = [
        &[
            strides[0].wrapping_mul(inputs as isize),
            strides[1],
            strides[0],
        ],
        &strides[2..],
    ]
    .concat();
    let values = View::strided(
        data,
        offset,
        &[&[groups, each, inputs], &shape[2..]].concat(),
        &grouped,
    )?
    .to_vec(cx)?;
    let weight = View::new(&values, &[&[groups * each, inputs], &shape[2..]].concat())?;
    QWeights::from_float(cx, &weight, floats.bias, floats.norm)
}
