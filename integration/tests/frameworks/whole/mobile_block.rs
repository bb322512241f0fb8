//! An inverted-residual block with squeeze-and-excite stays in u8, in both frameworks.

use burn::tensor::{Device, Tensor, TensorData};
use quantlane::QParams;
use quantlane_integration::inverted_residual::{self, CHANNELS, checkpoint};
use quantlane_integration::pairs::Output;
use quantlane_integration::{Result, noise};

use super::error;

const SHAPE: [usize; 4] = [1, CHANNELS, 9, 11];

#[test]
fn every_step_is_in_u8_with_the_same_bits() -> Result<()> {
    macro_rules! answers {
        ($adapter:ident, $network:expr, $codes:expr) => {{
            let mut quantizer = $adapter::Quantizer::new();
            let (block, codes) = (quantizer.load_file(checkpoint()?.into(), $network)?, $codes);
            let x = |seed| codes(noise(&SHAPE, 1.0, seed)).into();
            let (_, float) = block.forward(&x(9))?.to_tensor()?.read()?;
            quantizer.calibrate(0..8, |seed| block.forward(&x(seed))?.global_avg_pool2d())?;
            quantizer.quantize()?;
            assert_eq!(
                block.steps(&x(9))?.map(|step| step.is_quantized()),
                [true; 7]
            );
            let (_, int8) = block.forward(&x(9))?.to_tensor()?.read()?;
            assert!(error(&int8, &float) < 0.04, "{}", error(&int8, &float));
            (float, int8)
        }};
    }
    let (params, device) = (QParams::u8_spanning(-1.0, 1.0)?, Device::flex());
    let in_candle = answers!(
        quantlane_candle,
        inverted_residual::candle::Block::new,
        |values| {
            let x =
                candle_core::Tensor::from_vec(values, &SHAPE, &candle_core::Device::Cpu).unwrap();
            quantlane_candle::quantize(&x, params).unwrap()
        }
    );
    let in_burn = answers!(
        quantlane_burn,
        inverted_residual::burn::Block::new(&device)?,
        |values| {
            let x = Tensor::<4>::from_data(TensorData::new(values, SHAPE), &device);
            quantlane_burn::quantize(x, params).unwrap()
        }
    );
    assert!(error(&in_candle.0, &in_burn.0) < 1e-5);
    assert_eq!(in_candle.1, in_burn.1);
    Ok(())
}
