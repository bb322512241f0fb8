//! What version 0.1.2 saved of each kind of thing that is new in it. A file's text `answer` has the values that it gave.
//!
//! The files are never made anew.

use burn::tensor::{Device, Int, Tensor};
use candle_core::Module;
use quantlane_burn::Compiled;
use quantlane_candle::{AttentionOptions, Quantizer};
use quantlane_candle_nn::{self as nn, RNN, VarBuilder};
use quantlane_integration::stock::{Cache, Llama, UNet, floats};
use quantlane_integration::{Result, noise};

use crate::{error, values};

pub fn released<F: From<quantlane::ModelFile>>(name: &str) -> Result<(F, Vec<f32>)> {
    let folder = env!("CARGO_MANIFEST_DIR");
    let file =
        quantlane::ModelFile::load(format!("{folder}/tests/released/0.1.2-{name}.safetensors"))?;
    let answer = file.text("answer")?.split(' ').map(str::parse);
    let answer = answer.collect::<std::result::Result<_, _>>()?;
    Ok((file.into(), answer))
}

/// It has folded norms, joins and transposed convolutions.
#[test]
fn a_compiled_unet() -> Result<()> {
    let (file, answer) = released("unet")?;
    let model = Compiled::load_file(file, UNet::new(4), UNet::forward)?;
    assert_eq!(values(&model.forward(floats([1, 3, 8, 8], 0))?), answer);
    Ok(())
}

pub fn prompt() -> (Tensor<2, Int>, Cache) {
    (
        Tensor::from_data([[3, 49, 0, 7]], &Device::flex()),
        Cache::new(),
    )
}

/// It has merged layers and a tied table.
#[test]
fn a_compiled_llama() -> Result<()> {
    let (file, answer) = released("llama")?;
    let model = Compiled::load_file(file, Llama::new(&Device::flex()), Llama::forward)?;
    // Burn makes the rotary table with the platform's sine.
    assert!(error(&values(&model.forward(prompt())?.0), &answer) < 5e-3);
    Ok(())
}

/// A model on the stand-in, which gives its answer when called.
pub fn in_candle(
    vb: VarBuilder,
) -> candle_core::Result<impl Fn() -> candle_core::Result<Vec<f32>> + use<>> {
    let up = nn::conv_transpose1d(2, 3, 2, Default::default(), vb.pp("up"))?;
    let lstm = nn::lstm(8, 8, Default::default(), vb.pp("lstm"))?;
    let attention = nn::Attention::from_options(AttentionOptions::new(2));
    let x = candle_core::Tensor::from_vec(noise(&[14], 1.0, 0), (1, 2, 7), vb.device())?;
    Ok(move || {
        let y = lstm
            .states_to_tensor(&lstm.seq(&up.forward(&x)?)?)?
            .reshape((3, 8))?;
        attention
            .forward(&y, &y, &y, &[3])?
            .flatten_all()?
            .to_vec1()
    })
}

#[test]
fn integer_attention_and_the_layers_of_the_stand_in() -> Result<()> {
    let (file, answer) = released("candle")?;
    assert_eq!(Quantizer::new().load_file(file, in_candle)?()?, answer);
    Ok(())
}
