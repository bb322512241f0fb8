use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::tensor::{Device, Distribution, Tensor};
use quantlane_burn::{Compiled, Result, compile};

fn main() -> Result<()> {
    let new_model = || TransformerEncoderConfig::new(128, 512, 4, 2).init(&Device::flex());
    let run = |model: &TransformerEncoder, x| model.forward(TransformerEncoderInput::new(x));
    let text = |tokens| Tensor::random([1, tokens, 128], Distribution::Default, &Device::flex());

    let fast = compile(new_model(), run, &[text(16)])?; // a model, how to run it, and samples

    let (path, x) = (std::env::temp_dir().join("burn-int8.safetensors"), text(40));
    fast.save(&path)?;
    let loaded = Compiled::load(&path, new_model(), run)?; // needs no float weights
    assert_eq!(loaded.forward(x.clone())?.into_data(), fast.forward(x)?.into_data());
    Ok(())
}
