//! The worst case of each fast path, and shapes that split work in each way.

use fastrand::Rng;
use quantlane::Conv2dOptions;

use crate::check::product::{Conv, Matmul, image_tensor};
use crate::check::weights::Kind;
use crate::support::{Setting, Tensor};

fn filled(rng: &mut Rng, shape: &[usize], value: impl Fn(usize) -> u8) -> Tensor<u8> {
    Tensor::holding(
        rng,
        shape,
        &Vec::from_iter((0..shape.iter().product()).map(value)),
    )
}

fn conv(input: [usize; 4], filters: [usize; 4], padding: usize) -> Conv {
    let options = Conv2dOptions::new()
        .with_groups(input[1] / filters[1])
        .with_padding([padding; 4]);
    Conv {
        input,
        filters,
        options,
    }
}

#[test]
fn no_kind_of_weights_saturates_at_any_tile_height() {
    let rng = &mut Rng::with_seed(1);
    for kind in Kind::ALL {
        for rows in 1..=13 {
            let matmul = Matmul {
                batch: vec![rows],
                depth: 95 + rows % 3,
                outputs: 33,
            };
            let weights = kind.weights(rng, matmul.outputs, matmul.depth);
            let a = filled(rng, &matmul.input(), |_| 255);
            matmul.check(rng, (&a, 0), &weights, &[]);
        }
    }
}

#[test]
fn the_deepest_sums_with_extreme_zero_points() {
    let rng = &mut Rng::with_seed(2);
    let matmul = Matmul {
        batch: vec![2],
        depth: 32_768,
        outputs: 2,
    };
    let dense = conv([1, 2048, 4, 4], [2, 2048, 4, 4], 0);
    let depthwise = conv([1, 2, 128, 256], [2, 1, 128, 256], 0);
    for (code, zero) in [(255, 0), (0, 255)] {
        for (weight, weight_zero) in [(127, -128), (-128, 127), (-128, 0)] {
            let (weights, zeros) = (vec![weight; 2 * 32_768], [weight_zero]);
            let sum = 32_768
                * (i32::from(code) - i32::from(zero))
                * (i32::from(weight) - i32::from(weight_zero));
            let a = filled(rng, &matmul.input(), |_| code);
            assert_eq!(matmul.check(rng, (&a, zero), &weights, &zeros), [sum; 4]);
            for conv in [dense, depthwise] {
                let x = filled(rng, &conv.input, |_| code);
                assert_eq!(conv.check(rng, (&x, zero), &weights, &zeros), [sum; 2]);
            }
        }
    }
}

/// Constants, stripes and checks each drive one point of both transforms to its limit.
#[test]
fn winograd_at_its_widest() {
    let rng = &mut Rng::with_seed(3);
    let patterns: [fn(usize, usize) -> bool; 8] = [
        |_, _| true,
        |_, _| false,
        |y, _| y % 2 == 0,
        |_, x| x % 2 == 0,
        |y, x| (y + x) % 2 == 0,
        |y, x| (y + x) % 2 == 1,
        |y, x| (y / 2 + x / 2) % 2 == 0,
        |y, x| (y / 2 + x / 2) % 2 == 1,
    ];
    // The second is too wide for it.
    for inputs in [1024, 1025] {
        let conv = conv([patterns.len(), inputs, 4, 4], [16, inputs, 3, 3], 0);
        let x = filled(rng, &conv.input, |i| {
            255 * u8::from(patterns[i / 16 / inputs](i / 4 % 4, i % 4))
        });
        let weights = Vec::from_iter((0..16 * conv.depth()).map(|i| {
            let output = i / conv.depth();
            if patterns[output / 2](i / 3 % 3, i % 3) == output.is_multiple_of(2) {
                127
            } else {
                -128
            }
        }));
        for zero in [0, 255] {
            conv.check(rng, (&x, zero), &weights, &[]);
        }
    }
}

/// Few rows, so that threads share the columns, and many, so that they come in blocks.
#[test]
fn work_split_by_rows_and_by_columns() {
    let rng = &mut Rng::with_seed(4);
    let mut splits = || {
        for (rows, depth, outputs) in [
            (1, 1024, 600),
            (5, 700, 777),
            (200, 64, 200),
            (50, 6016, 17),
        ] {
            let matmul = Matmul {
                batch: vec![rows],
                depth,
                outputs,
            };
            let a = Tensor::readable(rng, &matmul.input());
            let weights = Kind::Gaussian.weights(rng, outputs, depth);
            matmul.check(rng, (&a, 3), &weights, &[-7]);
        }
        for conv in [
            conv([1, 64, 7, 7], [200, 64, 3, 3], 1),
            conv([1, 17, 33, 31], [40, 17, 3, 3], 1),
            conv([1, 128, 15, 15], [200, 64, 1, 1], 0),
            conv([1, 70, 31, 33], [70, 1, 3, 3], 1),
        ] {
            let x = image_tensor(rng, &conv.input, Tensor::readable);
            let weights = Kind::Gaussian.weights(rng, conv.filters[0], conv.depth());
            conv.check(rng, (&x, 131), &weights, &[]);
        }
    };
    splits();
    Setting {
        skew: Some(0),
        ..Setting::DEFAULT
    }
    .apply(splits);
}
