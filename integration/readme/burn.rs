use burn::module::Module;
use burn::tensor::{Device, Distribution, Tensor, activation::relu};
use quantlane_burn::nn::{Linear, LinearConfig}; // in place of burn::nn
use quantlane_burn::{Quantizer, Result};

#[derive(Module, Debug)]
struct Mlp {
    up: Linear,
    down: Linear,
}

fn main() -> Result<()> {
    let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&Device::flex());
    let mlp = || Mlp { up: linear(64, 256), down: linear(256, 64) };
    let run = |mlp: &Mlp, x: &Tensor<2>| mlp.down.forward(relu(mlp.up.forward(x.clone())));
    let samples = [Tensor::random([8, 64], Distribution::Normal(0.0, 1.0), &Device::flex())];
    let path = std::env::temp_dir().join("burn-mlp.safetensors");

    let (model, mut quantizer) = (mlp(), Quantizer::new());
    quantizer.attach(&model)?;
    println!("{}", quantizer.report(&samples, |x| run(&model, x))?); // each layer's error
    quantizer.quantize()?; // now it runs in int8
    quantizer.save(&path, &model)?;

    let loaded = Quantizer::new().load(&path, mlp())?; // needs no float weights
    assert_eq!(run(&loaded, &samples[0]).into_data(), run(&model, &samples[0]).into_data());
    Ok(())
}
