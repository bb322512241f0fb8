//! Quantized ResNet and MiniLM in candle, written with Quantlane's public API alone.

pub mod bert;
pub mod resnet;

use candle_core::{DType, Result, Tensor, bail};

/// Refuses damaged weights while their name is still known.
fn check_finite(name: &str, tensor: &Tensor) -> Result<()> {
    let sum = tensor.to_dtype(DType::F32)?.sum_all()?;
    if !sum.to_scalar::<f32>()?.is_finite() {
        bail!("{name} has a weight that is not finite");
    }
    Ok(())
}
