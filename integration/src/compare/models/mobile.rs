//! An inverted-residual block. Every side takes f32 with its channels first, and gives f32 in the
//! layout that it has made.

use crate::inverted_residual::{self, CHANNELS};
use crate::noise;
use anyhow::{Error, Result};
use burn::tensor::{Device, Tensor, TensorData};
use quantlane::{ModelFile, QParams};

use super::feed::{Feed, Values};
use super::{Graphs, Ours, Workload};
use crate::compare::harness::Contender;
use crate::compare::{graphs, ways};

const SHAPE: [usize; 4] = [1, CHANNELS, 56, 56];

#[derive(Clone, Copy)]
pub struct InvertedResidual;

fn checkpoint() -> Result<ModelFile> {
    inverted_residual::checkpoint().map_err(Error::from_boxed)
}

/// Every side calibrates on it too.
fn input() -> Vec<f32> {
    noise(&SHAPE, 1.0, 7)
}

impl Workload for InvertedResidual {
    const F32_TOLERANCE: f32 = 1e-4;
    const CLASSIFIES: bool = false;

    fn min_cosine(self) -> f64 {
        // Low enough for a peer whose sums saturate.
        0.9
    }

    fn op(self) -> &'static str {
        "inverted-residual"
    }

    fn case(self) -> String {
        "24to144to24 56x56".into()
    }

    fn in_candle(self) -> Result<Ours> {
        use inverted_residual::candle::Block;
        use quantlane_candle::{Quantizer, quantize};

        let x = candle_core::Tensor::from_vec(input(), &SHAPE, &candle_core::Device::Cpu)?;
        let (mut quantizer, params) = (Quantizer::new(), QParams::u8_spanning(-1.0, 1.0)?);
        let float = Quantizer::new().load_file(checkpoint()?.into(), Block::new)?;
        let block = quantizer.load_file(checkpoint()?.into(), Block::new)?;
        let int8 = move |x: &_| block.forward(&quantize(x, params)?.into());
        // A layer gives codes only where another takes them, which the next block would.
        quantizer.calibrate([&x], |x| int8(x)?.global_avg_pool2d())?;
        quantizer.quantize()?;
        let flat = |y: candle_core::Tensor| ways::from_candle(y.flatten_from(1)?);
        let same = x.clone();
        Ok(Ours {
            int8: Contender::new("quantlane", move || Ok(int8(&x)?.to_tensor()?), flat)?,
            float: Contender::new(
                "f32",
                move || Ok(float.forward(&same.clone().into())?.to_tensor()?),
                flat,
            )?,
        })
    }

    fn in_burn(self) -> Result<Ours> {
        use inverted_residual::burn::Block;
        use quantlane_burn::{Quantizer, quantize};

        let x = Tensor::<4>::from_data(TensorData::new(input(), SHAPE), &Device::flex());
        let (mut quantizer, params) = (Quantizer::new(), QParams::u8_spanning(-1.0, 1.0)?);
        let float = Quantizer::new().load_file(checkpoint()?.into(), Block::new(&x.device())?)?;
        let block = quantizer.load_file(checkpoint()?.into(), Block::new(&x.device())?)?;
        let int8 = move |x| block.forward(&quantize(x, params)?.into());
        quantizer.calibrate([x.clone()], |x| int8(x)?.global_avg_pool2d())?;
        quantizer.quantize()?;
        let flat = |y: Tensor<4>| ways::from_burn(y.flatten::<2>(1, 3));
        let same = x.clone();
        Ok(Ours {
            int8: Contender::new("quantlane", move || Ok(int8(x.clone())?.to_tensor()?), flat)?,
            float: Contender::new(
                "f32",
                move || Ok(float.forward(&same.clone().into())?.to_tensor()?),
                flat,
            )?,
        })
    }

    fn graphs(self) -> Graphs {
        // It has no hard swish on codes, so f32 may be its fastest way.
        Graphs {
            float: "mobile-f32",
            onnxruntime: &["mobile-int8", "mobile-f32"],
            openvino: &[],
        }
    }

    /// Also leaves the weights and the input where the graphs' script reads them.
    fn feed(self) -> Result<Feed> {
        let (mut file, x) = (checkpoint()?, input());
        file.insert_tensor("x", &quantlane::View::new(&x, &SHAPE)?)?;
        file.save(graphs::folder()?.join("mobile.safetensors"))?;
        Ok(Feed {
            outputs: x.len(),
            inputs: vec![("x", Values::F32(x))],
            shape: SHAPE.to_vec(),
        })
    }
}
