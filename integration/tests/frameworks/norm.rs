//! Both adapters' `LayerNorm`, and the file that they share for it.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor as BurnTensor};
use burn_nn::LayerNormConfig;
use candle_core::Device::Cpu;
use candle_core::{DType, Tensor, Var};
use quantlane::ErrorKind;

type Outcome = Result<(), Box<dyn std::error::Error>>;

const WEIGHT: [f32; 2] = [1.0, 2.0];
const BIAS: [f32; 2] = [0.0, 10.0];
const EPSILON: f64 = 3.0;
const X: [f32; 2] = [1.0, 3.0];
const Y: [f32; 2] = [-0.5, 11.0];

fn candle_kind<T>(result: candle_core::Result<T>) -> Option<ErrorKind> {
    quantlane_candle::error_kind(&result.err()?)
}

fn burn_kind<T>(result: quantlane::Result<T>) -> Option<ErrorKind> {
    Some(result.err()?.kind())
}

fn candle_norm() -> candle_core::Result<quantlane_candle::LayerNorm> {
    let (weight, bias) = (Tensor::new(&WEIGHT, &Cpu)?, Tensor::new(&BIAS, &Cpu)?);
    quantlane_candle::LayerNorm::from_float(&candle_nn::LayerNorm::new(weight, bias, EPSILON))
}

fn burn_norm(device: &Device) -> quantlane::Result<quantlane_burn::LayerNorm> {
    let mut float = LayerNormConfig::new(2).init(device);
    float.gamma = Param::from_tensor(BurnTensor::from_data(WEIGHT, device));
    float.beta = Some(Param::from_tensor(BurnTensor::from_data(BIAS, device)));
    quantlane_burn::LayerNorm::from_float(&float, EPSILON)
}

#[test]
fn both_frameworks_write_and_read_one_file() -> Outcome {
    let device = Device::flex();
    let mut from_candle = quantlane_candle::ModelFile::new();
    from_candle.insert_layer_norm("n", &candle_norm()?)?;
    let mut from_burn = quantlane_burn::ModelFile::new();
    from_burn.insert_layer_norm("n", &burn_norm(&device)?)?;
    let bytes = from_candle.to_bytes()?;
    assert_eq!(bytes, from_burn.to_bytes()?);

    let norm = quantlane_candle::ModelFile::from_bytes(&bytes)?.layer_norm("n")?;
    assert_eq!(Tensor::new(&X, &Cpu)?.apply(&norm)?.to_vec1::<f32>()?, Y);
    assert_eq!(norm.size_in_bytes(), 16);
    let norm = quantlane_burn::ModelFile::from_bytes(&bytes)?.layer_norm("n")?;
    let y = norm.forward(BurnTensor::<1>::from_data(X, &device))?;
    assert_eq!(y.into_data(), Y.into());
    assert_eq!(norm.size_in_bytes(), 16);
    Ok(())
}

#[test]
fn a_refused_norm_adds_nothing_to_a_file() -> Outcome {
    let mut file = quantlane_candle::ModelFile::new();
    file.insert_text("n.epsilon", "taken")?;
    let refused = file.insert_layer_norm("n", &candle_norm()?);
    assert_eq!(candle_kind(refused), Some(ErrorKind::Argument));
    assert!(file.names().eq(["n.epsilon"]));
    assert_eq!(candle_kind(file.layer_norm("n")), Some(ErrorKind::Format));

    let mut file = quantlane_burn::ModelFile::from_bytes(&file.to_bytes()?)?;
    let refused = file.insert_layer_norm("n", &burn_norm(&Device::flex())?);
    assert_eq!(burn_kind(refused), Some(ErrorKind::Argument));
    assert!(file.names().eq(["n.epsilon"]));
    assert_eq!(burn_kind(file.layer_norm("n")), Some(ErrorKind::Format));
    Ok(())
}

#[test]
fn candles_copies_parameters_of_any_dtype() -> Outcome {
    for dtype in [DType::F16, DType::F32, DType::F64, DType::U8] {
        let weight = Var::from_tensor(&Tensor::new(&WEIGHT, &Cpu)?.to_dtype(dtype)?)?;
        let float = candle_nn::LayerNorm::new_no_bias(weight.as_tensor().clone(), EPSILON);
        let norm = quantlane_candle::LayerNorm::from_float(&float)?;
        weight.set(&weight.zeros_like()?)?;
        let y = norm.forward(&Tensor::new(&X, &Cpu)?)?;
        assert_eq!(y.to_vec1::<f32>()?, [-0.5, 1.0]);
    }
    Ok(())
}

#[test]
fn candles_refuses_what_the_operation_does() -> Outcome {
    use ErrorKind::{Argument, Gradient, Shape};
    use candle_nn::LayerNorm as Float;
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Cpu);
    for (float, kind) in [
        (Float::rms_norm(ones(&[2])?, 0.0), Argument),
        (Float::new_no_bias(ones(&[2])?, -1.0), Argument),
        (Float::new_no_bias(ones(&[])?, 0.0), Shape),
        (Float::new_no_bias(ones(&[1, 2])?, 0.0), Shape),
        (Float::new(ones(&[2])?, ones(&[1, 2])?, 0.0), Shape),
        (Float::new(ones(&[2])?, ones(&[3])?, 0.0), Shape),
    ] {
        let refused = quantlane_candle::LayerNorm::from_float(&float);
        assert_eq!(candle_kind(refused), Some(kind), "{float:?}");
    }
    for (x, kind) in [
        (ones(&[3])?, Shape),
        (ones(&[2])?.to_dtype(DType::F64)?, ErrorKind::DType),
        (Var::new(&X, &Cpu)?.into_inner(), Gradient),
    ] {
        assert_eq!(candle_kind(candle_norm()?.forward(&x)), Some(kind));
    }
    Ok(())
}

#[test]
fn burns_is_a_module_with_nothing_to_train() -> Outcome {
    #[derive(Module, Debug)]
    struct Model {
        norm: quantlane_burn::LayerNorm,
        head: Param<BurnTensor<1>>,
    }

    let device = Device::flex().autodiff();
    let model = Model {
        norm: burn_norm(&device)?,
        head: Param::from_tensor(BurnTensor::ones([2], &device)),
    };
    assert_eq!(model.num_params(), 2);
    let x = BurnTensor::<1>::from_data(X, &device);
    let features = model.valid().norm.forward(x.clone())?;
    let gradients = (model.head.val() * features).sum().backward();
    assert_eq!(model.head.grad(&gradients).unwrap().into_data(), Y.into());

    let refusal = |x: BurnTensor<1>| burn_kind(model.norm.forward(x));
    assert_eq!(refusal(x.require_grad()), Some(ErrorKind::Gradient));
    assert_eq!(
        refusal(BurnTensor::ones([3], &device)),
        Some(ErrorKind::Shape)
    );
    Ok(())
}

#[test]
fn burns_may_have_no_bias_but_not_any_epsilon() -> Outcome {
    let device = Device::flex();
    let mut float = LayerNormConfig::new(2).init(&device);
    float.beta = None;
    let norm = quantlane_burn::LayerNorm::from_float(&float, EPSILON)?;
    let y = norm.forward(BurnTensor::<1>::from_data(X, &device))?;
    assert_eq!(y.into_data(), [-0.5f32, 0.5].into());
    let refused = quantlane_burn::LayerNorm::from_float(&float, f64::NAN);
    assert_eq!(burn_kind(refused), Some(ErrorKind::Argument));
    Ok(())
}
