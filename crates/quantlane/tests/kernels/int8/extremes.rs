//! The worst case of each fast path, and shapes that split work in each way.

use fastrand::Rng;
use quantlane::{Conv2dOptions, Isa, PackedFilters, View, inspect};

use crate::check::product::{Conv, Matmul, image_tensor};
use crate::check::weights::Kind;
use crate::support::{Setting, Tensor, packed};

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

/// A tile that sums in i16 must widen in time. These pairs and fours give the largest high bytes, and the largest low ones.
#[test]
fn long_runs_of_the_largest_safe_products() {
    let rng = &mut Rng::with_seed(4);
    let matmul = Matmul {
        batch: vec![3],
        depth: 2080,
        outputs: 2,
    };
    let a = filled(rng, &matmul.input(), |_| 255);
    for quad in [
        [64; 4],
        [-64; 4],
        [32; 4],
        [-32; 4],
        [100, -99, 100, -99],
        [1, 0, 0, 0],
        [-1, 1, -1, 2],
    ] {
        matmul.check(rng, (&a, 0), &quad.repeat(2 * 2080 / 4), &[]);
    }
}

/// The input follows each pair of the input transform's rows of signs, and the filters each pair of
/// the filter transform's. That drives every point of both to its limit, and the sums to theirs.
#[test]
fn winograd_at_its_widest() {
    let rng = &mut Rng::with_seed(3);
    let signs = [0b111111, 0b010001, 0b011000, 0b010010, 0b001100, 0b100010];
    let high = |signs: [usize; 2], y: usize, x: usize| (signs[0] >> y ^ signs[1] >> x) & 1 == 0;
    // 227 * 9 * 128 is just within what the method can take, and 228 * 9 * 128 is not.
    for (inputs, suits) in [(227, true), (228, false)] {
        let conv = conv([72, inputs, 6, 6], [32, inputs, 3, 3], 0);
        let x = filled(rng, &conv.input, |i| {
            let image = i / 36 / inputs;
            let high = high([signs[image % 6], signs[image / 6 % 6]], i / 6 % 6, i % 6);
            255 * u8::from(high == (image < 36))
        });
        let weights = Vec::from_iter((0..32 * conv.depth()).map(|i| {
            let output = i / conv.depth();
            let high = high([output % 4, output / 4 % 4], i / 3 % 3, i % 3);
            if high == (output < 16) { 127 } else { -128 }
        }));
        let view = View::new(&weights, &conv.filters).unwrap();
        for (cx, w) in packed(|cx| PackedFilters::new(cx, &view, &[], conv.options)) {
            let product = matches!(cx.isa(), Isa::Portable | Isa::Amx);
            let expected =
                suits && (cfg!(target_arch = "x86_64") && !product || cx.isa() == Isa::Neon);
            assert_eq!(
                inspect::filter_paths(&w)[0] == "winograd",
                expected,
                "{cx:?}"
            );
        }
        let zero = if suits { 255 } else { 0 };
        conv.check(rng, (&x, zero), &weights, &[]);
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
            conv([2, 33, 22, 27], [40, 33, 3, 3], 1),
            conv([2, 52, 19, 23], [52, 4, 3, 3], 1),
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
