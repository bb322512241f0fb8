//! What blocks pass to each other.

use std::fmt;

use candle_core::{Result, Tensor};
use quantlane::Quantized;
use quantlane_model::Data;

use crate::backend::Candle;
use crate::error::lift;
use crate::layers::input::operand;

/// A batch of images, `[n, c, h, w]`, between blocks: floats, or u8 codes once the model is
/// calibrated and quantized. Clones share the elements.
///
/// Make one with `FeatureMap::from(tensor)`.
#[derive(Clone)]
pub struct FeatureMap(pub(super) quantlane_model::FeatureMap<Candle>);

impl FeatureMap {
    quantlane_model::feature_map_methods!(Tensor);

    /// Its shape.
    pub fn dims(&self) -> &[usize] {
        self.stored().dims()
    }

    fn stored(&self) -> &Tensor {
        match &self.0.data {
            Data::Floats(x) => x,
            Data::Codes(x) => &x.codes().tensor,
        }
    }

    /// Its codes, if it holds codes.
    pub fn to_codes(&self) -> Option<Quantized<Tensor>> {
        match &self.0.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(Quantized::new(x.codes().tensor.clone(), *x.params())),
        }
    }
}

impl From<Tensor> for FeatureMap {
    fn from(x: Tensor) -> Self {
        Self(quantlane_model::FeatureMap::new(Data::Floats(x)))
    }
}

impl From<Quantized<Tensor>> for FeatureMap {
    fn from(x: Quantized<Tensor>) -> Self {
        Self(quantlane_model::FeatureMap::new(operand(&x)))
    }
}

impl fmt::Debug for FeatureMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FeatureMap").field(self.stored()).finish()
    }
}
