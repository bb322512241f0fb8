use candle_core::{Device, Result, Tensor};
use candle_nn::Linear;
use quantlane_candle::{QLinear, ScatterMode};

fn main() -> Result<()> {
    let cpu = &Device::Cpu;
    let linear = Linear::new(Tensor::randn(0f32, 0.1, (32, 64), cpu)?, None);
    let layer = QLinear::from_float(&linear)?; // int8 inside; f32 in and out

    let tokens = Tensor::randn(0f32, 1.0, (5, 64), cpu)?;
    let hidden = quantlane_candle::relu(&layer.forward(&tokens)?)?;

    // Add each token to its sentence's row.
    let sentence = Tensor::new(&[0u32, 0, 0, 1, 1], cpu)?;
    let zeros = Tensor::zeros((2, 32), hidden.dtype(), cpu)?;
    let sums = quantlane_candle::scatter(&zeros, 0, &sentence, &hidden, ScatterMode::Add)?;
    assert_eq!(sums.dims(), [2, 32]);
    Ok(())
}
