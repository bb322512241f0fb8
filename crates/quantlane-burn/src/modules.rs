//! The activations as layers of a model.

use burn::module::Module;
use burn::tensor::Tensor;
use quantlane::Result;

use crate::ops::relu::{Rectify, leaky_relu, relu};

/// [`relu`] as a layer.
///
/// ```
/// use burn::module::Module;
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::Relu;
///
/// #[derive(Module, Debug)]
/// struct Model {
///     activation: Relu,
/// }
///
/// let model = Model { activation: Relu::new() };
/// let y = model.activation.forward(Tensor::<1>::from_data([-2.0, 3.0], &Device::flex()))?;
/// assert_eq!(y.into_data(), [0.0f32, 3.0].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug, Default)]
#[non_exhaustive]
pub struct Relu;

impl Relu {
    /// Creates the layer.
    pub fn new() -> Self {
        Self
    }

    /// Applies [`relu`].
    ///
    /// # Errors
    /// As [`relu`].
    pub fn forward<T: Rectify>(&self, x: T) -> Result<T> {
        relu(x)
    }
}

/// [`leaky_relu`] as a layer.
///
/// ```
/// use burn::tensor::{Device, Tensor};
///
/// let layer = quantlane_burn::LeakyRelu::new(0.25);
/// let y = layer.forward(Tensor::<1>::from_data([-2.0, 3.0], &Device::flex()))?;
/// assert_eq!(y.into_data(), [-0.5f32, 3.0].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Module, Debug)]
pub struct LeakyRelu {
    slope: f64,
}

impl LeakyRelu {
    /// Creates the layer. [`forward`](Self::forward) checks `slope`, against its input's type.
    pub fn new(slope: f64) -> Self {
        Self { slope }
    }

    /// Applies [`leaky_relu`].
    ///
    /// # Errors
    /// As [`leaky_relu`].
    pub fn forward<const D: usize>(&self, x: Tensor<D>) -> Result<Tensor<D>> {
        leaky_relu(x, self.slope)
    }
}
