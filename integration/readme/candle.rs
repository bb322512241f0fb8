use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::quantlane::Quantizer;
use candle_nn::{Activation, Sequential, VarBuilder, VarMap, linear, seq};

fn mlp(vb: VarBuilder) -> Result<Sequential> {
    let (up, down) = (linear(64, 256, vb.pp("up"))?, linear(256, 64, vb.pp("down"))?);
    Ok(seq().add(up).add(Activation::Gelu).add(down))
}

fn main() -> Result<()> {
    let weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
    let mut quantizer = Quantizer::new();
    let model = quantizer.build(weights, mlp)?; // the model's own constructor
    quantizer.quantize()?; // now it runs in int8

    let path = std::env::temp_dir().join("candle-int8.safetensors");
    quantizer.save(&path)?;
    let loaded = Quantizer::new().load(&path, mlp)?; // needs no float weights
    let x = Tensor::randn(0f32, 1.0, (8, 64), &Device::Cpu)?;
    assert_eq!(loaded.forward(&x)?.to_vec2::<f32>()?, model.forward(&x)?.to_vec2::<f32>()?);
    Ok(())
}
