use candle_core::{DType, Device, Module, Result, Tensor};
use quantlane_candle::Quantizer;
use quantlane_candle::nn::{Sequential, VarBuilder, VarMap, linear, seq}; // in place of candle_nn

fn mlp(vb: VarBuilder) -> Result<Sequential> {
    let (up, down) = (linear(64, 256, vb.pp("up"))?, linear(256, 64, vb.pp("down"))?);
    Ok(seq().add(up).add_fn(Tensor::relu).add(down))
}

fn main() -> Result<()> {
    let weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
    let samples = [Tensor::randn(0f32, 1.0, (8, 64), &Device::Cpu)?];
    let path = std::env::temp_dir().join("candle-mlp.safetensors");

    let mut quantizer = Quantizer::new();
    let model = quantizer.build(weights, mlp)?; // runs in float, as on candle_nn
    println!("{}", quantizer.report(&samples, |x| model.forward(x))?); // each layer's error
    quantizer.quantize()?; // now it runs in int8
    quantizer.save(&path)?;

    let loaded = Quantizer::new().load(&path, mlp)?; // needs no float weights
    let answer = |model: &Sequential| model.forward(&samples[0])?.to_vec2::<f32>();
    assert_eq!(answer(&loaded)?, answer(&model)?);
    Ok(())
}
