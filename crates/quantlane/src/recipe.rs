//! How a layer is quantized.

/// How a model's `Quantizer` treats a layer. The default suits most models.
///
/// ```
/// use quantlane::{Outliers, Recipe};
///
/// let recipe = Recipe::new().with_headroom(1.5);
/// assert_eq!(recipe.outliers, Outliers::Smooth);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// What a linear layer does about inputs that are far larger than the rest.
    pub outliers: Outliers,
    /// How a convolution's weights are rounded.
    pub rounding: Rounding,
    /// How many times wider than what calibration saw a block's range is. It is 1 by default.
    ///
    /// Raise it where a few samples miss the largest values, as in a classifier's last stage.
    /// Clipping those costs far more than coarser steps do.
    pub headroom: f32,
}

/// What a linear layer does about inputs that are far larger than the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outliers {
    /// Nothing. The layer has the bits of [`QWeights::from_float`](crate::QWeights::from_float).
    Ignore,
    /// It is [rotated](crate::WeightMethod::Rotated), which needs no samples.
    Rotate,
    /// It is smoothed and [compensated](crate::WeightMethod::Compensated) if calibration reached it, and rotated
    /// either way.
    #[default]
    Smooth,
}

/// How a convolution's weights are rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// Each to its nearest code.
    Nearest,
    /// So that the errors in a window [cancel](crate::WeightMethod::Cancelling).
    #[default]
    Cancelling,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            outliers: Outliers::default(),
            rounding: Rounding::default(),
            headroom: 1.0,
        }
    }
}

impl Recipe {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`outliers`](Self::outliers).
    #[must_use]
    pub fn with_outliers(self, outliers: Outliers) -> Self {
        Self { outliers, ..self }
    }

    /// Sets [`rounding`](Self::rounding).
    #[must_use]
    pub fn with_rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Sets [`headroom`](Self::headroom).
    #[must_use]
    pub fn with_headroom(self, headroom: f32) -> Self {
        Self { headroom, ..self }
    }
}
