//! The drop-in layers against candle-nn's, and the ways in which candle's models use them.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use quantlane_candle::nn::{self, VarBuilder, VarMap};
use quantlane_candle::{Activation, ErrorKind, Quantizer};

use super::candle::{Net, checkpoint, kind, values};
use super::error;

const CPU: &Device = &Device::Cpu;

fn input(shape: &[usize]) -> Tensor {
    checkpoint().get(shape, "input").unwrap()
}

#[test]
fn in_float_each_layer_has_the_values_and_gradients_of_candles() {
    macro_rules! same {
        ($($make:ident($($argument:expr),+) on $shape:expr;)+) => {$({
            let map = VarMap::new();
            let vb = VarBuilder::from_varmap(&map, DType::F32, CPU);
            let theirs = candle_nn::$make($($argument,)+ vb.pp("x")).unwrap();
            let ours = Quantizer::new().build(vb, |vb| nn::$make($($argument,)+ vb.pp("x"))).unwrap();
            let x = Var::from_tensor(&input(&$shape)).unwrap();
            let results = [&theirs as &dyn Module, &ours].map(|layer| {
                let y = layer.forward(&x).unwrap();
                let gradients = y.sqr().unwrap().backward().unwrap();
                let variables = map.all_vars().into_iter().chain([x.clone()]);
                (values(&y), Vec::from_iter(variables.map(|var| gradients.get(&var).map(values))))
            });
            assert!(results[0] == results[1], stringify!($make));
            assert_eq!(ours.weight().id(), theirs.weight().id());
        })+};
    }
    let one = nn::Conv1dConfig {
        padding: 2,
        dilation: 2,
        ..Default::default()
    };
    let two = nn::Conv2dConfig {
        stride: 2,
        groups: 2,
        ..Default::default()
    };
    same! {
        linear(6, 4) on [2, 3, 6];
        linear_no_bias(6, 4) on [2, 6];
        conv1d(4, 6, 3, one) on [2, 4, 7];
        conv1d_no_bias(4, 6, 3, one) on [2, 4, 7];
        conv2d(4, 6, 3, two) on [2, 4, 7, 7];
        conv2d_no_bias(4, 6, 3, two) on [2, 4, 7, 7];
        layer_norm(6, 1e-5) on [2, 6];
        layer_norm_no_bias(6, 1e-5) on [2, 6];
        rms_norm(6, 1e-5) on [2, 6];
    }
}

#[test]
fn a_model_with_variables_is_checked_and_quantized_and_then_has_no_gradient() -> Result<()> {
    let (map, mut quantizer) = (VarMap::new(), Quantizer::new());
    let vb = VarBuilder::from_varmap(&map, DType::F32, CPU);
    let (first, second) = quantizer.build(vb, |vb| {
        let block = |name| nn::conv_block(4, 4, 1, Default::default(), vb.pp(name), None);
        Ok((
            nn::conv2d(4, 4, 1, Default::default(), vb.pp("a"))?,
            [block("b")?, block("c")?],
        ))
    })?;
    let run = |x: &Tensor| {
        second[1]
            .forward(&second[0].forward(&x.apply(&first)?.into())?)?
            .to_tensor()
    };
    let x = [input(&[1, 4, 3, 3])];
    assert!(run(&x[0])?.backward()?.get(first.weight()).is_some());
    quantizer.keep_float("a")?;
    quantizer.calibrate(&x, run)?;
    quantizer.report(&x, run)?;
    quantizer.quantize()?;
    assert_eq!(
        kind(&run(&x[0])?.backward().unwrap_err()),
        ErrorKind::Gradient
    );
    Ok(())
}

/// Builds a pair of layers, and holds a loaded pair to the bits of the quantized one.
fn round_trip(
    make: impl Fn(VarBuilder) -> Result<[nn::Linear; 2]>,
) -> Result<(Vec<String>, Vec<String>)> {
    let (mut quantizer, x) = (Quantizer::new(), input(&[3, 8]));
    let run = |layers: &[nn::Linear; 2]| {
        layers
            .each_ref()
            .map(|layer| values(&layer.forward(&x).unwrap()))
    };
    let layers = quantizer.build(checkpoint(), &make)?;
    let float = run(&layers);
    let loaded = run(&Quantizer::new().load_file(quantizer.to_file()?, &make)?);
    assert!(error(&loaded.concat(), &float.concat()) < 1e-6);
    quantizer.quantize()?;
    assert!(error(&run(&layers).concat(), &float.concat()) < 0.02);
    let file = quantizer.to_file()?;
    assert_eq!(
        run(&Quantizer::new().load_file(file.clone(), &make)?),
        run(&layers)
    );
    Ok((
        quantizer.names().map(Into::into).collect(),
        file.names().map(Into::into).collect(),
    ))
}

#[test]
fn layers_made_of_tensors_save_and_load() -> Result<()> {
    let fetch = |vb: &VarBuilder, name| vb.get((8, 8), name);
    let (layers, entries) = round_trip(|vb| {
        let own = nn::Linear::new(fetch(&vb, "a.weight")?, Some(vb.get(8, "a.bias")?));
        Ok([own, nn::Linear::new(fetch(&vb, "b.weight")?.t()?, None)])
    })?;
    assert_eq!(layers, ["a", "unnamed"]);
    assert_eq!(entries, ["a", "b.weight", "unnamed"]);

    let (layers, entries) = round_trip(|vb| {
        let table = nn::embedding(8, 8, vb.pp("words"))?;
        let tied = [table.embeddings().clone(), fetch(&vb, "words.weight")?];
        Ok(tied.map(|weight| nn::Linear::new(weight, None)))
    })?;
    assert_eq!(layers, ["words"]);
    assert_eq!(entries, ["words.weight"], "fetched again, so in float");

    let (layers, entries) = round_trip(|vb| {
        let table = nn::embedding(8, 8, vb.pp("words"))?;
        Ok([None, Some(vb.get(8, "bias")?)]
            .map(|bias| nn::Linear::new(table.embeddings().clone(), bias)))
    })?;
    assert_eq!(layers, ["words", "words.tied"]);
    assert_eq!(entries, ["bias", "words", "words.tied"]);

    let (layers, entries) = round_trip(|vb| {
        nn::embedding(8, 8, vb.pp("words"))?;
        let head = nn::Linear::new(fetch(&vb, "words.weight")?, None);
        Ok([head.clone(), head])
    })?;
    assert_eq!(layers, ["words", "words.tied"]);
    assert_eq!(entries, ["words.tied", "words.weight"]);

    let pair = |vb: &VarBuilder| {
        Ok([
            nn::linear_no_bias(8, 8, vb.pp("shared"))?,
            nn::linear(8, 8, vb.pp("other"))?,
        ])
    };
    let (_, entries) =
        round_trip(|vb| nn::embedding(8, 8, vb.pp("shared")).and_then(|_| pair(&vb)))?;
    assert_eq!(entries, ["other", "shared", "shared#2"]);

    let (_, entries) = round_trip(|vb| fetch(&vb, "shared.weight").and_then(|_| pair(&vb)))?;
    assert_eq!(
        entries,
        ["other", "shared.weight"],
        "a tensor with another use stays in float"
    );
    Ok(())
}

#[test]
fn a_quantized_layer_gives_its_weights_and_keeps_the_float_type() -> Result<()> {
    let mut quantizer = Quantizer::new();
    let layer = quantizer.build(checkpoint().to_dtype(DType::F16), |vb| {
        nn::linear(70, 4, vb.pp("a"))
    })?;
    let x = input(&[3, 70]).to_dtype(DType::F16)?;
    let float = layer.forward(&x)?;
    quantizer.quantize()?;
    assert_eq!(layer.forward(&x)?.dtype(), DType::F16);
    assert!(error(&values(&layer.forward(&x)?), &values(&float)) < 0.02);
    assert!(
        error(
            &values(layer.weight()),
            &super::weights("a.weight", &[4, 70])
        ) < 0.01
    );
    let refusal = layer.forward(&input(&[3, 8])).unwrap_err();
    assert!(refusal.to_string().contains("layer `a`"), "{refusal}");
    Ok(())
}

#[test]
fn a_tensor_that_could_not_be_saved_is_refused() -> Result<()> {
    let mut quantizer = Quantizer::new();
    let kept = quantizer.build(checkpoint(), Ok)?;
    let on_a_thread = quantizer.build(checkpoint(), |vb| {
        std::thread::spawn(move || nn::linear(2, 2, vb.pp("late")))
            .join()
            .unwrap()
    });
    for refusal in [
        nn::linear(2, 2, kept.pp("late")).unwrap_err(),
        on_a_thread.unwrap_err(),
    ] {
        assert!(
            refusal
                .to_string()
                .contains("`late.weight` is fetched after"),
            "{refusal}"
        );
    }
    let large = [("ids".to_owned(), Tensor::new(&[(1i64 << 24) + 1], CPU)?)];
    quantizer.build(
        VarBuilder::from_tensors(large.into(), DType::I64, CPU),
        |vb| vb.get(1, "ids"),
    )?;
    assert_eq!(kind(&quantizer.to_file().unwrap_err()), ErrorKind::DType);
    assert_eq!(
        kind(&nn::join(Activation::Gelu, checkpoint()).unwrap_err()),
        ErrorKind::Argument
    );
    Ok(())
}

#[test]
fn the_whole_model_trains_and_needs_no_quantizer() -> Result<()> {
    let map = VarMap::new();
    let vb = VarBuilder::from_varmap(&map, DType::F32, CPU);
    let gradients = Net::new(vb, 10)?.run(0)?.sqr()?.backward()?;
    let variables = map.data().lock().unwrap();
    for name in [
        "qkv.q.weight",
        "qkv.k.weight",
        "qkv.v.bias",
        "out.weight",
        "up.bias",
        "head.weight",
    ] {
        assert!(gradients.get(&variables[name]).is_some(), "{name}");
    }
    Ok(())
}
