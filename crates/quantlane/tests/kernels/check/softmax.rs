//! Softmax and its logarithm, along any axis.

use fastrand::Rng;

use super::transformer::{assert_close_everywhere, moderate, wide};
use crate::support::pick;

pub fn softmax(rng: &mut Rng, shape: &[usize]) {
    let shape = if shape.is_empty() { &[1] } else { shape };
    let (axis, range) = (rng.usize(..shape.len()), pick(rng, &[1.0, 20.0]));
    let x = moderate(rng, shape, range);
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let mut logarithms = wide(&x);
    for block in logarithms.chunks_mut((len * inner).max(1)) {
        for first in 0..inner {
            let terms = block[first..].iter().step_by(inner).map(|x| x.exp());
            let total = terms.sum::<f64>().ln();
            block[first..]
                .iter_mut()
                .step_by(inner)
                .for_each(|x| *x -= total);
        }
    }
    // Each of 32 sums rounds `len / 32` times.
    let tolerance = (4.0 + 2.0 * f64::from(range) + len as f64 / 32.0) * f64::from(f32::EPSILON);
    let weights = Vec::from_iter(logarithms.iter().map(|x| x.exp()));
    assert_close_everywhere(shape, &weights, tolerance, |cx| {
        quantlane::softmax(cx, &x.view(), axis)
    });
    assert_close_everywhere(shape, &logarithms, tolerance, |cx| {
        quantlane::log_softmax(cx, &x.view(), axis)
    });
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use quantlane::{Context, View};

    use crate::support::{assert_same, contexts};

    #[test]
    fn hidden_and_non_finite_entries() {
        const INF: f32 = f32::INFINITY;
        let rows = [
            [-INF, 2.0],
            [-INF, -INF],
            [INF, 0.0],
            [f32::NAN, 0.0],
            [f32::MAX, f32::MIN],
        ];
        let x = View::new(rows.as_flattened(), &[5, 2]).unwrap();
        let nan = [f32::NAN; 6];
        for cx in contexts() {
            let y = quantlane::softmax(&cx, &x, 1).unwrap().into_vec();
            assert_same(&y, &[&[0.0, 1.0][..], &nan, &[1.0, 0.0]].concat());
            let y = quantlane::log_softmax(&cx, &x, 1).unwrap().into_vec();
            assert_same(&y, &[&[-INF, 0.0][..], &nan, &[0.0, -INF]].concat());
        }
    }

    #[test]
    fn a_row_has_the_same_bits_along_any_axis() {
        let (cx, mut rng) = (Context::new().unwrap(), Rng::with_seed(1));
        let values = Vec::from_iter((0..70 * 45).map(|_| rng.f32() * 9.0));
        let across = quantlane::softmax(&cx, &View::new(&values, &[70, 45]).unwrap(), 1)
            .unwrap()
            .into_vec();
        let columns = Vec::from_iter((0..70 * 45).map(|i| values[i % 70 * 45 + i / 70]));
        let down = quantlane::softmax(&cx, &View::new(&columns, &[45, 70]).unwrap(), 0)
            .unwrap()
            .into_vec();
        assert_same(
            &down,
            &Vec::from_iter((0..70 * 45).map(|i| across[i % 70 * 45 + i / 70])),
        );
    }
}
