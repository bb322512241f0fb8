//! The drop-in layers against Burn's, and the ways in which Burn's models use them.

use burn::module::{Module, Param};
use burn::tensor::{Bool, Device, Distribution, Int, Tensor};
use quantlane_burn::nn::LinearLayout::{Col, Row};
use quantlane_burn::nn::{self, LinearConfig};
use quantlane_burn::{Activation, ErrorKind, Quantizer, Result};

use super::burn::{Checkpoint, Net, answer, build, to_file, values};
use super::error;

#[test]
fn in_float_each_layer_has_the_records_values_and_gradients_of_burns() {
    let device = Device::flex().autodiff();
    macro_rules! same {
        ($($($config:ident)::+($($argument:expr),+) $(.$with:ident($value:expr))* has $weight:ident on $shape:expr;)+) => {$({
            let theirs = burn_nn::$($config)::+::new($($argument),+)$(.$with($value))*.init(&device);
            let theirs = theirs.map(&mut Checkpoint::default());
            let ours = nn::$($config)::+::new($($argument),+)$(.$with($value))*.init(&device);
            let ours = ours.load_record(theirs.clone().into_record());
            assert_eq!(Module::num_params(&ours), theirs.num_params());
            let x = Tensor::<{ $shape.len() }>::random($shape, Distribution::Default, &device);
            let (y, expected) = (ours.forward(x.clone()), theirs.forward(x));
            assert_eq!(values(y.clone()), values(expected.clone()));
            let found = ours.to_float().unwrap().$weight.grad(&y.square().sum().backward());
            let expected = theirs.$weight.grad(&expected.square().sum().backward());
            assert_eq!(values(found.unwrap()), values(expected.unwrap()));
        })+};
    }
    same! {
        LinearConfig(6, 4) has weight on [2, 3, 6];
        LinearConfig(6, 4).with_layout(Col).with_bias(false) has weight on [2, 6];
        conv::Conv1dConfig(4, 6, 3).with_dilation(2) has weight on [2, 4, 7];
        conv::Conv2dConfig([4, 6], [3, 2]).with_groups(2).with_stride([2, 1]) has weight on [2, 4, 7, 7];
        LayerNormConfig(6).with_epsilon(0.1) has gamma on [2, 6];
    }
}

#[test]
fn a_clone_is_another_model_and_a_mapped_model_is_the_same() -> Result<()> {
    let mut quantizer = Quantizer::new();
    let net = build(&mut quantizer, 100);
    let (copy, float) = (net.clone(), answer(&net, 1));
    let net = net.no_grad().to_device(&Device::flex());
    quantizer.quantize()?;
    assert_eq!(answer(&copy, 1), float);
    assert_ne!(answer(&net, 1), float);
    assert_eq!(answer(&net.valid(), 1), answer(&net, 1));
    assert!(net.to_string().contains("quantized: true"), "{net}");
    Ok(())
}

#[test]
fn a_record_keeps_a_quantized_model() -> Result<()> {
    let calibrated = |seeds| {
        let mut quantizer = Quantizer::new();
        let net = build(&mut quantizer, 100);
        quantizer.calibrate::<u64, _>(seeds, |seed| net.run(seed))?;
        quantizer.quantize().map(|()| net)
    };
    let (net, other) = (calibrated(0..4)?, calibrated(4..5)?);
    assert_ne!(answer(&other, 1), answer(&net, 1));
    assert_eq!(
        answer(&other.load_record(net.clone().into_record()), 1),
        answer(&net, 1)
    );
    let float = build(&mut Quantizer::new(), 100);
    assert!(
        float.try_load_record(net.into_record()).is_err(),
        "no weight may come back as zero"
    );
    Ok(())
}

#[test]
fn a_trained_model_is_saved_with_its_last_step_and_quantized_once_valid() -> Result<()> {
    let net = Net::new(&Device::flex().autodiff(), 100)?.map(&mut Checkpoint::default());
    let bytes = |net: &Net| to_file(&Quantizer::new(), net).to_bytes();
    let before = bytes(&net)?;
    net.run(0)?.sum().backward();
    assert!(
        bytes(&net)? != before,
        "a step moves the running statistics"
    );

    let (valid, mut quantizer) = (net.valid(), Quantizer::new());
    quantizer.attach(&valid)?;
    quantizer.calibrate(0..2, |seed| valid.run(seed))?;
    quantizer.quantize()?;
    assert!(valid.features(0)?.is_quantized());

    let layer = LinearConfig::new(2, 2).init(&Device::flex());
    quantizer.attach(&layer)?;
    quantizer.quantize()?;
    let tracked = Tensor::<2>::ones([1, 2], &Device::flex().autodiff()).require_grad();
    assert_eq!(
        layer.try_forward(tracked).unwrap_err().kind(),
        ErrorKind::Gradient
    );
    Ok(())
}

#[test]
fn integers_and_flags_are_saved_under_the_users_names() -> Result<()> {
    let device = Device::flex();
    let model = |number: i32, flag: bool| {
        let numbers = Param::initialized(
            Default::default(),
            Tensor::<1, Int>::from_data([number], &device),
        );
        let flags = Param::initialized(
            Default::default(),
            Tensor::<1, Bool>::from_data([flag], &device),
        );
        (LinearConfig::new(2, 2).init(&device), numbers, flags)
    };
    let quantizer = || Quantizer::new().with_names(|path| format!("part{path}"));
    let file = quantizer().to_file(&model(-7, true))?;
    assert!(
        file.names()
            .eq(["part0.bias", "part0.weight", "part1", "part2"])
    );
    let (_, numbers, flags) = quantizer().load_file(file, model(0, false))?;
    assert_eq!(numbers.val().into_data(), [-7].into());
    assert_eq!(values(flags.val().float()), [1.0]);
    assert_eq!(
        quantizer()
            .to_file(&model(1 << 30, true))
            .unwrap_err()
            .kind(),
        ErrorKind::DType
    );
    Ok(())
}

#[test]
fn a_linear_layer_of_burns_is_saved_alike_in_either_layout() -> Result<()> {
    let model = |layout| {
        let device = Device::flex();
        let plain = burn_nn::LinearConfig::new(3, 2).with_layout(layout);
        (LinearConfig::new(2, 2).init(&device), plain.init(&device))
    };
    let x = Tensor::<2>::from_data([[1.0, -2.0, 0.5]], &Device::flex());
    for (from, to) in [(Row, Col), (Col, Row), (Col, Col)] {
        let saved = model(from);
        let loaded = Quantizer::new().load_file(Quantizer::new().to_file(&saved)?, model(to))?;
        let [found, expected] = [loaded, saved].map(|model| values(model.1.forward(x.clone())));
        assert!(error(&found, &expected) < 1e-6, "{from:?} to {to:?}");
    }
    Ok(())
}

#[test]
fn what_has_no_kernel_is_refused_by_name_and_may_stay_in_float() -> Result<()> {
    let (device, mut quantizer) = (Device::flex(), Quantizer::new());
    let same = nn::conv::Conv2dConfig::new([2, 2], [3, 3]).with_padding(nn::PaddingConfig2d::Same);
    let model = (
        same.with_stride([2, 2]).init(&device),
        LinearConfig::new(2, 2).init(&device),
    );
    quantizer.attach(&model)?;
    let refusal = quantizer.quantize().unwrap_err().to_string();
    assert!(
        refusal.contains("layer `0`") && refusal.contains("`Same`"),
        "{refusal}"
    );
    quantizer.keep_float("0")?;
    quantizer.quantize()?;

    let linear = |inputs| LinearConfig::new(inputs, 2).init(&device);
    for refusal in [
        quantizer
            .attach(&burn_nn::LinearConfig::new(2, 2).init(&device))
            .unwrap_err(),
        nn::FusedLinear::new([linear(2), linear(3)]).unwrap_err(),
        nn::FusedLinear::new([linear(2).with_activation(Activation::Relu)]).unwrap_err(),
        nn::FusedLinear::new([model.1]).unwrap_err(),
        nn::Join::new(Activation::Gelu).unwrap_err(),
    ] {
        assert_eq!(refusal.kind(), ErrorKind::Argument, "{refusal}");
    }
    Ok(())
}
