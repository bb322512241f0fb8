//! What the adapters use to read a float layer's parameters, and to run the quantized one.

use quantlane::ErrorKind::{Allocation, Argument, Quantization};
use quantlane::{
    Context, Conv2dOptions, Input, LayerOptions, Output, OutputKind, QConv2d, QLayer, QLinear,
    QParams, QWeights, Quantized, View,
};

use crate::assert_refused;

#[test]
fn a_copy_is_row_major_or_is_refused() {
    let cx = Context::new().unwrap();
    let data = [1.0, 2.0, 3.0, 4.0];
    let copy =
        |shape: &[usize], strides: &[isize]| View::strided(&data, 0, shape, strides)?.to_vec(&cx);
    assert_eq!(copy(&[2, 2], &[1, 2]).unwrap(), [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(copy(&[], &[]).unwrap(), [1.0]);
    assert!(copy(&[2, 0], &[1, 1]).unwrap().is_empty());
    assert_refused(copy(&[isize::MAX as usize / 2], &[0]), Allocation, "to_vec");
}

/// `plain` and `coding` both double their one input, and `coding` gives codes with `output`.
fn assert_runs_every_way<L: QLayer>(plain: &L, coding: &L, output: QParams) {
    let (cx, shape) = (Context::new().unwrap(), [1; 4]);
    let input = QParams::u8(5.0, 4).unwrap();
    for x in [
        Input::Floats(View::new(&[255.0], &shape).unwrap()),
        Input::Codes(Quantized::new(View::new(&[55], &shape).unwrap(), input)),
    ] {
        let y = plain.run(&cx, &x, None, OutputKind::Floats).unwrap();
        assert!(matches!(y, Output::Floats(y) if y.clone().into_vec() == [510.0]));
        assert_refused(
            plain.run(&cx, &x, None, OutputKind::Codes),
            Quantization,
            L::NAME,
        );
        let sum = OutputKind::Sum(output, quantlane::Activation::None);
        assert_refused(coding.run(&cx, &x, None, sum), Argument, L::NAME);
        let Ok(Output::Codes(y)) = coding.run(&cx, &x, None, OutputKind::Codes) else {
            panic!("it gave no codes");
        };
        let y = y.map(|codes| codes.into_vec());
        assert_eq!((&y.codes()[..], *y.params()), (&[54][..], output));
    }
}

#[test]
fn either_layer_takes_and_gives_floats_and_codes() {
    let cx = Context::new().unwrap();
    let output = QParams::u8(10.0, 3).unwrap();
    let options = LayerOptions::new().with_output(output);
    let weights = |shape| QWeights::new(vec![2], shape, &[1.0], None).unwrap();

    let linear = QLinear::new(&cx, &weights(&[1; 2])).unwrap();
    let coding = linear.clone().with_options(options).unwrap();
    assert_runs_every_way(&linear, &coding, output);

    let conv = QConv2d::new(&cx, &weights(&[1; 4]), Conv2dOptions::new()).unwrap();
    let coding = conv.clone().with_options(options).unwrap();
    assert_runs_every_way(&conv, &coding, output);
}
