use burn::nn::LinearConfig;
use burn::tensor::{Device, Distribution, Int, Tensor};
use quantlane_burn::{QLinear, Result, ScatterMode};

fn main() -> Result<()> {
    let cpu = &Device::flex();
    let linear = LinearConfig::new(64, 32).init(cpu);
    let layer = QLinear::from_float(&linear)?; // int8 inside; f32 in and out

    let tokens = Tensor::<2>::random([5, 64], Distribution::Normal(0.0, 1.0), cpu);
    let hidden = quantlane_burn::relu(layer.forward(tokens)?)?;

    // Add each token to its sentence's row.
    let sentence = Tensor::<1, Int>::from_data([0, 0, 0, 1, 1], cpu);
    let zeros = Tensor::zeros([2, 32], cpu);
    let sums = quantlane_burn::scatter(zeros, 0, sentence, hidden, ScatterMode::Add)?;
    assert_eq!(sums.dims(), [2, 32]);
    Ok(())
}
