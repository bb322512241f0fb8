//! Calibration of static scales.

use burn::tensor::Tensor;
use quantlane::Result;

use crate::apply::inspect;
use crate::error::lift;

/// Watches the values that pass one point of a model, and picks u8 parameters for them.
///
/// Values that are not finite are ignored, and the result does not depend on order or batching.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::{Calibrator, QParams};
///
/// let mut calibrator = Calibrator::min_max();
/// calibrator.observe(Tensor::<1>::from_data([-5.0, 1.0, 122.5], &Device::flex()))?;
/// assert_eq!(calibrator.params()?, QParams::u8(0.5, 10)?);
/// # Ok::<(), quantlane_burn::Error>(())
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
    pub fn observe<const D: usize>(&mut self, x: Tensor<D>) -> Result<()> {
        inspect("Calibrator", &["x"], x, |_, x| self.0.observe(&x.view()?))
    }
}
