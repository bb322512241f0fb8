//! A compiled model's steps, its plans and its files.

use burn::module::{Module, Param};
use burn::tensor::activation::relu;
use burn::tensor::{Bool, Device, Int, Tensor};
use burn_nn::{Linear, LinearConfig};
use quantlane_burn::{
    Compiled, Constructed, ErrorKind, FloatReason, ModelFile, Quantizer, Result, compile,
};
use quantlane_integration::stock::{Cache, Llama, floats};

use crate::{assert_near, values};

/// The last layer is too small to gain.
fn mlp(width: usize) -> [Linear; 3] {
    [[64, width], [width, 64], [64, 4]].map(|[inputs, outputs]| Linear {
        weight: Param::from_tensor(floats([inputs, outputs], 7) * 0.1),
        bias: Some(Param::from_tensor(floats([outputs], 8) * 0.1)),
    })
}

fn forward(layers: &[Linear; 3], x: Tensor<2>) -> Tensor<2> {
    layers[2].forward(layers[1].forward(relu(layers[0].forward(x))))
}

#[test]
fn the_report_and_the_budget() -> Result<()> {
    let (model, samples) = (mlp(96).valid(), [floats([9, 64], 0)]);
    let (exact, mut compiled) = (
        forward(&model, samples[0].clone()),
        Compiled::new(model, forward, &samples[0])?,
    );
    assert_eq!(Vec::from_iter(compiled.names()), ["0", "1", "2"]);
    let report = compiled.report(&samples)?;
    assert!(
        (1e-3..0.02).contains(&report.error) && report.outside_share() < 1.0,
        "{report}"
    );
    assert!(
        report
            .floats
            .iter()
            .any(|tensor| tensor.reason == FloatReason::Small),
        "{report}"
    );

    let budget = report.error * 0.9;
    assert!(
        compiled
            .meet_budget(budget, &samples)?
            .layers
            .iter()
            .any(|row| row.kept_float && row.name != "2")
    );
    compiled.quantize()?;
    assert_near(
        &compiled.forward(samples[0].clone())?,
        &exact,
        budget as f32,
    );
    assert_eq!(compiled.quantize().unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn the_floats_are_freed() -> Result<()> {
    let model = mlp(96).valid();
    let (mut compiled, [first, _, small]) = (
        Compiled::new(model.clone(), forward, &floats([1, 64], 0))?,
        model,
    );
    let (weights, before) = (
        [first, small].map(|layer| layer.weight.consume().1),
        compiled.size_in_bytes(),
    );
    assert_eq!(weights.each_ref().map(Tensor::can_mut), [false; 2]);
    compiled.quantize()?;
    assert_eq!(weights.each_ref().map(Tensor::can_mut), [true; 2]);
    assert!(compiled.size_in_bytes() < before / 2);
    Ok(())
}

#[test]
fn threads_share_a_bounded_cache_of_plans() -> Result<()> {
    let compiled = compile(mlp(96), forward, &[floats([9, 64], 0)])?.with_plan_limit(3);
    let (x, compiled) = (floats([12, 64], 1), &compiled);
    let whole = values(&compiled.forward(x.clone())?);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for rows in (0..=12).chain([5, 5]) {
                    let y = compiled.forward(x.clone().slice(0..rows)).unwrap();
                    // The small layer's product is Burn's.
                    assert!(crate::error(&values(&y), &whole[..4 * rows]) < 1e-5);
                }
            });
        }
    });
    assert_eq!(compiled.plan_count(), 3);
    Ok(())
}

#[test]
fn inputs_and_outputs_of_any_kind() -> Result<()> {
    type Input = (Tensor<3>, Option<Tensor<1, Int>>, Tensor<2, Bool>, usize);
    let run = |layers: &[Linear; 3], (x, rows, mask, step): Input| {
        let x = rows
            .into_iter()
            .fold(x.flatten::<2>(0, 1), |x, rows| x.select(0, rows));
        let y = forward(layers, x.clone()).mask_fill(mask.clone(), step as f32);
        (y, x.argmax(1), vec![mask.bool_not()], step + 1)
    };
    let (model, device) = (mlp(96).valid(), Device::flex());
    let input = |rows: bool, step| {
        (
            floats([2, 3, 64], 0),
            rows.then(|| Tensor::from_data([5, 0], &device)),
            Tensor::from_data([[true, false, false, true]], &device),
            step,
        )
    };
    let compiled = compile(model.clone(), run, &[input(false, 0)])?;
    for x in [input(false, 0), input(true, 0), input(true, 2)] {
        let (found, exact) = (compiled.forward(x.clone())?, run(&model, x));
        assert_near(&found.0, &exact.0, 0.03);
        assert_eq!(
            (found.1.to_data(), found.2[0].to_data(), found.3),
            (exact.1.to_data(), exact.2[0].to_data(), exact.3)
        );
    }
    Ok(())
}

#[test]
fn a_decoder_takes_and_returns_its_cache() -> Result<()> {
    let (model, ids) = (
        Llama::new(&Device::flex()).valid(),
        Tensor::<2, Int>::from_data([[3, 49, 0, 7, 7, 21], [1, 2, 3, 4, 5, 6]], &Device::flex()),
    );
    let (exact, _) = model.forward((ids.clone(), Cache::new()));
    let compiled = compile(
        model,
        Llama::forward,
        &[(ids.clone().narrow(1, 0, 3), Cache::new())],
    )?;
    let loaded = Compiled::load_file(
        compiled.to_file()?,
        Llama::new(&Device::flex()),
        Llama::forward,
    )?;
    let (mut cache, mut parts) = (Cache::new(), Vec::new());
    for (start, len) in [(0, 3), (3, 1), (4, 2)] {
        let (logits, next) = loaded.forward((ids.clone().narrow(1, start, len), cache))?;
        parts.push(logits);
        cache = next;
    }
    let (whole, pieces) = (
        compiled.forward((ids, Cache::new()))?.0,
        Tensor::cat(parts, 1),
    );
    assert_near(&whole, &exact, 0.03);
    assert_near(&pieces, &exact, 0.03);
    assert_eq!(cache[1][0].dims(), [2, 2, 6, 16]);
    Ok(())
}

#[derive(Module, Debug)]
struct Stored {
    layer: Linear,
    #[module(skip)]
    device: Device,
}

#[test]
fn a_model_that_stores_its_device() -> Result<()> {
    let new = |device: &Device| Stored {
        layer: LinearConfig::new(64, 64).init(device),
        device: device.clone(),
    };
    let run = |model: &Stored, x: Tensor<2>| {
        model.layer.forward(x)
            + Tensor::<1, Int>::arange(0..64, &model.device)
                .float()
                .unsqueeze()
                / 64.0
    };
    let (model, x) = (new(&Device::flex()).valid(), [floats([3, 64], 0)]);
    let error = compile(model.clone(), run, &x).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Device && error.to_string().contains("`Constructed`"),
        "{error}"
    );
    let compiled = compile(Constructed::new(model.clone(), new), run, &x)?;
    assert_near(
        &compiled.forward(x[0].clone())?,
        &run(&model, x[0].clone()),
        0.02,
    );
    Ok(())
}

#[test]
fn a_file_loads_only_into_its_own_model() -> Result<()> {
    let file = compile(mlp(96), forward, &[floats([9, 64], 0)])?.to_file()?;
    let refusal = |error: quantlane_burn::Error, text: &str| {
        assert!(error.to_string().contains(text), "{error}")
    };
    refusal(
        Compiled::load_file(file.clone(), mlp(80), forward).unwrap_err(),
        "`0.bias` is [96]",
    );
    let first = |layers: &Vec<Linear>, x: Tensor<2>| layers[0].forward(x);
    refusal(
        Compiled::load_file(file.clone(), mlp(96)[..2].to_vec(), first).unwrap_err(),
        "no place for the file's `2.bias`",
    );
    refusal(
        Compiled::load_file(ModelFile::new(), mlp(96), forward).unwrap_err(),
        "no compiled model's",
    );
    refusal(
        Quantizer::new()
            .load_file(file, mlp(96).map(quantlane_burn::nn::Linear::from))
            .unwrap_err(),
        "compiled",
    );
    Ok(())
}
