//! Quantized ResNet and MiniLM in Burn, written with Quantlane's public API alone.

pub mod bert;
pub mod resnet;

/// Refuses damaged weights while their name is still known.
fn check_finite(name: &str, values: &[f32]) -> anyhow::Result<()> {
    // With no early exit, the loop is vectorized.
    let damaged = values.iter().filter(|value| !value.is_finite()).count();
    anyhow::ensure!(damaged == 0, "{name} has a weight that is not finite");
    Ok(())
}
