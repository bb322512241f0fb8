//! The layer norm that stands between quantized layers.

use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::layer_norm::layer_norm;
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "LayerNorm";

/// [`layer_norm`] with its parameters. Clones share them.
///
/// ```
/// use quantlane::{Context, LayerNorm, View};
///
/// let cx = Context::new()?;
/// let (weight, bias) = (View::from(&[1.0f32, 2.0]), View::from(&[0.0f32, 10.0]));
/// let norm = LayerNorm::new(&cx, &weight, Some(&bias), 3.0)?;
/// assert_eq!(norm.forward(&cx, &View::from(&[1.0f32, 3.0]))?.into_vec(), [-0.5, 11.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct LayerNorm(Arc<NormParameters>);

/// `weight` and `bias` have one length, and [`layer_norm`] takes `epsilon`.
struct NormParameters {
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f64,
}

impl LayerNorm {
    /// Copies `weight` and `bias`. Without a bias, it is zero.
    ///
    /// # Errors
    /// - [`Shape`](crate::ErrorKind::Shape) unless `weight` and `bias` are both `[n]`.
    /// - [`Argument`](crate::ErrorKind::Argument) if `epsilon` is negative or not finite.
    /// - [`Allocation`](crate::ErrorKind::Allocation) if they are too large to copy.
    pub fn new(
        cx: &Context,
        weight: &View<f32>,
        bias: Option<&View<f32>>,
        epsilon: f64,
    ) -> Result<Self> {
        let &[features] = weight.shape() else {
            bail!(Shape, OP, "weight has shape {:?}, not [n]", weight.shape());
        };
        let zero = View::strided(&[0.0], 0, &[features], &[0])?;
        let bias = bias.unwrap_or(&zero);
        if bias.shape() != [features] {
            bail!(
                Shape,
                OP,
                "bias has shape {:?}, but weight has [{features}]",
                bias.shape()
            );
        }
        // An empty batch refuses the `epsilon` that any other would.
        layer_norm(cx, &View::new(&[], &[0, features])?, weight, bias, epsilon)?;
        Ok(Self(Arc::new(NormParameters {
            weight: to_vec(cx, OP, weight)?,
            bias: to_vec(cx, OP, bias)?,
            epsilon,
        })))
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., n]`, and
    /// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
    pub fn forward(&self, cx: &Context, x: &View<f32>) -> Result<Array<f32>> {
        let (weight, bias) = (View::from(&self.0.weight[..]), View::from(&self.0.bias[..]));
        layer_norm(cx, x, &weight, &bias, self.0.epsilon)
    }

    /// The memory that the weight and the bias take.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(&*self.0.weight) + size_of_val(&*self.0.bias)
    }

    /// The scale of each feature.
    pub fn weight(&self) -> &[f32] {
        &self.0.weight
    }

    /// The offset of each feature.
    pub fn bias(&self) -> &[f32] {
        &self.0.bias
    }

    /// What is added to the variance.
    pub fn epsilon(&self) -> f64 {
        self.0.epsilon
    }
}

impl fmt::Debug for LayerNorm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("features", &self.0.weight.len())
            .field("epsilon", &self.0.epsilon)
            .finish()
    }
}
