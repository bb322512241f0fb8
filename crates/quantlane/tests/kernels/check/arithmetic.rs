//! Widening subtraction, quantized sums, and the conversions to and from codes.

use fastrand::Rng;
use quantlane::{
    Activation, AxisQParams, Code, CodeType, Overflow, QParams, Quantization, Quantized, Widening,
};

use super::any_type;
use crate::support::{Tensor, Value, assert_array, contexts};

/// Two shapes that broadcast to `shape`.
fn operand_shapes(rng: &mut Rng, shape: &[usize]) -> [Vec<usize>; 2] {
    let mut shapes = [shape.to_vec(), shape.to_vec()];
    if rng.bool() {
        for axis in 0..shape.len() {
            if let Some(shape) = shapes.get_mut(rng.usize(..3)) {
                shape[axis] = 1;
            }
        }
        let shorter = &mut shapes[rng.usize(..2)];
        shorter.drain(..shorter.iter().take_while(|&&len| len == 1).count());
    }
    shapes
}

fn pairs<A: Value, B: Value>(
    rng: &mut Rng,
    shape: &[usize],
) -> (
    Tensor<A>,
    Tensor<B>,
    impl Iterator<Item = (A, B)> + use<A, B>,
) {
    let [a, b] = operand_shapes(rng, shape);
    let (a, b) = (Tensor::readable(rng, &a), Tensor::readable(rng, &b));
    let pairs = a.broadcast(shape).into_iter().zip(b.broadcast(shape));
    (a, b, pairs)
}

pub fn widening_sub(rng: &mut Rng, shape: &[usize]) {
    fn check<A, B>(rng: &mut Rng, shape: &[usize])
    where
        A: Value + Widening + Into<i32>,
        B: Value + Widening + Into<i32>,
    {
        let overflow = [Overflow::Wrap, Overflow::Saturate][rng.usize(..2)];
        let ((a, b, pairs), out) = (pairs::<A, B>(rng, shape), Tensor::writable(rng, shape));
        let expected = Vec::from_iter(pairs.map(|(a, b)| match (a.into() - b.into(), overflow) {
            (exact, Overflow::Wrap) => exact as i16,
            (exact, _) => exact.clamp(-32768, 32767) as i16,
        }));
        for cx in contexts() {
            let (a, b) = (a.view(), b.view());
            assert_array(
                quantlane::widening_sub(&cx, &a, &b, overflow).unwrap(),
                shape,
                &expected,
            );
            out.expect_write(&expected, |mut out| {
                quantlane::widening_sub_into(&cx, &a, &b, overflow, &mut out)
            });
        }
    }
    any_type!(check, rng, shape: [u8, u8] [u8, i16] [i16, u8] [i16, i16]);
}

pub trait Byte: Value + Code + Into<i32> + Into<f32> {
    const TYPE: CodeType;
    /// `as` saturates.
    fn saturating(value: f32) -> Self;

    fn params(rng: &mut Rng) -> QParams {
        let scale = [0.25, 0.5, 0.1, 0.0005, 0.01 + rng.f32() * 0.1][rng.usize(..5)];
        QParams::new(Self::TYPE, scale, Self::draw(rng).into()).unwrap()
    }
}

impl Byte for u8 {
    const TYPE: CodeType = CodeType::U8;
    fn saturating(value: f32) -> Self {
        value as Self
    }
}

impl Byte for i8 {
    const TYPE: CodeType = CodeType::I8;
    fn saturating(value: f32) -> Self {
        value as Self
    }
}

pub fn quantized_add(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Byte>(rng: &mut Rng, shape: &[usize]) {
        let ((a, b, pairs), out) = (pairs::<T, T>(rng, shape), Tensor::writable(rng, shape));
        let [pa, pb, output] = [(); 3].map(|()| T::params(rng));
        let (subtract, relu) = (rng.bool(), rng.bool());
        let activation = if relu {
            Activation::Relu
        } else {
            Activation::None
        };

        let [za, zb, zd] = [pa, pb, output].map(|params| params.zero_point() as f32);
        let ra = pa.scale() / output.scale();
        let rb = pb.scale() / output.scale() * if subtract { -1.0 } else { 1.0 };
        let offset = zd - (ra * za + rb * zb);
        let expected = Vec::from_iter(pairs.map(|(a, b)| {
            let code =
                f32::mul_add(a.into(), ra, f32::mul_add(b.into(), rb, offset)).round_ties_even();
            T::saturating(if relu { code.max(zd) } else { code })
        }));

        let new = if subtract {
            quantlane::quantized_sub
        } else {
            quantlane::quantized_add
        };
        let into = if subtract {
            quantlane::quantized_sub_into
        } else {
            quantlane::quantized_add_into
        };
        for cx in contexts() {
            let (a, b) = (Quantized::new(a.view(), pa), Quantized::new(b.view(), pb));
            let sum = new(&cx, &a, &b, output, activation).unwrap();
            assert_eq!(sum.params(), &output);
            assert_array(sum.into_codes(), shape, &expected);
            out.expect_write(&expected, |mut out| {
                into(&cx, &a, &b, output, activation, &mut out)
            });
        }
    }
    any_type!(check, rng, shape: [u8] [i8]);
}

pub fn naive_quantize<T: Byte>(x: f32, params: QParams) -> T {
    let steps = if x.is_nan() {
        0.0
    } else {
        (x / params.scale()).round_ties_even()
    };
    T::saturating(steps + params.zero_point() as f32)
}

/// `quantize`, `dequantize` and `quantized_relu`, per tensor and per axis.
pub fn quantize(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Byte>(rng: &mut Rng, shape: &[usize]) {
        let axis = rng.usize(..=shape.len());
        if shape.get(axis).is_none_or(|&len| len == 0) {
            let params = T::params(rng);
            return with::<T, _>(rng, shape, params, |_| params);
        }
        let params = AxisQParams::new(axis, (0..shape[axis]).map(|_| T::params(rng))).unwrap();
        let inner: usize = shape[axis + 1..].iter().product();
        with::<T, _>(rng, shape, params.clone(), |i| {
            params.slices()[i / inner % shape[axis]]
        });
    }

    fn with<T: Byte, P: Quantization>(
        rng: &mut Rng,
        shape: &[usize],
        params: P,
        at: impl Fn(usize) -> QParams,
    ) {
        let (x, floats) = (
            Tensor::<f32>::readable(rng, shape),
            Tensor::writable(rng, shape),
        );
        let (q, codes) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::<T>::writable(rng, shape),
        );
        let numbered = |q: &Tensor<T>| q.values().into_iter().map(Into::<f32>::into).enumerate();
        let zero = |i| at(i).zero_point() as f32;
        let floor = |q| Vec::from_iter(numbered(q).map(|(i, q)| T::saturating(q.max(zero(i)))));
        let (floored, in_place) = (floor(&q), floor(&codes));
        let decoded = Vec::from_iter(numbered(&q).map(|(i, q)| (q - zero(i)) * at(i).scale()));
        let encoded: Vec<T> = x
            .values()
            .into_iter()
            .enumerate()
            .map(|(i, x)| naive_quantize(x, at(i)))
            .collect();

        for cx in contexts() {
            let (x, q) = (x.view(), Quantized::new(q.view(), params.clone()));
            assert_array(
                quantlane::quantize(&cx, &x, params.clone())
                    .unwrap()
                    .into_codes(),
                shape,
                &encoded,
            );
            codes.expect_write(&encoded, |mut out| {
                quantlane::quantize_into(&cx, &x, params.clone(), &mut out)
            });
            assert_array(quantlane::dequantize(&cx, &q).unwrap(), shape, &decoded);
            floats.expect_write(&decoded, |mut out| {
                quantlane::dequantize_into(&cx, &q, &mut out)
            });
            assert_array(
                quantlane::quantized_relu(&cx, &q).unwrap().into_codes(),
                shape,
                &floored,
            );
            codes.expect_write(&floored, |mut out| {
                quantlane::quantized_relu_into(&cx, &q, &mut out)
            });
            codes.expect_write(&in_place, |q| {
                quantlane::quantized_relu_inplace(&cx, &mut Quantized::new(q, params.clone()))
            });
        }
    }
    any_type!(check, rng, shape: [u8] [i8]);
}
