//! Each tile, grouping and convolution method is reached by a case that names it, and is exact there.

use std::collections::BTreeSet;
use std::panic::{RefUnwindSafe, UnwindSafe};

use fastrand::Rng;
use quantlane::{Conv2dOptions, Isa, PackedFilters, PackedMatrix, QConv2d, QLinear, View, inspect};

use crate::check::product::{Conv, Matmul, image_tensor};
use crate::check::weights::Kind;
use crate::support::{Tensor, packed};

/// The tile of each set, for weights that AVX2 can group.
fn tile(isa: Isa) -> &'static str {
    match isa {
        Isa::Portable => "widening",
        Isa::Avx2 if is_zen_1_or_2() => "avx2 split",
        Isa::Avx2 => "avx2 grouped",
        Isa::Avx512Bw => "avx512 grouped",
        Isa::AvxVnni => "vnni 6x16",
        Isa::Avx512Vnni => "vnni 6x64",
        Isa::Amx => "amx 32x32",
        Isa::Neon | Isa::Neon32 => "neon",
        Isa::Simd128 => "simd128",
        Isa::NeonDotprod => "neon sdot",
        Isa::NeonI8mm => "neon usmmla",
        _ => panic!("{isa} has no tile here"),
    }
}

fn is_zen_1_or_2() -> bool {
    cfg_select! {
        target_arch = "x86_64" => { matches!(std::arch::x86_64::__cpuid(1).eax & 0x0ff0_0f00, 0x0080_0f00 | 0x0090_0f00) }
        _ => { false }
    }
}

#[test]
fn each_tile_and_grouping() {
    let rng = &mut Rng::with_seed(1);
    let (depth, outputs) = (128, 64 + 32 + 9);
    // One heavy input in each window fits no group.
    let heavy = |i: usize| if i % depth == 40 { 127 } else { 2 };
    let halves = |i: usize| [60, 30][i % depth / 8 % 2];
    let cases: [(Vec<i8>, &[&str]); 5] = [
        (vec![32; depth * outputs], &["fours"]),
        // Signs that differ from column to column leave negating nothing to cancel.
        (signed(rng, depth, outputs, halves), &["half fours"]),
        (signed(rng, depth, outputs, |_| 64), &["pairs"]),
        (signed(rng, depth, outputs, heavy), &["fours", "spills"]),
        (Kind::Uniform.weights(rng, outputs, depth), &[]),
    ];
    for (weights, groups) in cases {
        let b = View::strided(&weights, 0, &[depth, outputs], &[1, depth as isize]).unwrap();
        for (cx, b) in packed(|cx| PackedMatrix::new(cx, &b, &[])) {
            let expected = match (tile(cx.isa()), groups) {
                ("neon", _) if weights.contains(&i8::MIN) => vec!["neon", "singly"],
                (tile, _) if !matches!(cx.isa(), Isa::Avx2 | Isa::Avx512Bw) => vec![tile],
                (tile @ "avx2 split", ["half fours"]) => vec![tile, "pairs"],
                (_, []) => vec!["widening"],
                (tile, groups) => [&[tile], groups].concat(),
            };
            assert_eq!(inspect::matrix_paths(&b), expected, "{cx:?}");
        }
        // Between them these take a tile of every height.
        for rows in [9, 11] {
            let batch = vec![rows];
            let matmul = Matmul {
                batch,
                depth,
                outputs,
            };
            let a = Tensor::readable(rng, &matmul.input());
            matmul.check(rng, (&a, 7), &weights, &[]);
        }
    }
}

fn signed(rng: &mut Rng, depth: usize, outputs: usize, size: impl Fn(usize) -> i8) -> Vec<i8> {
    let weight = |i| if rng.bool() { size(i) } else { -size(i) };
    (0..depth * outputs).map(weight).collect()
}

/// The method, and the paths that belong to it and not to its tile.
fn method(filters: &PackedFilters) -> Vec<&'static str> {
    let mut paths = inspect::filter_paths(filters);
    if paths[0].ends_with("product") {
        paths.truncate(1);
    }
    paths
}

#[test]
fn each_convolution_method() {
    let rng = &mut Rng::with_seed(2);
    for (filters, groups, stride, zeros, expected) in [
        ([105, 33, 3, 3], 1, 1, &[][..], &["winograd"][..]),
        ([32, 32, 3, 3], 1, 1, &[5], &["product"]),
        ([32, 32, 3, 3], 1, 2, &[], &["product"]),
        ([32, 16, 3, 3], 1, 1, &[], &["product"]),
        ([40, 24, 1, 1], 1, 2, &[], &["product"]),
        ([16, 3, 7, 7], 1, 2, &[], &["product"]),
        ([32, 1, 3, 3], 2, 1, &[], &["product"]),
        ([44, 4, 3, 3], 11, 1, &[], &["bundled product"]),
        ([44, 4, 3, 3], 11, 1, &[-3], &["bundled product"]),
        ([105, 1, 3, 3], 105, 1, &[], &["depthwise quads"]),
        ([105, 1, 5, 5], 105, 2, &[9], &["depthwise pairs"]),
        (
            [105, 1, 3, 3],
            35,
            1,
            &[],
            &["depthwise quads", "multiplier"],
        ),
    ] {
        let options = Conv2dOptions::new()
            .with_groups(groups)
            .with_stride([stride; 2])
            .with_padding([filters[2] / 2; 4]);
        let input = [1, groups * filters[1], 9, 11];
        let conv = Conv {
            input,
            filters,
            options,
        };
        let weights = Kind::Gaussian.weights(rng, filters[0], conv.depth());
        let view = View::new(&weights, &filters).unwrap();
        for (cx, w) in packed(|cx| PackedFilters::new(cx, &view, zeros, options)) {
            let expected = Vec::from_iter(expected.iter().map(|name| on(cx.isa(), name)));
            assert_eq!(method(&w), expected, "{filters:?} on {cx:?}");
        }
        let x = image_tensor(rng, &input, Tensor::readable);
        conv.check(rng, (&x, 200), &weights, zeros);
    }
}

/// What `isa` does in place of a method that it lacks.
fn on(isa: Isa, name: &'static str) -> &'static str {
    match (name, isa) {
        (
            "winograd",
            Isa::Portable
            | Isa::Amx
            | Isa::Neon32
            | Isa::Simd128
            | Isa::NeonDotprod
            | Isa::NeonI8mm,
        ) => "product",
        (
            "depthwise quads",
            Isa::Portable | Isa::Avx2 | Isa::Avx512Bw | Isa::Neon | Isa::Neon32 | Isa::Simd128,
        ) => "depthwise pairs",
        _ => name,
    }
}

/// The property tests, the guard pages and the fuzzers all draw their convolutions this way.
#[test]
fn random_convolutions_reach_every_method() {
    let rng = &mut Rng::with_seed(3);
    let convs = Vec::from_iter((0..40).map(|_| Conv::draw(rng, &[1000])));
    for cx in crate::support::unthreaded() {
        let mut reached = BTreeSet::new();
        for conv in &convs {
            let ones = View::strided(&[1], 0, &conv.filters, &[0; 4]).unwrap();
            reached.extend(method(
                &PackedFilters::new(&cx, &ones, &[], conv.options).unwrap(),
            ));
        }
        let all = [
            "product",
            "bundled product",
            "winograd",
            "depthwise quads",
            "multiplier",
        ];
        assert_eq!(reached, all.map(|name| on(cx.isa(), name)).into(), "{cx:?}");
    }
}

/// A tile is a trait object, which could silently take these from the types that hold one.
const _: () = {
    const fn has_auto_traits<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_auto_traits::<(PackedMatrix, PackedFilters, QLinear, QConv2d)>();
};
