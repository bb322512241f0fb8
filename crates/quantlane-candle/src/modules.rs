//! The activations as layers of a model.

use candle_core::{Module, Result, Tensor};

use crate::ops::relu::{leaky_relu, relu};

/// [`relu`] as a [`Module`].
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let y = Tensor::new(&[-2.0f32, 3.0], &Device::Cpu)?.apply(&quantlane_candle::Relu::new())?;
/// assert_eq!(y.to_vec1::<f32>()?, [0.0, 3.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Relu;

impl Relu {
    /// The layer, which has no parameters.
    pub fn new() -> Self {
        Self
    }
}

impl Module for Relu {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        relu(x)
    }
}

/// [`leaky_relu`] as a [`Module`].
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let layer = quantlane_candle::LeakyRelu::new(0.25);
/// let y = Tensor::new(&[-2.0f32, 3.0], &Device::Cpu)?.apply(&layer)?;
/// assert_eq!(y.to_vec1::<f32>()?, [-0.5, 3.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LeakyRelu {
    slope: f64,
}

impl LeakyRelu {
    /// A layer that multiplies negative values by `slope`. `forward` checks that it is finite.
    pub fn new(slope: f64) -> Self {
        Self { slope }
    }
}

impl Module for LeakyRelu {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        leaky_relu(x, self.slope)
    }
}
