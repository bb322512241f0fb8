//! The RMS norm, as a layer.

use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::ops::layer_norm::rms_norm;
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "RmsNorm";

/// [`rms_norm`] with its parameters. Clones share them.
///
/// ```
/// use quantlane::{Context, RmsNorm, View};
///
/// let cx = Context::new()?;
/// let norm = RmsNorm::new(&cx, &View::from(&[1.0f32, 3.0]), 12.0)?;
/// assert_eq!(norm.forward(&cx, &View::from(&[-2.0f32, 2.0]))?.into_vec(), [-0.5, 1.5]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct RmsNorm {
    weight: Arc<Vec<f32>>,
    epsilon: f64,
}

impl RmsNorm {
    /// Copies `weight`.
    ///
    /// # Errors
    /// As [`LayerNorm::new`](crate::LayerNorm::new).
    pub fn new(cx: &Context, weight: &View<f32>, epsilon: f64) -> Result<Self> {
        let &[features] = weight.shape() else {
            bail!(Shape, OP, "weight has shape {:?}, not [n]", weight.shape());
        };
        // An empty batch refuses the `epsilon` that any other would.
        rms_norm(cx, &View::new(&[], &[0, features])?, weight, epsilon)?;
        Ok(Self {
            weight: Arc::new(to_vec(cx, OP, weight)?),
            epsilon,
        })
    }

    /// Normalizes the last axis of `x`.
    ///
    /// # Errors
    /// As [`LayerNorm::forward`](crate::LayerNorm::forward).
    pub fn forward(&self, cx: &Context, x: &View<f32>) -> Result<Array<f32>> {
        rms_norm(cx, x, &View::from(&self.weight[..]), self.epsilon)
    }

    /// The scale of each feature.
    pub fn weight(&self) -> &[f32] {
        &self.weight
    }

    /// What is added to the mean square.
    pub fn epsilon(&self) -> f64 {
        self.epsilon
    }

    /// The memory that the weight takes.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(&self.weight[..])
    }
}

impl fmt::Debug for RmsNorm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("features", &self.weight.len())
            .field("epsilon", &self.epsilon)
            .finish()
    }
}
