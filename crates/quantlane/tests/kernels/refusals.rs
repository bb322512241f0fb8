//! Bad input gives an error of the right kind that names the culprit, and writes nothing.

use std::fmt::Debug;

use quantlane::ErrorKind::{self, Argument, DType, Index, Quantization, Shape};
use quantlane::{
    Activation, AxisQParams, Context, Isa, Overflow, QParams, Quantized, ScatterMode, View, ViewMut,
};

#[track_caller]
pub fn refused<T: Debug>(result: quantlane::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "{error:?} lacks {words:?}"
    );
}

pub fn cx() -> Context<'static> {
    Context::new().unwrap()
}

#[test]
fn views_that_leave_their_buffer() {
    let data = [0u8; 6];
    refused(View::new(&data, &[2, 2]), Shape, "[2, 2]");
    refused(View::strided(&data, 0, &[2, 3], &[3]), Shape, "rank");
    refused(View::strided(&data, 1, &[2, 3], &[3, 1]), Shape, "1 to 6");
    refused(View::strided(&data, 4, &[6], &[-1]), Shape, "-1 to 4");
    refused(View::strided(&data, 6, &[], &[]), Shape, "6 to 6");
    refused(
        View::strided(&data, usize::MAX, &[3], &[isize::MIN]),
        Shape,
        "reaches",
    );
    refused(
        View::strided(&data, 0, &[3, 3], &[isize::MAX, isize::MAX]),
        Shape,
        "reaches",
    );
    refused(
        View::strided(&data, 0, &[usize::MAX, 2], &[0, 0]),
        Shape,
        "too many",
    );
    refused(
        View::new(&data[..0], &[usize::MAX, 2, 0]),
        Shape,
        "too many",
    );
}

#[test]
fn mutable_views_that_overlap() {
    let mut data = [0u8; 16];
    for (offset, strides) in [
        (0, [0, 1]),
        (0, [1, 1]),
        (0, [2, 1]),
        (8, [-2, 1]),
        (0, [3, 0]),
    ] {
        refused(
            ViewMut::strided(&mut data, offset, &[2, 3], &strides),
            Shape,
            "overlaps",
        );
    }
    assert!(ViewMut::strided(&mut data, 0, &[1, 3], &[0, 1]).is_ok());
}

#[test]
fn shapes_that_do_not_fit() {
    let (two, three) = (View::from(&[1u8; 2]), View::from(&[1u8; 3]));
    refused(
        quantlane::widening_sub(&cx(), &two, &three, Overflow::Wrap),
        Shape,
        "widening_sub: a of shape [2]",
    );
    let mut out = [7i16; 3];
    let result =
        quantlane::widening_sub_into(&cx(), &two, &two, Overflow::Wrap, &mut (&mut out).into());
    refused(result, Shape, "out has shape [3]");
    assert_eq!(out, [7; 3]);

    refused(
        quantlane::interleave_4x4(&cx(), &two),
        Shape,
        "fewer than two",
    );
    let packed = View::new(&[0u8; 8], &[2, 4]).unwrap();
    refused(
        quantlane::deinterleave_4x4(&cx(), &packed, 4),
        Shape,
        "4 rows",
    );
    refused(
        quantlane::deinterleave_4x4(&cx(), &packed, 9),
        Shape,
        "9 rows",
    );
    refused(
        quantlane::deinterleave_4x4(&cx(), &View::new(&[0u8; 6], &[1, 6]).unwrap(), 4),
        Shape,
        "[1, 6]",
    );

    let per_axis = AxisQParams::new(0, [QParams::u8(1.0, 0).unwrap(); 3]).unwrap();
    refused(
        quantlane::dequantize(&cx(), &Quantized::new(two, per_axis)),
        Shape,
        "3 slices",
    );
}

#[test]
fn slopes_that_are_not_finite() {
    for slope in [f64::NAN, f64::INFINITY, 1e300] {
        let mut x = [-1.0f32];
        refused(
            quantlane::leaky_relu_inplace(&cx(), &mut (&mut x).into(), slope),
            Argument,
            "slope",
        );
        assert_eq!(x, [-1.0]);
    }
}

#[test]
fn scales_and_zero_points() {
    for scale in [0.0, -1.0, f32::NAN, f32::INFINITY, 1e-40] {
        refused(QParams::u8(scale, 0), Quantization, "scale");
    }
    refused(QParams::u8(1.0, -1), Quantization, "-1");
    refused(QParams::i8(1.0, 128), Quantization, "128");
    let (unsigned, signed) = (QParams::u8(1.0, 0).unwrap(), QParams::i8(1.0, 0).unwrap());
    refused(
        AxisQParams::new(0, [unsigned, signed]),
        Quantization,
        "slice 1",
    );
    refused(AxisQParams::new(0, []), Quantization, "no slices");

    let x = Quantized::new(View::from(&[1u8]), unsigned);
    let add = |output| quantlane::quantized_add(&cx(), &x, &x, output, Activation::None);
    assert!(add(QParams::u8(1.0 / 1024.0, 0).unwrap()).is_ok());
    refused(
        add(QParams::u8(1.0 / 1025.0, 0).unwrap()),
        Quantization,
        "1024",
    );
    refused(add(signed), DType, "the output");
    refused(
        quantlane::quantize::<u8, _>(&cx(), &View::from(&[1.0]), signed),
        DType,
        "i8",
    );
}

#[test]
fn a_bad_index_anywhere_stops_a_scatter_before_it_writes() {
    for stray in [3, -4, 1 << 32, i64::MAX, i64::MIN] {
        for count in [2, 700] {
            let (mut x, mut index, updates) = ([1.0f32; 3], vec![0; count], vec![5.0; count]);
            index[count - 1] = stray;
            let (index, updates) = (View::from(&index[..]), View::from(&updates[..]));
            let result = quantlane::scatter_inplace(
                &cx(),
                &mut (&mut x).into(),
                0,
                &index,
                &updates,
                ScatterMode::Add,
            );
            refused(result, Index, &format!("index[{}] is {stray}", count - 1));
            assert_eq!(x, [1.0; 3]);
        }
    }
}

#[test]
fn scatter_shapes() {
    let (x, index) = (View::from(&[1u8; 3]), View::from(&[0u8; 2]));
    let scatter =
        |dim, index: &View<u8>| quantlane::scatter(&cx(), &x, dim, index, &x, ScatterMode::Add);
    refused(scatter(1, &index), Shape, "dim 1");
    refused(scatter(0, &index), Shape, "updates has shape [3]");
    refused(
        scatter(0, &View::new(&[0; 3], &[1, 3]).unwrap()),
        Shape,
        "index has shape [1, 3]",
    );
}

#[test]
fn instruction_sets_that_are_missing() {
    refused("sse9".parse::<Isa>(), ErrorKind::Isa, "sse9");
    for &isa in Isa::ALL {
        assert_eq!(isa.to_string().to_lowercase().parse::<Isa>().unwrap(), isa);
        if !isa.is_available() {
            refused(Context::for_isa(isa), ErrorKind::Isa, "unavailable");
        }
    }
}
