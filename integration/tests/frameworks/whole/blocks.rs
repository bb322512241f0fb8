//! Blocks of one channel on inputs that calibration could get wrong, in the framework of the module above.

use quantlane::Activation::{self, Relu};
use quantlane::{ErrorKind, Pool2dOptions};

use super::{Pixels, Quantizer, kind, pixels, read};

const PLAIN: Activation = Activation::None;

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], limit: f32) {
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= limit;
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?} for {expected:?}"
    );
}

#[test]
fn a_block_that_is_used_twice_has_the_range_of_both_calls() {
    let mut quantizer = Quantizer::new();
    let Pixels { blocks, .. } = &Pixels::new(&mut quantizer, &[[2.0, 0.0]], PLAIN);
    let run = |x: &[f32]| {
        blocks[0]
            .forward(&blocks[0].forward(&pixels(x))?)?
            .to_tensor()
    };
    quantizer.calibrate([&[0.25, 1.0][..]], run).unwrap();
    quantizer.quantize().unwrap();
    assert_close(&read(run(&[0.25, 1.0])), &[1.0, 4.0], 0.03);
}

#[test]
fn a_term_of_a_rectified_sum_keeps_its_range_for_other_readers() {
    for fused in [false, true] {
        let (mut quantizer, x) = (Quantizer::new(), pixels(&[-4.0, 4.0]));
        let Pixels { blocks, join } = &Pixels::new(&mut quantizer, &[[1.0, 0.0]], Relu);
        // Only the sum is read while it is calibrated.
        let sum = |()| {
            let y = blocks[0].forward(&x)?;
            let sum = if fused {
                blocks[0].forward_join(&x, &y, join)
            } else {
                join.forward(&y, &y)
            };
            sum?.max_pool2d(Pool2dOptions::new([1, 1]))?.to_tensor()
        };
        quantizer.calibrate([()], sum).unwrap();
        quantizer.quantize().unwrap();
        let y = blocks[0].forward(&x).unwrap();
        assert!(y.is_quantized());
        assert_close(&read(y.to_tensor()), &[-4.0, 4.0], 0.04);
        assert_close(&read(sum(())), &[0.0, 8.0], 0.08);
    }
}

#[test]
fn a_dummy_sample_sets_no_range() {
    for (dummy, kept) in [(0.0, None), (1.0, None), (0.0, Some("blocks.0"))] {
        let mut quantizer = Quantizer::new();
        let Pixels { blocks, join } =
            &Pixels::new(&mut quantizer, &[[1.0, 0.5], [1.0, 0.0]], PLAIN);
        let run = |x: &[f32]| {
            let y = blocks[0].forward(&pixels(x))?;
            // Whatever the framework adds, the sample is no less of a dummy.
            let y = join.forward(&y, &pixels(&[0.0, 0.25]))?;
            blocks[1]
                .forward(&blocks[1].forward(&y.to_tensor()?.into())?)?
                .to_tensor()
        };
        kept.inspect(|name| quantizer.keep_float(name).unwrap());
        quantizer.calibrate([&[dummy; 2][..]], run).unwrap();
        quantizer.quantize().unwrap();
        assert_close(&read(run(&[1.0, 2.0])), &[1.5, 2.75], 0.03);
    }
}

#[test]
fn a_block_that_gave_only_zeros_gets_no_range() {
    let mut quantizer = Quantizer::new();
    let Pixels { blocks, join } = &Pixels::new(&mut quantizer, &[[1.0, 0.0]; 2], Relu);
    let run = |x: &[f32]| {
        let y = blocks[0].forward(&pixels(x))?;
        blocks[1].forward(&join.forward(&y, &y)?)?.to_tensor()
    };
    quantizer.calibrate([&[-4.0, -1.0][..]], run).unwrap();
    quantizer.quantize().unwrap();
    let y = blocks[0].forward(&pixels(&[-4.0, -1.0])).unwrap();
    let other = join.forward(&y, &pixels(&[5.0, 3.0])).unwrap();
    assert_close(
        &read(blocks[1].forward(&other).unwrap().to_tensor()),
        &[1.0, 2.0],
        0.03,
    );
}

#[test]
fn a_sample_that_is_not_finite_is_refused_by_its_number() {
    for bad in [f32::NAN, f32::INFINITY] {
        let mut quantizer = Quantizer::new();
        let Pixels { blocks, join } = &Pixels::new(&mut quantizer, &[[1.0, 0.0]; 2], Relu);
        let run = |x: &[f32]| {
            let y = blocks[0].forward(&pixels(x))?;
            blocks[1].forward(&join.forward(&y, &y)?)?.to_tensor()
        };
        let (good, bad) = (&[0.0, 1.0, 2.0][..], &[bad, 1.0, 2.0][..]);
        let refusal = quantizer.calibrate([good, bad], run).unwrap_err();
        assert!(
            refusal.to_string().contains("sample 1: layer `blocks.0`"),
            "{refusal}"
        );

        quantizer.calibrate([good], run).unwrap();
        quantizer.quantize().unwrap();
        assert_close(&read(run(good)), &[0.0, 2.0, 4.0], 0.04);
        // Codes would make it a zero, or the end of the range.
        assert_eq!(kind(&run(bad).unwrap_err()), ErrorKind::Quantization);
    }
}

#[test]
fn with_no_calibration_a_nan_stays_one() {
    let mut quantizer = Quantizer::new();
    let Pixels { blocks, join } = &Pixels::new(&mut quantizer, &[[1.0, 0.0]], Relu);
    quantizer.quantize().unwrap();
    let y = blocks[0].forward(&pixels(&[f32::NAN, 1.0, 2.0])).unwrap();
    let (sum, pool) = (join.forward(&y, &y).unwrap(), Pool2dOptions::new([1, 2]));
    for y in [
        sum.max_pool2d(pool).unwrap(),
        sum.avg_pool2d(pool).unwrap(),
        sum,
    ] {
        let y = read(y.to_tensor());
        assert!(y.iter().all(|y| y.is_nan()), "{y:?}");
    }
}

#[test]
fn terms_that_nearly_cancel_still_add() {
    let mut quantizer = Quantizer::new();
    let weights = [[1.0, 0.001], [-1.0, 0.0], [1.0, 0.0]];
    let Pixels { blocks, join } = &Pixels::new(&mut quantizer, &weights, PLAIN);
    let run = |x: &[f32]| {
        let [a, b] = [0, 1].map(|i| blocks[i].forward(&pixels(x)));
        blocks[2].forward(&join.forward(&a?, &b?)?)?.to_tensor()
    };
    quantizer.calibrate([&[-1.0, 1.0][..]], run).unwrap();
    quantizer.quantize().unwrap();
    assert_close(&read(run(&[-1.0, 1.0])), &[0.001; 2], 0.01);
}

#[test]
fn a_window_too_large_for_codes_is_pooled_in_float() {
    let (mut quantizer, x) = (Quantizer::new(), [1.0, 3.0].repeat(20_000));
    let Pixels { blocks, .. } = &Pixels::new(&mut quantizer, &[[1.0, 0.0]], PLAIN);
    let pool = Pool2dOptions::new([1, x.len()]);
    let run = |()| {
        blocks[0]
            .forward(&pixels(&x))?
            .avg_pool2d(pool)?
            .to_tensor()
    };
    quantizer.calibrate([()], run).unwrap();
    quantizer.quantize().unwrap();
    assert_close(&read(run(())), &[2.0], 0.02);
}

#[test]
fn shapes_that_do_not_fit_are_errors_in_float_too() {
    let Pixels { blocks, join } = &Pixels::new(&mut Quantizer::new(), &[[1.0, 0.0]], PLAIN);
    let (a, b) = (pixels(&[1.0; 2]), pixels(&[1.0; 3]));
    let wide = join.cat(&[&a, &a]).unwrap();
    for refusal in [
        join.forward(&a, &b),
        join.multiply(&a, &b),
        join.cat(&[&a, &b]),
        blocks[0].forward(&wide),
    ] {
        assert_eq!(kind(&refusal.unwrap_err()), ErrorKind::Shape);
    }
}
