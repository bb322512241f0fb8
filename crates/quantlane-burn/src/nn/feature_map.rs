//! What blocks pass to each other.

use std::fmt;

use burn::tensor::{Int, Tensor};
use quantlane::{Quantized, Result};
use quantlane_model::Data;

use crate::backend::Burn;
use crate::error::lift;

/// A batch of images, `[n, c, h, w]`, between blocks: floats, or u8 codes once the model is
/// calibrated and quantized. Clones share the elements.
///
/// Make one with `FeatureMap::from(tensor)`.
#[derive(Clone)]
pub struct FeatureMap(pub(super) quantlane_model::FeatureMap<Burn<4>>);

impl FeatureMap {
    quantlane_model::feature_map_methods!(Tensor<4>);

    /// Its shape.
    pub fn dims(&self) -> [usize; 4] {
        match &self.0.data {
            Data::Floats(x) => x.dims(),
            Data::Codes(x) => x.codes().dims(),
        }
    }

    /// Its codes, if it holds codes.
    pub fn to_codes(&self) -> Option<Quantized<Tensor<4, Int>>> {
        match &self.0.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(x.clone()),
        }
    }
}

impl From<Tensor<4>> for FeatureMap {
    fn from(x: Tensor<4>) -> Self {
        Self(quantlane_model::FeatureMap::new(Data::Floats(x)))
    }
}

impl From<Quantized<Tensor<4, Int>>> for FeatureMap {
    fn from(x: Quantized<Tensor<4, Int>>) -> Self {
        Self(quantlane_model::FeatureMap::new(Data::Codes(x)))
    }
}

impl fmt::Debug for FeatureMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.data {
            Data::Floats(x) => f.debug_tuple("FeatureMap").field(x).finish(),
            Data::Codes(x) => f.debug_tuple("FeatureMap").field(x).finish(),
        }
    }
}
