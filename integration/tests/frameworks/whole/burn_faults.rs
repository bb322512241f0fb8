//! Ways of using a Burn model that a quantizer could get wrong.

use burn::module::{Module, Param};
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, DType, Device, Distribution, Int, Tensor};
use burn_store::{BurnpackStore, ModuleSnapshot};
use quantlane_burn::nn::{self, LinearConfig};
use quantlane_burn::{
    Activation, ErrorKind, FloatReason, LayerOptions, QEmbedding, QLinear, Quantizer, Result,
};

use super::burn::values;

fn linear() -> nn::Linear {
    LinearConfig::new(4, 4).init(&Device::flex())
}

fn rows() -> Tensor<2> {
    Tensor::from_data(
        [[1.0, -2.0, 0.5, 3.0], [-1.0, 0.0, 2.0, -3.0]],
        &Device::flex(),
    )
}

fn quantized<M: Module>(model: M) -> M {
    let mut quantizer = Quantizer::new();
    quantizer.attach(&model).unwrap();
    quantizer.quantize().unwrap();
    model
}

#[test]
fn a_copy_is_never_taken_for_the_model() -> Result<()> {
    let (model, mut quantizer) = (linear(), Quantizer::new());
    quantizer.attach(&model.valid())?;
    for refusal in [
        quantizer
            .report(&[rows()], |x| model.forward(x.clone()))
            .unwrap_err(),
        quantizer
            .calibrate([rows()], |x| model.forward(x))
            .unwrap_err(),
        quantizer.quantize().unwrap_err(),
    ] {
        assert!(
            refusal.to_string().contains("no attached layer can run"),
            "{refusal}"
        );
    }
    let valid = model.valid();
    quantizer.attach(&valid)?;
    quantizer.quantize()?;
    assert_eq!(
        quantizer.to_file(&model).unwrap_err().kind(),
        ErrorKind::Argument
    );
    assert!(quantizer.to_file(&valid)?.linear("unnamed").is_ok());
    Ok(())
}

#[test]
fn a_model_that_tracks_gradients_is_refused_with_its_floats() -> Result<()> {
    let (device, mut quantizer) = (Device::flex().autodiff(), Quantizer::new());
    let ours = || LinearConfig::new(4, 4).init(&device);
    let mixed = (burn_nn::LinearConfig::new(4, 4).init(&device), ours());
    quantizer.attach(&mixed)?;
    assert!(
        quantizer
            .quantize()
            .unwrap_err()
            .to_string()
            .contains("`0.weight` tracks gradients")
    );

    let pair = [ours(), ours()];
    quantizer.attach(&pair)?;
    let run = |x: &Tensor<2>| pair[1].forward(pair[0].forward(x.clone()));
    assert_eq!(
        quantizer.report(&[rows()], run).unwrap_err().kind(),
        ErrorKind::Gradient
    );
    quantizer.keep_float("0")?;
    assert_eq!(
        quantizer.quantize().unwrap_err().kind(),
        ErrorKind::Gradient
    );
    assert!(mixed.1.to_float().is_some() && pair[1].to_float().is_some());
    Ok(())
}

#[test]
fn a_record_never_changes_an_activation() -> Result<()> {
    let (plain, rectified) = (
        quantized(linear()),
        quantized(linear().with_activation(Activation::Relu)),
    );
    let refusal = rectified
        .clone()
        .try_load_record(plain.clone().into_record())
        .unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("activation none in the file, but relu"),
        "{refusal}"
    );
    assert!(
        plain
            .clone()
            .try_load_record(rectified.into_record())
            .is_err()
    );

    let by_hand = QLinear::from_float(&linear().to_float().unwrap())?;
    let rectified = by_hand
        .clone()
        .with_options(LayerOptions::new().with_activation(Activation::Relu))?;
    assert!(rectified.try_load_record(by_hand.into_record()).is_err());

    let expected = values(plain.forward(rows()).clamp_min(0.0));
    assert_eq!(
        values(plain.with_activation(Activation::Relu).forward(rows())),
        expected
    );
    Ok(())
}

#[test]
fn parts_with_no_names_are_told_by_their_widths() -> Result<()> {
    let fused = |widths: [usize; 2]| {
        nn::FusedLinear::new(widths.map(|width| LinearConfig::new(4, width).init(&Device::flex())))
    };
    let (saved, other) = (quantized(fused([2, 6])?), fused([6, 2])?);
    let refusal = Quantizer::new()
        .load_file(Quantizer::new().to_file(&saved)?, other.clone())
        .unwrap_err();
    assert!(refusal.to_string().contains("parts of [2, 6]"), "{refusal}");
    assert!(
        quantized(other)
            .try_load_record(saved.into_record())
            .is_err()
    );
    Ok(())
}

#[test]
fn a_flipped_byte_in_a_record_is_an_error() {
    let (saved, fresh) = (quantized(linear()), quantized(linear()));
    let (bytes, expected) = (
        saved.clone().into_record().into_bytes().unwrap().to_vec(),
        values(saved.forward(rows())),
    );
    // The layer's bytes: the length of its file, and the file.
    let start = bytes
        .windows(14)
        .position(|run| run == br#"{"__metadata__"#)
        .unwrap()
        - 16;
    let end = start + 8 + usize::from_le_bytes(*bytes[start..].first_chunk().unwrap());
    for at in start..end {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x21;
        let damaged = || Bytes::from_bytes_vec(damaged.clone());
        let record = || ModuleRecord::from_bytes(damaged()).unwrap();
        let refusal = fresh.clone().try_load_record(record()).unwrap_err();
        assert!(
            refusal.to_string().contains("refused by ModelFile"),
            "byte {at}: {refusal}"
        );
        let mut store = BurnpackStore::from_bytes(Some(damaged())).allow_partial(true);
        assert!(fresh.clone().load_from(&mut store).is_err(), "byte {at}");

        // Here Burn gives no error, so the layer must, until a sound record replaces it.
        let unloaded = fresh
            .clone()
            .try_load_record(record().allow_partial(true))
            .unwrap();
        assert_eq!(
            unloaded.try_forward(rows()).unwrap_err().kind(),
            ErrorKind::Format
        );
        assert!(Quantizer::new().to_file(&unloaded).is_err());
        assert_eq!(
            values(
                unloaded
                    .load_record(saved.clone().into_record())
                    .forward(rows())
            ),
            expected
        );
    }
}

#[test]
fn a_quantized_model_has_its_parameters_and_its_device() -> Result<()> {
    let model = (
        linear(),
        Some(linear()),
        vec![nn::LayerNormConfig::new(4).init(&Device::flex())],
    );
    assert_eq!(model.num_params(), 48);
    let model = quantized(model);
    assert_eq!(
        (model.num_params(), model.devices()),
        (48, vec![Device::flex()])
    );
    let by_hand = QLinear::from_float(&linear().to_float().unwrap())?;
    assert_eq!(by_hand.devices(), [Device::flex()]);
    Ok(())
}

#[test]
fn ids_may_be_of_any_integer_type() -> Result<()> {
    let float = nn::EmbeddingConfig::new(6, 4).init(&Device::flex());
    let (by_hand, table) = (
        QEmbedding::from_float(&float.to_float().unwrap())?,
        quantized(float),
    );
    let rows = |dtype| {
        let ids = Tensor::<2, Int>::from_data([[5, 0, 3]], (&Device::flex(), dtype));
        [table.forward(ids.clone()), by_hand.forward(ids).unwrap()].map(values)
    };
    for dtype in [
        DType::I8,
        DType::U8,
        DType::I16,
        DType::U16,
        DType::U32,
        DType::I64,
        DType::U64,
    ] {
        assert_eq!(rows(dtype), rows(DType::I32), "{dtype:?}");
    }
    Ok(())
}

#[test]
fn a_model_may_give_several_tensors_and_hold_burns_own_layers() -> Result<()> {
    let (model, mut quantizer) = (
        (
            linear(),
            burn_nn::LinearConfig::new(4, 100).init(&Device::flex()),
        ),
        Quantizer::new(),
    );
    let run = |x: &Tensor<2>| {
        let y = model.0.try_forward(x.clone())?;
        Ok((
            y.clone(),
            vec![Some(model.1.forward(y.clone()))],
            y.argmax(1),
        ))
    };
    quantizer.attach(&model)?;
    quantizer.calibrate(&[rows()], run)?;
    quantizer.calibrate([rows()], |x| drop(model.0.forward(x)))?;
    let report = quantizer.report(&[rows()], run)?;
    let floats = report
        .floats
        .iter()
        .map(|tensor| (&*tensor.name, tensor.bytes, tensor.reason));
    assert!(floats.eq([
        ("1.weight", 1600, FloatReason::Foreign),
        ("1.bias", 400, FloatReason::Foreign)
    ]));
    assert!(report.error > 0.0);
    assert!(
        quantizer
            .report(&[rows()], |x| drop(model.0.forward(x.clone())))
            .is_err()
    );
    Ok(())
}

#[test]
fn burns_own_linear_layer_keeps_its_bits_in_either_layout() -> Result<()> {
    for layout in [nn::LinearLayout::Row, nn::LinearLayout::Col] {
        let new = || {
            (
                linear(),
                burn_nn::LinearConfig::new(300, 70)
                    .with_layout(layout)
                    .init(&Device::flex()),
            )
        };
        let saved = new();
        let loaded = Quantizer::new().load_file(Quantizer::new().to_file(&saved)?, new())?;
        for rows in [1, 9] {
            let x = Tensor::<2>::random([rows, 300], Distribution::Default, &Device::flex());
            assert_eq!(
                values(loaded.1.forward(x.clone())),
                values(saved.1.forward(x))
            );
        }
    }
    Ok(())
}

#[test]
fn a_residual_broadcasts_and_bad_shapes_are_errors_in_both_precisions() -> Result<()> {
    let weight = Param::from_tensor(Tensor::<2>::eye(4, &Device::flex()));
    let float = nn::Linear::from(burn_nn::Linear { weight, bias: None });
    for layer in [quantized(float.clone()), float] {
        let sum = layer.forward_residual(rows(), rows().narrow(0, 0, 1))?;
        let expected = values(rows() + rows().narrow(0, 0, 1));
        assert!(super::error(&values(sum), &expected) < 0.01);
        let narrow = rows().narrow(1, 0, 3);
        for refusal in [
            layer.try_forward(narrow.clone()),
            layer.forward_residual(rows(), narrow.clone()),
            nn::Gate::new(Activation::Silu).forward(rows(), narrow),
        ] {
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Shape);
        }
    }
    Ok(())
}
