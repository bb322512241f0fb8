//! Layer norm and attention: close to an f64 reference, and the same bits in every context.

use fastrand::Rng;
use quantlane::Context;

use crate::support::{Tensor, assert_array, contexts, pick};

/// Values in `-range..range`, in any layout.
pub(super) fn moderate(rng: &mut Rng, shape: &[usize], range: f32) -> Tensor<f32> {
    let mut x = Tensor::<f32>::readable(rng, shape);
    x.data
        .iter_mut()
        .for_each(|x| *x = (rng.f32() * 2.0 - 1.0) * range);
    x
}

pub(super) fn wide(x: &Tensor<f32>) -> Vec<f64> {
    x.values().into_iter().map(f64::from).collect()
}

#[track_caller]
pub(super) fn assert_close_everywhere(
    shape: &[usize],
    expected: &[f64],
    tolerance: f64,
    op: impl Fn(&Context) -> quantlane::Result<quantlane::Array<f32>>,
) {
    let first = op(&Context::new().unwrap()).unwrap().into_vec();
    assert_eq!(first.len(), expected.len());
    for (&actual, expected) in first.iter().zip(expected) {
        assert!(
            (f64::from(actual) - expected).abs() <= tolerance,
            "{actual} is not {expected}"
        );
    }
    contexts().for_each(|cx| assert_array(op(&cx).unwrap(), shape, &first));
}

pub fn layer_norm(rng: &mut Rng, shape: &[usize]) {
    let shape = if shape.is_empty() { &[1] } else { shape };
    let len = shape[shape.len() - 1];
    let (x, weight, bias) = (
        moderate(rng, shape, 4.0),
        moderate(rng, &[len], 1.0),
        moderate(rng, &[len], 1.0),
    );
    let (weights, biases, mut expected) = (wide(&weight), wide(&bias), Vec::new());
    for row in wide(&x).chunks(len.max(1)) {
        let mean = row.iter().sum::<f64>() / len as f64;
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
        expected.extend(
            (0..len).map(|i| (row[i] - mean) / (variance + 0.01).sqrt() * weights[i] + biases[i]),
        );
    }
    // Each of 32 sums rounds `len / 32` times, and a row that is all one value magnifies that tenfold.
    let tolerance = 2e-5 + len as f64 / 32.0 * 40.0 * f64::from(f32::EPSILON);
    assert_close_everywhere(shape, &expected, tolerance, |cx| {
        quantlane::layer_norm(cx, &x.view(), &weight.view(), &bias.view(), 0.01)
    });
}

/// Takes the sequences' lengths from `shape`.
pub fn self_attention(rng: &mut Rng, shape: &[usize]) {
    let lengths = Vec::from_iter(shape.iter().map(|len| len % 71));
    let (heads, most) = (rng.usize(1..=2), pick(rng, &[3, 3, 9, 40]));
    let (tokens, depth) = (lengths.iter().sum(), rng.usize(1..=most));
    let (shape, range) = ([tokens, heads * depth], pick(rng, &[1.0, 12.0]));
    let [q, k, v] = [range, range, 1.0].map(|range| moderate(rng, &shape, range));

    let (values, mut expected, mut first) = ([&q, &k, &v].map(wide), Vec::new(), 0);
    for &len in &lengths {
        for (token, head) in (0..len * heads).map(|i| (i / heads, i % heads)) {
            let row = |operand: usize, token: usize| {
                &values[operand][((first + token) * heads + head) * depth..][..depth]
            };
            let score = |other| {
                row(0, token)
                    .iter()
                    .zip(row(1, other))
                    .map(|(q, k)| q * k)
                    .sum::<f64>()
            };
            let scores = Vec::from_iter((0..len).map(|other| score(other) / (depth as f64).sqrt()));
            let max = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights = Vec::from_iter(scores.iter().map(|score| (score - max).exp()));
            let total: f64 = weights.iter().sum();
            expected.extend((0..depth).map(|d| {
                (0..len)
                    .map(|other| weights[other] * row(2, other)[d])
                    .sum::<f64>()
                    / total
            }));
        }
        first += len;
    }
    // Scores grow with the square of the range, and their rounding with them.
    assert_close_everywhere(&shape, &expected, 3e-6 * f64::from(range * range), |cx| {
        quantlane::self_attention(cx, &q.view(), &k.view(), &v.view(), heads, &lengths)
    });
}
