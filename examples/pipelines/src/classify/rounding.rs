//! Rounding a convolution's weights so that their errors cancel.

use anyhow::{Result, ensure};
use quantlane::{Context, QWeights, View, WeightMethod};

use super::ConvSpec;

/// Quantizes the row-major `weights` of the convolution `spec` by [`WeightMethod::Cancelling`].
///
/// # Errors
/// If a weight or a bias is not finite, or their numbers do not fit `spec`.
pub fn round_filters(spec: &ConvSpec, weights: &[f32], bias: Option<&[f32]>) -> Result<QWeights> {
    ensure!(
        weights
            .iter()
            .chain(bias.unwrap_or_default())
            .all(|value| value.is_finite()),
        "{} or {} has a weight that is not finite",
        spec.name,
        spec.norm
    );
    let (weights, method) = (View::new(weights, &spec.shape())?, WeightMethod::Cancelling);
    Ok(QWeights::from_float_by(
        &Context::new()?,
        &weights,
        bias,
        method,
    )?)
}
