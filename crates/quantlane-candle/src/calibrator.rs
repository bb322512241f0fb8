//! Calibration of static scales.

use candle_core::{Result, Tensor};

use crate::custom_op::inspect;
use crate::error::lift;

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
    quantlane_model::calibrator_methods!();

    /// Takes in the elements of `x`, which may track gradients.
    ///
    /// # Errors
    /// [`DType`](crate::ErrorKind::DType) unless `x` is f32, and as
    /// [`quantlane::Calibrator::observe`].
    pub fn observe(&mut self, x: &Tensor) -> Result<()> {
        inspect("Calibrator", ("x", x), |_, x| self.0.observe(&x.view()?))
    }
}
