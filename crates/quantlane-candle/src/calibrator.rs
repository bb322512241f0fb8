//! Calibration of static scales.

use candle_core::{Result, Tensor};
use quantlane::QParams;

use crate::custom_op::inspect;
use crate::error::to_candle;

/// Watches the values that pass one point of a model, and picks u8 parameters for them.
///
/// Values that are not finite are ignored, and the result does not depend on order or batching.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Calibrator, QParams};
///
/// let mut calibrator = Calibrator::min_max();
/// calibrator.observe(&Tensor::new(&[-5.0f32, 1.0, 122.5], &Device::Cpu)?)?;
/// assert_eq!(calibrator.params()?, QParams::u8(0.5, 10)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Calibrator(quantlane::Calibrator);

impl Calibrator {
    /// Spans every value seen.
    pub fn min_max() -> Self {
        Self(quantlane::Calibrator::min_max())
    }

    /// Clips outliers: at 99.99, the lowest 0.01% of the values and the highest 0.01%.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless `percent` is above 50 and at most 100.
    pub fn percentile(percent: f64) -> Result<Self> {
        quantlane::Calibrator::percentile(percent)
            .map(Self)
            .map_err(to_candle)
    }

    /// Takes in the elements of `x`, which may track gradients.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) unless `x` is f32, and as
    /// [`quantlane::Calibrator::observe`].
    pub fn observe(&mut self, x: &Tensor) -> Result<()> {
        inspect("Calibrator", ("x", x), |_, x| self.0.observe(&x.view()?))
    }

    /// Parameters that span the chosen range.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) if no finite value has been seen.
    pub fn params(&self) -> Result<QParams> {
        self.0.params().map_err(to_candle)
    }
}
