//! Constant rows, dead channels and calibration on zeros, which real models meet.

use quantlane::{
    Activation, Calibrator, LayerOptions, QLinear, QParams, QWeights, Quantized, Result, View,
    layer_norm, quantize, quantized_add,
};

use crate::support::contexts;

#[test]
fn a_constant_row_normalizes_to_the_bias() -> Result<()> {
    for cx in contexts() {
        for len in [1, 3, 31, 33, 384, 1000, 20_000] {
            let (weight, bias) = (vec![1.0; len], vec![0.25; len]);
            for value in [7.3, -0.1, 0.0, 1e-3, 12_345.678, 1e30] {
                let x = vec![value; len];
                let [x, w, b] = [&x, &weight, &bias].map(|v| View::from(&v[..]));
                let y = layer_norm(&cx, &x, &w, &b, 1e-12)?.into_vec();
                assert!(y == bias, "{} for {len} of {value}, {cx:?}", y[0]);
            }
        }
    }
    Ok(())
}

#[test]
fn a_nearly_constant_row_keeps_its_shape() -> Result<()> {
    let x = Vec::from_iter([7.3f32.next_down(), 7.3f32.next_up()].repeat(192));
    let (weight, bias) = (View::from(&[1.0; 384]), View::from(&[0.0; 384]));
    for cx in contexts() {
        let y = layer_norm(&cx, &x[..].into(), &weight, &bias, 0.0)?.into_vec();
        assert_eq!(y, [-1.0, 1.0].repeat(192));
    }
    Ok(())
}

fn calibrated(mut calibrator: Calibrator, values: &[f32]) -> Result<QParams> {
    calibrator.observe(&values.into())?;
    calibrator.params()
}

#[test]
fn a_sum_that_was_calibrated_on_zeros_is_zeros() -> Result<()> {
    let rare = [&[0.0; 19_999][..], &[4.0]].concat();
    let outputs = [
        calibrated(Calibrator::min_max(), &[0.0, 0.0])?,
        calibrated(Calibrator::percentile(99.99)?, &rare)?,
    ];
    for (cx, output) in contexts().flat_map(|cx| outputs.map(|output| (cx, output))) {
        let codes = |x: &[f32]| -> Result<Quantized<_>> {
            quantize::<u8, _>(&cx, &x.into(), calibrated(Calibrator::min_max(), x)?)
        };
        let (a, b) = (codes(&[-2.0, -1.0])?, codes(&[0.5, 0.25])?);
        let sum = quantized_add(&cx, &a.view(), &b.view(), output, Activation::Relu)?;
        assert_eq!(
            quantlane::dequantize(&cx, &sum.view())?.into_vec(),
            [0.0; 2]
        );

        let identity = QWeights::new(vec![1, 0, 0, 1], &[2, 2], &[1.0], None)?;
        let options = LayerOptions::new().with_output(*a.params());
        let layer = QLinear::new(&cx, &identity)?.with_options(options)?;
        let sum =
            layer.forward_quantized_add(&cx, &a.view(), &b.view(), output, Activation::Relu)?;
        assert_eq!(sum.into_codes().into_vec(), [0; 2]);
    }
    Ok(())
}

#[test]
fn a_dead_channel_gives_its_bias() -> Result<()> {
    for cx in contexts() {
        let weight = View::new(&[0.0f32, 0.0, 127.0, 0.0], &[2, 2])?;
        let weights = QWeights::from_float(&cx, &weight, Some(&[3.0, 0.0]), None)?;
        let y = QLinear::new(&cx, &weights)?.forward(&cx, &View::from(&[255.0f32, 9.0]))?;
        assert_eq!(y.into_vec(), [3.0, 127.0 * 255.0]);
    }
    Ok(())
}

#[test]
fn a_fixed_input_scale_takes_nan_as_zero_and_saturates_infinity() -> Result<()> {
    for cx in contexts() {
        let weights = QWeights::new(vec![1, 1, 1], &[1, 3], &[1.0], None)?;
        let options = LayerOptions::new().with_input(QParams::u8(1.0, 55)?);
        let layer = QLinear::new(&cx, &weights)?.with_options(options)?;
        let y = layer.forward(&cx, &View::from(&[f32::NAN, f32::INFINITY, 2.0]))?;
        assert_eq!(y.into_vec(), [202.0]);
    }
    Ok(())
}
