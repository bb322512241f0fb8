//! Ways of making a candle model that a quantizer could get wrong.

use std::collections::HashMap;

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use quantlane_candle::nn::{self, VarBuilder};
use quantlane_candle::{ErrorKind, FloatReason, ModelFile, QLinear, Quantizer};

use super::candle::{checkpoint, kind, values};

const CPU: &Device = &Device::Cpu;

fn tensor(name: &str, shape: &[usize]) -> Tensor {
    checkpoint().get(shape, name).unwrap()
}

/// A checkpoint that has only these tensors.
fn only(tensors: &[(&str, &[usize])]) -> VarBuilder<'static> {
    let tensors = tensors
        .iter()
        .map(|&(name, shape)| (name.to_owned(), tensor(name, shape)));
    VarBuilder::from_tensors(tensors.collect(), DType::F32, CPU)
}

/// Quantizes the model, and holds the reloaded one to its bits. It gives the file.
fn round_trip<M>(
    vb: VarBuilder,
    construct: impl Fn(VarBuilder) -> Result<M>,
    run: impl Fn(&M) -> Result<Tensor>,
) -> Result<ModelFile> {
    let mut quantizer = Quantizer::new();
    let model = quantizer.build(vb, &construct)?;
    let report = quantizer.report(&[()], |()| run(&model))?;
    quantizer.quantize()?;
    let (file, mut again) = (quantizer.to_file()?, Quantizer::new());
    assert_eq!(
        values(&run(&again.load_file(file.clone(), &construct)?)?),
        values(&run(&model)?)
    );
    assert!(again.to_file()?.to_bytes()? == file.to_bytes()?);
    assert_eq!(report.file_bytes, file.to_bytes()?.len());
    Ok(file)
}

#[test]
fn layers_with_no_name_never_get_each_others_weights() -> Result<()> {
    let (a, x) = (tensor("a", &[8, 8]), tensor("x", &[2, 8]));
    let (far, near) = (tensor("b", &[8, 8]), (&a + tensor("b", &[8, 8]) * 0.01)?);
    for b in [far, near] {
        for fetched in [true, false] {
            let tensors = HashMap::from([("a".to_owned(), a.clone()), ("b".to_owned(), b.clone())]);
            let construct = |vb: VarBuilder, order: [&str; 2]| {
                let weight = |name| {
                    if fetched {
                        vb.get((8, 8), name)
                    } else {
                        Ok(tensors[name].clone())
                    }
                };
                let (first, second) = (weight(order[0])?, weight(order[1])?);
                Ok([
                    nn::Linear::new(first.t()?, None),
                    nn::Linear::new(second.t()?, None),
                ])
            };
            let vb = VarBuilder::from_tensors(tensors.clone(), DType::F32, CPU);
            let file = round_trip(
                vb,
                |vb| construct(vb, ["a", "b"]),
                |[a, b]| x.apply(a)?.apply(b),
            )?;
            let refusal = Quantizer::new()
                .load_file(file, |vb| construct(vb, ["b", "a"]))
                .unwrap_err();
            assert!(
                refusal.to_string().contains("saved as `unnamed#2`"),
                "{refusal}"
            );
        }
    }
    Ok(())
}

#[test]
fn computed_weights_must_be_the_saved_ones_and_placeholders_need_not() -> Result<()> {
    let x = tensor("x", &[2, 8]);
    let construct = |vb: VarBuilder, used: usize| {
        let both = [vb.get((8, 8), "a")?, vb.get((8, 8), "b")?];
        Ok(nn::Linear::new(both[used].t()?, None))
    };
    let file = round_trip(checkpoint(), |vb| construct(vb, 0), |layer| x.apply(layer))?;
    let refusal = Quantizer::new()
        .load_file(file, |vb| construct(vb, 1))
        .unwrap_err();
    assert!(
        refusal.to_string().contains("`unnamed` has other weights"),
        "{refusal}"
    );

    let random = |_: VarBuilder| {
        Ok(nn::Linear::new(
            Tensor::randn(0f32, 1.0, (8, 8), CPU)?,
            None,
        ))
    };
    round_trip(checkpoint(), random, |layer| x.apply(layer)).map(drop)
}

#[test]
fn blocks_that_share_a_convolution_are_told_by_their_norms() -> Result<()> {
    let x = nn::FeatureMap::from(tensor("x", &[1, 2, 3, 3]));
    let construct = |vb: VarBuilder, norms: [&str; 2]| {
        let block = |norm| {
            nn::conv_block(
                2,
                2,
                1,
                Default::default(),
                vb.pp("conv"),
                Some(vb.pp(norm)),
            )
        };
        Ok([block(norms[0])?, block(norms[1])?])
    };
    let file = round_trip(
        checkpoint(),
        |vb| construct(vb, ["a", "b"]),
        |[a, b]| b.forward(&a.forward(&x)?)?.to_tensor(),
    )?;
    let refusal = Quantizer::new()
        .load_file(file, |vb| construct(vb, ["b", "a"]))
        .unwrap_err();
    assert!(
        refusal.to_string().contains("`conv#2` has the weights of"),
        "{refusal}"
    );
    Ok(())
}

#[test]
fn a_norm_beside_the_layers_is_saved_as_it_has_been_trained() -> Result<()> {
    let construct = |vb: VarBuilder| {
        Ok((
            nn::linear(4, 4, vb.pp("a"))?,
            candle_nn::batch_norm(4, 1e-5, vb.pp("norm"))?,
        ))
    };
    let (mut quantizer, x) = (Quantizer::new(), (tensor("x", &[6, 4]) + 3.0)?);
    let mut model = quantizer.build(checkpoint(), construct)?;
    // Once as built, and once more as loaded.
    for _ in 0..2 {
        let before = values(&model.1.forward_t(&x, false)?);
        model.1.forward_t(&x, true)?;
        let trained = values(&model.1.forward_t(&x, false)?);
        assert_ne!(trained, before);
        model = quantizer.load_file(quantizer.to_file()?, construct)?;
        assert_eq!(values(&model.1.forward_t(&x, false)?), trained);
    }
    Ok(())
}

#[test]
fn a_table_that_the_model_reads_has_the_same_bits_once_loaded() -> Result<()> {
    let (ids, table) = (Tensor::new(&[1u32, 5], CPU)?, |vb: VarBuilder| {
        nn::embedding(9, 8, vb.pp("words"))
    });
    let logits = |words: &nn::Embedding, table: &Tensor| words.forward(&ids)?.matmul(&table.t()?);
    let file = round_trip(checkpoint(), table, |words| {
        logits(words, words.embeddings())
    })?;
    assert!(file.names().eq(["words"]));

    let keeping = |vb: VarBuilder| table(vb).map(|words| (words.embeddings().clone(), words));
    let file = round_trip(checkpoint(), keeping, |(table, words)| logits(words, table))?;
    assert!(file.names().eq(["words", "words.weight#2"]));
    Ok(())
}

#[test]
fn a_constructor_takes_the_same_branches_on_loading() -> Result<()> {
    let x = tensor("x", &[2, 8]);
    let vb = only(&[
        ("a.weight", &[8, 8]),
        ("b.q.weight", &[8, 8]),
        ("flag", &[1]),
    ]);
    let construct = |vb: VarBuilder| {
        let a = nn::Linear::new(vb.get((8, 8), "a.weight")?, vb.get(8, "a.bias").ok());
        assert!(nn::linear_no_bias(8, 8, vb.pp("b")).is_err());
        let b = nn::fused_linear(8, [("q", 8)], false, vb.pp("b"))?;
        assert!(a.bias().is_none() && vb.contains_tensor("flag") && vb.contains_tensor("a.weight"));
        Ok((a, b))
    };
    round_trip(vb, construct, |(a, b)| {
        Ok(b.forward(&x.apply(a)?)?[0].clone())
    })
    .map(drop)
}

#[test]
fn tensors_whose_names_meet_are_all_saved() -> Result<()> {
    let x = nn::FeatureMap::from(tensor("x", &[1, 2, 3, 3]));
    let construct = |vb: VarBuilder| {
        let block = nn::conv_block(
            2,
            2,
            1,
            Default::default(),
            vb.pp("conv"),
            Some(vb.pp("norm")),
        )?;
        Ok((
            block,
            vb.get((2, 2, 1, 1), "conv.weight")?,
            vb.get(1, "conv.input_scale")?,
        ))
    };
    round_trip(checkpoint(), construct, |(block, weight, scale)| {
        block
            .forward(&x)?
            .to_tensor()?
            .conv2d(weight, 0, 1, 1, 1)?
            .broadcast_mul(scale)
    })?;

    let (shared, x) = (tensor("a", &[8, 8]), tensor("x", &[2, 8]));
    let aliases = ["a.weight", "b.weight"].map(|name| (name.to_owned(), shared.clone()));
    let construct = |vb: VarBuilder| {
        let weights = [vb.get((8, 8), "a.weight")?, vb.get((8, 8), "b.weight")?];
        Ok(weights.map(|weight| nn::Linear::new(weight, None)))
    };
    let vb = VarBuilder::from_tensors(aliases.into(), DType::F32, CPU);
    assert!(
        round_trip(vb, construct, |[a, b]| x.apply(a)?.apply(b))?
            .names()
            .eq(["a", "b"])
    );
    Ok(())
}

#[test]
fn a_folded_norm_refuses_the_same_inputs_once_saved() -> Result<()> {
    let (linear, norm) = (
        candle_nn::linear(4, 3, checkpoint())?,
        candle_nn::batch_norm(3, 1e-5, checkpoint())?,
    );
    let (layer, mut file) = (
        QLinear::from_float_with_norm(&linear, &norm)?,
        ModelFile::new(),
    );
    file.insert_linear("fc", &layer)?;
    for layer in [
        layer,
        ModelFile::from_bytes(&file.to_bytes()?)?.linear("fc")?,
    ] {
        assert_eq!(
            kind(&layer.forward(&tensor("x", &[2, 3, 4])).unwrap_err()),
            ErrorKind::Shape
        );
    }
    Ok(())
}

#[test]
fn a_float_layer_is_right_on_a_batch_whose_rows_are_not_contiguous() -> Result<()> {
    let x = Tensor::arange(0f32, 12.0, CPU)?
        .reshape((2, 2, 3))?
        .transpose(1, 2)?;
    let layer = nn::Linear::new(Tensor::new(&[[1f32, 10.0]], CPU)?, None);
    assert_eq!(
        values(&layer.forward(&x)?),
        [30.0, 41.0, 52.0, 96.0, 107.0, 118.0]
    );
    Ok(())
}

#[test]
fn the_report_says_why_each_float_stays() -> Result<()> {
    let (mut quantizer, x) = (Quantizer::new(), tensor("x", &[2, 8]));
    let layers = quantizer.build(checkpoint(), |vb| {
        let layers = ["kept", "shared", "read", "idle"]
            .map(|name| nn::linear_no_bias(8, 8, vb.pp(name)).unwrap());
        vb.get((8, 8), "shared.weight")?;
        vb.get((1000, 8), "own")?;
        layers[2].weight();
        nn::rms_norm(8, 1e-5, vb.pp("norm"))?;
        Ok(layers)
    })?;
    quantizer.keep_float("kept")?;
    let report = quantizer.report(&[()], |()| {
        layers[..3]
            .iter()
            .try_fold(x.clone(), |x, layer| x.apply(layer))
    })?;
    let floats = report
        .floats
        .iter()
        .map(|tensor| (&*tensor.name, tensor.bytes, tensor.reason));
    let expected = [
        ("own", 32_000, FloatReason::Foreign),
        ("kept.weight", 256, FloatReason::Kept),
        ("shared.weight", 256, FloatReason::Shared),
        ("read.weight#2", 256, FloatReason::Read),
        ("norm.weight", 32, FloatReason::Norm),
    ];
    assert_eq!(Vec::from_iter(floats), expected);
    let table = report.to_string();
    assert!(
        table
            .lines()
            .any(|line| line.starts_with("idle ") && line.ends_with("never ran")),
        "{table}"
    );
    Ok(())
}

#[test]
fn the_report_of_a_deep_model_takes_few_passes_and_measures_the_worst_layer() -> Result<()> {
    let (mut quantizer, x, mut passes) = (Quantizer::new(), tensor("x", &[4, 8]), 0);
    let layers = quantizer.build(checkpoint(), |vb| {
        let layer = |i| Ok(nn::Linear::new(vb.get((8, 8), &format!("{i}"))?, None));
        let mut layers = (0..3000).map(layer).collect::<Result<Vec<_>>>()?;
        // Its result is the small difference of large terms.
        layers.push(nn::Linear::new(
            (Tensor::ones((8, 8), DType::F32, CPU)? * 100.0)?,
            None,
        ));
        Ok(layers)
    })?;
    assert_eq!(quantizer.names().last(), Some("unnamed#3001"));
    let balanced = x.broadcast_sub(&(x.mean_keepdim(1)? - 0.001)?)?;
    let report = quantizer.report(&[()], |()| {
        passes += 1;
        let some = layers[..100]
            .iter()
            .map(|layer| x.apply(layer))
            .chain([balanced.apply(&layers[3000])]);
        Tensor::cat(&some.collect::<Result<Vec<_>>>()?, 0)
    })?;
    assert_eq!(passes, 3 + 64);
    let worst = report
        .layers
        .iter()
        .max_by(|a, b| a.error.total_cmp(&b.error))
        .unwrap();
    assert_eq!((&*worst.name, worst.estimated), ("unnamed#3001", false));
    assert_eq!(
        report
            .layers
            .iter()
            .filter(|row| row.estimated && row.error > 0.0)
            .count(),
        101 - 64
    );
    Ok(())
}

#[test]
fn a_quantizer_with_no_model_leaves_a_file_alone() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(file.path(), "a model")?;
    assert_eq!(
        kind(&Quantizer::new().save(file.path()).unwrap_err()),
        ErrorKind::Argument
    );
    assert_eq!(std::fs::read(file.path())?, b"a model");
    Ok(())
}
