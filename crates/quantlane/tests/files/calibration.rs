//! The calibrator against sorting.

use fastrand::Rng;
use quantlane::{Calibrator, ErrorKind, QParams, Result, View};

use crate::assert_refused;

fn calibrators() -> Result<[Calibrator; 3]> {
    Ok([
        Calibrator::min_max(),
        Calibrator::percentile(99.0)?,
        Calibrator::percentile(70.0)?,
    ])
}

fn params(calibrator: &Calibrator, x: &View<f32>) -> Result<QParams> {
    let mut calibrator = calibrator.clone();
    calibrator.observe(x)?;
    calibrator.params()
}

/// Long-tailed on both sides.
fn samples(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len)
        .map(|_| (rng.f32() - 0.4) / (rng.f32() + 1e-3))
        .collect()
}

#[test]
fn ranges_are_those_of_the_sorted_values() -> Result<()> {
    let x = samples(&mut Rng::with_seed(1), 10_000);
    let mut sorted = x.clone();
    sorted.sort_by(f32::total_cmp);
    let (x, ends) = (View::from(&x[..]), |tail: usize| {
        (sorted[tail], sorted[9_999 - tail])
    });
    let whole = QParams::u8_spanning(ends(0).0, ends(0).1)?;
    for calibrator in [
        Calibrator::min_max(),
        Calibrator::percentile(100.0)?,
        Calibrator::percentile(99.999)?,
    ] {
        assert_eq!(params(&calibrator, &x)?, whole);
    }
    for (percent, tail) in [(99.99, 1), (99.9, 10), (99.0, 100), (75.0, 2_500)] {
        let exact = QParams::u8_spanning(ends(tail).0, ends(tail).1)?;
        let found = params(&Calibrator::percentile(percent)?, &x)?;
        assert!(
            (1.0..1.01).contains(&(found.scale() / exact.scale())),
            "{percent}: {found:?}"
        );
        assert!(
            found.zero_point().abs_diff(exact.zero_point()) <= 1,
            "{percent}: {found:?}"
        );
    }
    Ok(())
}

#[test]
fn one_outlier_in_a_thousand_is_clipped() -> Result<()> {
    let mut x = [1.0; 1000];
    (x[3], x[4]) = (1e9, -1e9);
    let found = params(&Calibrator::percentile(99.9)?, &View::from(&x))?;
    assert!((1.0..1.01).contains(&(found.scale() * 255.0)), "{found:?}");
    assert_eq!(found.zero_point(), 0);
    Ok(())
}

#[test]
fn one_value_is_its_own_range() -> Result<()> {
    for calibrator in calibrators()? {
        for x in [0.0, -0.0, 1e-45, 1.001, -1.001, f32::MAX, f32::MIN] {
            assert_eq!(
                params(&calibrator, &View::from(&[x]))?,
                QParams::u8_spanning(x, x)?
            );
        }
    }
    Ok(())
}

#[test]
fn order_batching_and_values_that_are_not_finite_change_nothing() -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    for mut calibrator in calibrators()? {
        let mut x = samples(rng, 3_000);
        let expected = params(&calibrator, &View::from(&x[..]))?;
        x.extend([f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY].repeat(500));
        rng.shuffle(&mut x);
        for batch in x.chunks(37) {
            calibrator.observe(&View::from(batch))?;
        }
        assert_eq!(calibrator.params()?, expected);
    }
    Ok(())
}

#[test]
fn any_layout_counts_as_its_elements() -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    let data = samples(rng, 400);
    for mut calibrator in calibrators()? {
        // Beside other values, it matters how often a broadcast one counts.
        calibrator.observe(&View::from(&[-0.01, 0.02, 0.03]))?;
        for _ in 0..300 {
            let shape = Vec::from_iter((0..rng.usize(..5)).map(|_| rng.usize(..5)));
            let strides = Vec::from_iter(shape.iter().map(|_| rng.i32(-4..=4) as isize));
            let mut places = vec![200];
            for (&len, &stride) in shape.iter().zip(&strides) {
                let along = |&from: &isize| (0..len as isize).map(move |i| from + i * stride);
                places = places.iter().flat_map(along).collect();
            }
            let flat = Vec::from_iter(places.iter().map(|&place| data[place as usize]));
            assert_eq!(
                params(&calibrator, &View::strided(&data, 200, &shape, &strides)?)?,
                params(&calibrator, &View::from(&flat[..]))?,
                "{shape:?} by {strides:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn refusals() -> Result<()> {
    for percent in [f64::NAN, -1.0, 0.9999, 50.0, 100.01] {
        assert_refused(
            Calibrator::percentile(percent),
            ErrorKind::Argument,
            "percent",
        );
    }
    let data = vec![1.0; 1 << 17];
    for mut calibrator in calibrators()? {
        for strides in [[0, 0], [1, 1]] {
            let absurd = View::strided(&data, 0, &[40_000, 40_000], &strides)?;
            assert_refused(calibrator.observe(&absurd), ErrorKind::Shape, "broadcast");
        }
        calibrator.observe(&View::new(&[], &[0, 3])?)?;
        calibrator.observe(&View::from(&[f32::NAN, f32::INFINITY]))?;
        assert_refused(
            calibrator.params(),
            ErrorKind::Quantization,
            "no finite value",
        );
    }
    Ok(())
}
