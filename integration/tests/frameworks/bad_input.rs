//! Bad input is an error of the right kind that says what was wrong, and nothing is written.

use quantlane::ScatterMode::Add;
use quantlane::{Activation, AxisQParams, ErrorKind, Overflow};

use crate::framework::Tensor;
use crate::host::DType::{self, F32, F64, I8, I16, I32, I64, U8, U32};
use crate::host::{Host, Shape};
use crate::op::{MODES, Op, Params, Refusal, qparams};

in_both_frameworks!(
    shapes,
    dtypes,
    indices,
    scales_and_slopes,
    absurd_broadcasts
);

const SUB: Op = Op::WideningSub(Overflow::Wrap);
const ROW: Shape = [1, 1, 3];

fn per_tensor(dtype: DType) -> Params {
    Params::Tensor(qparams(dtype, 1.0, 0))
}

fn add() -> Op {
    Op::QuantizedAdd([qparams(U8, 1.0, 0); 3], Activation::None)
}

#[track_caller]
fn assert_explains(op: &Op, refusal: Option<Refusal>, kind: ErrorKind, culprit: &str) {
    let Some(refusal) = refusal else {
        panic!("{op:?} took bad input: {culprit}");
    };
    assert_eq!(refusal.kind, kind, "{op:?}: {}", refusal.message);
    let message = refusal.message.to_lowercase();
    assert!(
        message.contains(op.name()),
        "{message:?} does not name {}",
        op.name()
    );
    assert!(
        message.contains(culprit),
        "{message:?} does not name {culprit}"
    );
}

#[track_caller]
fn assert_refuses<T: Tensor>(op: &Op, operands: &[(DType, Shape)], kind: ErrorKind, culprit: &str) {
    let hosts: Vec<_> = operands
        .iter()
        .zip(0..)
        .map(|(&(dtype, shape), seed)| Host::sample(dtype, shape, seed))
        .collect();
    let mut inputs: Vec<_> = hosts.iter().map(T::new).collect();
    assert_explains(op, T::ours(op, &inputs).err(), kind, culprit);
    if op.has_inplace() {
        let (x, others) = inputs.split_first_mut().unwrap();
        assert_explains(op, x.ours_inplace(op, others).err(), kind, culprit);
    }
    assert_eq!(
        inputs.iter().map(T::read).collect::<Vec<_>>(),
        hosts,
        "{op:?} wrote"
    );
}

fn shapes<T: Tensor>() {
    let refuses = |op: Op, operands: &[_], culprit| {
        assert_refuses::<T>(&op, operands, ErrorKind::Shape, culprit)
    };
    refuses(SUB, &[(U8, [1, 1, 2]), (U8, ROW)], "[1, 1, 2]");
    refuses(add(), &[(U8, ROW), (U8, [1, 1, 0])], "[1, 1, 0]");
    refuses(
        Op::scatter(2, &[0, 1], Add),
        &[(F32, ROW), (F32, ROW)],
        "updates",
    );
    refuses(
        Op::scatter(2, &[0], Add),
        &[(F32, [1, 2, 3]), (F32, [1, 1, 1])],
        "updates",
    );
    refuses(Op::scatter(3, &[0], Add), &[(F32, ROW), (F32, ROW)], "3");
    refuses(Op::Deinterleave(4), &[(U8, [1, 1, 6])], "[1, 1, 6]");
    refuses(Op::Deinterleave(5), &[(U8, [1, 1, 8])], "5");
    refuses(
        Op::Deinterleave(usize::MAX),
        &[(U8, [1, 1, 8])],
        "[1, 1, 8]",
    );
    for axis in [2, 3] {
        let params = Params::Axis(AxisQParams::new(axis, [qparams(U8, 1.0, 0); 2]).unwrap());
        refuses(Op::Quantize(params.clone()), &[(F32, ROW)], "axis");
        refuses(Op::Dequantize(params.clone()), &[(U8, ROW)], "axis");
        refuses(Op::QuantizedRelu(params), &[(U8, ROW)], "axis");
    }
}

fn dtypes<T: Tensor>() {
    let refuses = |op: Op, dtypes: &[DType], culprit| {
        let operands: Vec<_> = dtypes.iter().map(|&dtype| (dtype, ROW)).collect();
        assert_refuses::<T>(&op, &operands, ErrorKind::DType, culprit);
    };
    refuses(Op::Relu, &[U8], "u8");
    refuses(Op::Relu, &[I64], "i64");
    refuses(SUB, &[I32, U8], "i32");
    refuses(SUB, &[I16, U32], "u32");
    refuses(add(), &[U8, I16], "i16");
    refuses(add(), &[I32, I32], "i32");
    refuses(Op::Quantize(per_tensor(U8)), &[F64], "f64");
    refuses(Op::Dequantize(per_tensor(U8)), &[I16], "i16");
    refuses(Op::Dequantize(per_tensor(I8)), &[U8], "i8");
    refuses(Op::QuantizedRelu(per_tensor(U8)), &[I32], "i32");
    let mixed = [
        qparams(U8, 1.0, 0),
        qparams(U8, 1.0, 0),
        qparams(I8, 1.0, 0),
    ];
    refuses(Op::QuantizedSub(mixed, Activation::None), &[U8, U8], "i8");
    refuses(Op::scatter(2, &[0, 1, 2], Add), &[F32, F64], "f64");
    refuses(Op::scatter(2, &[0, 1, 2], Add), &[I16, I32], "i32");
    refuses(
        Op::Scatter {
            dim: 2,
            index: vec![0, 1, 2],
            index_dtype: I16,
            mode: Add,
        },
        &[F32, F32],
        "i16",
    );
}

/// The bad index comes last, after one that an eager kernel would already have applied.
fn indices<T: Tensor>() {
    let unsigned = [(255, U8), (u32::MAX.into(), U32)];
    let signed = [3, -4, 1 << 32, i64::MAX, i64::MIN].map(|bad| (bad, I64));
    for (bad, index_dtype) in unsigned.into_iter().chain(signed) {
        for mode in MODES {
            let op = Op::Scatter {
                dim: 1,
                index: vec![0, bad],
                index_dtype,
                mode,
            };
            let operands = [(F32, [1, 3, 2]), (F32, [1, 2, 2])];
            assert_refuses::<T>(&op, &operands, ErrorKind::Index, &bad.to_string());
        }
    }
    let into_nothing = [(F32, [1, 0, 2]), (F32, [1, 1, 2])];
    assert_refuses::<T>(
        &Op::scatter(1, &[0], Add),
        &into_nothing,
        ErrorKind::Index,
        "0",
    );
}

/// A scale that is bad in itself never reaches an adapter, since `QParams` cannot hold one.
fn scales_and_slopes<T: Tensor>() {
    for scales in [[2048.0, 1.0, 1.0], [1.0, 2048.0, 1.0]] {
        let params = scales.map(|scale| qparams(U8, scale, 0));
        for op in [Op::QuantizedAdd, Op::QuantizedSub].map(|op| op(params, Activation::None)) {
            assert_refuses::<T>(&op, &[(U8, ROW); 2], ErrorKind::Quantization, "2048");
        }
    }
    for (slope, culprit) in [
        (f64::NAN, "nan"),
        (f64::NEG_INFINITY, "-inf"),
        (1e300, "1e300"),
    ] {
        assert_refuses::<T>(
            &Op::LeakyRelu(slope),
            &[(F32, ROW)],
            ErrorKind::Argument,
            culprit,
        );
    }
}

/// Broadcasting makes a tensor of any size for free, and its result must not abort the process.
fn absurd_broadcasts<T: Tensor>() {
    assert_refuses_cubes::<T>(1 << 20);
}

/// Every operation refuses a result of `side` cubed elements as too large to allocate.
pub fn assert_refuses_cubes<T: Tensor>(side: usize) {
    let huge = |dtype, shape| T::new(&Host::row(dtype, [1])).expand(shape);
    let cube = |dtype| huge(dtype, [side; 3]);
    let crossed = || vec![huge(U8, [side, side, 1]), huge(U8, [1, 1, side])];
    let calls = [
        (Op::Relu, vec![cube(F32)]),
        (Op::LeakyRelu(0.5), vec![cube(F32)]),
        (Op::QuantizedRelu(per_tensor(U8)), vec![cube(U8)]),
        (SUB, crossed()),
        (add(), crossed()),
        (
            Op::QuantizedSub([qparams(U8, 1.0, 0); 3], Activation::None),
            crossed(),
        ),
        (Op::Quantize(per_tensor(U8)), vec![cube(F32)]),
        (Op::Dequantize(per_tensor(U8)), vec![cube(U8)]),
        (
            Op::scatter(0, &[], Add),
            vec![cube(F32), T::new(&Host::full(F32, [0, side, side], 0.0))],
        ),
        (Op::Interleave, vec![cube(U8)]),
        (Op::Deinterleave(4 * side), vec![cube(U8)]),
    ];
    for (op, inputs) in calls {
        assert_explains(&op, T::ours(&op, &inputs).err(), ErrorKind::Allocation, "");
    }
    let uncountable = [huge(U8, [1 << 40, 1, 1]), huge(U8, [1, 1 << 40, 1])];
    let kind = T::ours(&SUB, &uncountable)
        .err()
        .map(|refusal| refusal.kind);
    assert!(
        matches!(kind, Some(ErrorKind::Allocation | ErrorKind::Shape)),
        "{kind:?}"
    );
}
