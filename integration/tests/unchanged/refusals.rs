//! What cannot be compiled gets an error with its cause and the way out. No value is ever baked in.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn::module::{Module, Param};
use burn::tensor::{Device, Distribution, Int, Tensor};
use burn_nn::{EmbeddingConfig, Linear, LinearConfig};
use quantlane_burn::{Compiled, ErrorKind, Result, compile};
use quantlane_integration::stock::floats;

use crate::{assert_near, values};

fn layer() -> Linear {
    LinearConfig::new(64, 64).init(&Device::flex()).valid()
}

#[track_caller]
fn refused<T>(outcome: Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.err().expect("it was accepted");
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{:?}: {error}",
        error.kind()
    );
}

fn try_compile(
    forward: impl Fn(&Linear, Tensor<2>) -> Tensor<2> + Send + 'static,
) -> Result<Compiled<Tensor<2>, Tensor<2>>> {
    compile(
        layer(),
        Box::new(forward) as Box<dyn Fn(&Linear, Tensor<2>) -> Tensor<2> + Send>,
        &[floats([3, 64], 0)],
    )
}

#[test]
fn a_model_that_reads_values() {
    let readers: [fn(&Linear, Tensor<2>) -> Tensor<2>; 4] = [
        |layer, x| layer.forward(x.clone()) * x.max().into_scalar::<f32>(),
        |layer, x| layer.forward(x.clone()) * values(&x)[0],
        |layer, x| layer.forward(x) * values(&layer.weight.val())[0],
        |layer, x| layer.forward(x).greater_elem(0.0).argwhere().float(),
    ];
    for reader in readers {
        refused(
            try_compile(reader),
            ErrorKind::Argument,
            "reads a tensor's values",
        );
    }
}

#[test]
fn a_model_that_keeps_state() {
    let (last, calls) = (Mutex::new(None::<Tensor<2>>), AtomicUsize::new(0));
    let cached = try_compile(move |layer, x| {
        let y = layer.forward(x);
        last.lock()
            .unwrap()
            .replace(y.clone())
            .into_iter()
            .fold(y, Tensor::add)
    });
    refused(cached, ErrorKind::Argument, "keeps something between calls");
    refused(
        try_compile(move |layer, x| layer.forward(x) * calls.fetch_add(1, Relaxed) as f32),
        ErrorKind::Argument,
        "keeps something between calls",
    );
}

#[test]
fn a_tensor_from_outside_or_no_layer() {
    let outside = floats([1, 64], 0);
    refused(
        try_compile(move |layer, x| layer.forward(x) + outside.clone()),
        ErrorKind::Device,
        "not among its parameters and inputs",
    );
    refused(
        try_compile(|_, x| x.exp()),
        ErrorKind::Argument,
        "ran no linear layer",
    );
    refused(
        compile(layer(), Linear::forward::<2>, &[]),
        ErrorKind::Argument,
        "no samples",
    );
}

#[test]
fn bad_input_leaves_the_model_working() -> Result<()> {
    let compiled = try_compile(Linear::forward)?;
    refused(compiled.forward(floats([3, 63], 0)), ErrorKind::Shape, "63");
    let tracked = Tensor::ones([3, 64], &Device::flex().autodiff());
    refused(
        compiled.forward(tracked.clone().require_grad()),
        ErrorKind::Gradient,
        "an input",
    );
    assert_eq!(
        values(&compiled.forward(tracked)?),
        values(&compiled.forward(Tensor::ones([3, 64], &Device::flex()))?)
    );

    let ids = |id: i32| Tensor::<2, Int>::from_data([[0, id]], &Device::flex());
    let table = compile(
        EmbeddingConfig::new(50, 64).init(&Device::flex()),
        |table, ids| table.forward(ids),
        &[ids(1)],
    )?;
    refused(table.forward(ids(50)), ErrorKind::Index, "id 50");
    table.forward(ids(49)).map(drop)
}

#[test]
fn a_refusal_to_quantize_changes_nothing() -> Result<()> {
    let (good, x) = (layer(), floats([3, 64], 0));
    let bad = Linear {
        weight: Param::from_tensor(floats([64, 64], 1) / 0.0),
        bias: None,
    };
    let mut compiled = Compiled::new(
        [good.clone(), bad],
        |[good, bad], x: Tensor<2>| [good.forward(x.clone()), bad.forward(x.exp())],
        &x,
    )?;
    refused(compiled.quantize(), ErrorKind::Quantization, "`1`");
    assert_near(&compiled.forward(x.clone())?[0], &good.forward(x), 1e-6);
    compiled.keep_float("1")?;
    compiled.quantize()
}

#[test]
fn random_values_are_drawn_on_each_run() -> Result<()> {
    let compiled =
        try_compile(|layer, x| layer.forward(x.clone()) + x.random_like(Distribution::Default))?;
    assert_ne!(
        values(&compiled.forward(floats([3, 64], 0))?),
        values(&compiled.forward(floats([3, 64], 0))?)
    );
    Ok(())
}
