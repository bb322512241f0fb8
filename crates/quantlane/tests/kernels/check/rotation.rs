//! The rotation, as `docs/file-format.md` words it.

use fastrand::Rng;
use quantlane::{Context, QLinear, QWeights, View, WeightMethod};

use super::product::Matmul;
use crate::support::{Tensor, assert_array, packed, unthreaded};

fn naive(row: &[f32], factor: impl Fn(usize, f32) -> f32) -> Vec<f32> {
    let (mut out, mut start) = (row.to_vec(), 0);
    while start < row.len() {
        let len = 64.min(1 << (row.len() - start).ilog2());
        for (i, x) in out.iter_mut().enumerate().skip(start).take(len) {
            let pairs = (0..5).filter(|bit| ((i % 64) >> bit) & 3 == 3).count();
            *x *= factor(i, [1.0, -1.0][pairs % 2] / (len as f32).sqrt());
        }
        for stride in (0..len.ilog2()).map(|bit| 1 << bit) {
            for i in (0..len).filter(|i| i & stride == 0).map(|i| start + i) {
                (out[i], out[i + stride]) = (out[i] + out[i + stride], out[i] - out[i + stride]);
            }
        }
        start += len;
    }
    out
}

fn naive_factors(ranges: &[f32]) -> Vec<f32> {
    let mut live = Vec::from_iter(ranges.iter().filter(|&&range| range > 0.0));
    live.sort_by(|a, b| a.total_cmp(b));
    let median = live.get(live.len() / 2).map_or(1.0, |&&median| median);
    ranges
        .iter()
        .map(|range| 1.0 / (range / median).clamp(1.0, 64.0).sqrt())
        .collect()
}

/// A rotated layer has the bits of a plain one whose weights and input were rotated beforehand.
pub fn rotated_layer(rng: &mut Rng, shape: &[usize]) {
    let mut matmul = Matmul::draw(rng, shape);
    matmul.depth = matmul.depth.max(1);
    let (depth, input, weight_shape) =
        (matmul.depth, matmul.input(), [matmul.outputs, matmul.depth]);
    let ranges = Vec::from_iter((0..depth).map(|_| [0.0, 1.0, 2.5, 30.0, 900.0][rng.usize(..5)]));
    let (method, factors) = match rng.bool() {
        true => (WeightMethod::Rotated, vec![1.0; depth]),
        false => (WeightMethod::Smoothed(&ranges), naive_factors(&ranges)),
    };
    let mut draw =
        |shape: &[usize]| Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() - 0.3));
    let (weight, mut x) = (draw(&weight_shape), draw(&input));
    if !x.is_empty() && rng.u8(..4) == 0 {
        let at = rng.usize(..x.len());
        x[at] = [f32::NAN, f32::INFINITY, 1e30][rng.usize(..3)];
    }

    let rotate = |rows: &[f32], factor: &dyn Fn(usize, f32) -> f32| {
        Vec::from_iter(rows.chunks(depth).flat_map(|row| naive(row, factor)))
    };
    let rotated_weight = rotate(&weight, &|i, gain| gain / factors[i]);
    let rotated_x = rotate(&x, &|i, gain| gain * factors[i]);
    let cx = unthreaded().next().unwrap();
    let plain = QWeights::from_float(
        &cx,
        &View::new(&rotated_weight, &weight_shape).unwrap(),
        None,
        None,
    );
    let plain = QLinear::new(&cx, &plain.unwrap()).unwrap();
    let expected = plain
        .forward(&cx, &View::new(&rotated_x, &input).unwrap())
        .unwrap()
        .into_vec();

    let (weight, x) = (
        Tensor::holding(rng, &weight_shape, &weight),
        Tensor::holding(rng, &input, &x),
    );
    let pack = |cx: &Context| {
        QLinear::new(
            cx,
            &QWeights::from_float_by(cx, &weight.view(), None, method)?,
        )
    };
    for (cx, layer) in packed(pack) {
        assert_array(
            layer.forward(&cx, &x.view()).unwrap(),
            &matmul.output(),
            &expected,
        );
    }
}
