//! Each operation, in all its forms, against a naive reference.
//!
//! A check takes a shape, and draws values, layouts and options from `rng`.

mod activation;
mod codes;
mod decoder;
mod layers;
mod pool;
pub mod product;
mod rotation;
mod transformer;
pub mod weights;
mod wrappers;

pub use activation::gated_product;
pub use codes::{quantized_cat, quantized_mul, upsample};
pub use decoder::{attention, embedding, rms_norm, rope};
pub use layers::{assert_gelu, conv2d_layer, linear_layer};
pub use pool::pool;
pub use product::{conv2d_integer, matmul_integer};
pub use rotation::rotated_layer;
pub use transformer::{layer_norm, self_attention};
pub use wrappers::{conv1d_layer, halves};

use fastrand::Rng;
use quantlane::{
    Activation, AxisQParams, Code, CodeType, Float, Index, Overflow, QParams, Quantization,
    Quantized, ScatterMode, Signed, Widening, bf16, f16,
};

use crate::support::{Setting, Tensor, Value, assert_array, contexts};

pub type Check = fn(&mut Rng, &[usize]);

/// A check that is listed here also meets the guard pages, Valgrind and the unusual thread pools.
pub const ALL: &[Check] = &[
    relu,
    leaky_relu,
    widening_sub,
    quantized_add,
    quantize,
    scatter,
    interleave,
    matmul_integer,
    conv2d_integer,
    pool,
    linear_layer,
    rotated_layer,
    conv2d_layer,
    layer_norm,
    self_attention,
    gated_product,
    attention,
    rms_norm,
    rope,
    embedding,
    quantized_mul,
    quantized_cat,
    upsample,
    conv1d_layer,
    halves,
];

/// Calls `$check::<T>` for one of the types, at random, unless the [`Setting`] asks for all.
macro_rules! any_type {
    ($check:ident, $rng:ident, $shape:ident: $([$($type:ty),+])+) => {{
        let checks: &[Check] = &[$($check::<$($type),+>),+];
        if Setting::current().every_type {
            checks.iter().for_each(|check| check($rng, $shape));
        } else {
            checks[$rng.usize(..checks.len())]($rng, $shape);
        }
    }};
}

pub fn relu(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value + Signed>(rng: &mut Rng, shape: &[usize]) {
        let (x, out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::writable(rng, shape),
        );
        let zero = T::default();
        let naive = |x: &Tensor<T>| {
            Vec::from_iter(x.values().iter().map(|&x| if x < zero { zero } else { x }))
        };
        let (expected, in_place) = (naive(&x), naive(&out));
        for cx in contexts() {
            assert_array(quantlane::relu(&cx, &x.view()).unwrap(), shape, &expected);
            out.expect_write(&expected, |mut out| {
                quantlane::relu_into(&cx, &x.view(), &mut out)
            });
            out.expect_write(&in_place, |mut x| quantlane::relu_inplace(&cx, &mut x));
        }
    }
    any_type!(check, rng, shape: [f32] [f64] [f16] [bf16] [i8] [i16] [i32]);
}

pub trait Scale: Value + Float {
    fn times(self, slope: f64) -> Self;
}

impl Scale for f64 {
    fn times(self, slope: f64) -> Self {
        self * slope
    }
}

impl Scale for f32 {
    fn times(self, slope: f64) -> Self {
        self * slope as f32
    }
}

impl Scale for f16 {
    fn times(self, slope: f64) -> Self {
        Self::from_f32_const(self.to_f32_const() * slope as f32)
    }
}

impl Scale for bf16 {
    fn times(self, slope: f64) -> Self {
        Self::from_f32_const(self.to_f32_const() * slope as f32)
    }
}

pub fn naive_leaky_relu<T: Scale>(x: &[T], slope: f64) -> Vec<T> {
    let negative = |x: T| {
        if slope == 0.0 {
            T::default()
        } else {
            x.times(slope)
        }
    };
    x.iter()
        .map(|&x| if x < T::default() { negative(x) } else { x })
        .collect()
}

pub fn leaky_relu(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Scale>(rng: &mut Rng, shape: &[usize]) {
        let slope = [0.0, -0.0, 0.1, 4.0, -0.5, 1e-30, 3e38, rng.f64()][rng.usize(..8)];
        let (x, out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::writable(rng, shape),
        );
        let expected = naive_leaky_relu(&x.values(), slope);
        let in_place = naive_leaky_relu(&out.values(), slope);
        for cx in contexts() {
            let x = x.view();
            assert_array(
                quantlane::leaky_relu(&cx, &x, slope).unwrap(),
                shape,
                &expected,
            );
            out.expect_write(&expected, |mut out| {
                quantlane::leaky_relu_into(&cx, &x, slope, &mut out)
            });
            out.expect_write(&in_place, |mut x| {
                quantlane::leaky_relu_inplace(&cx, &mut x, slope)
            });
        }
    }
    any_type!(check, rng, shape: [f32] [f64] [f16] [bf16]);
}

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

pub fn scatter(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value, I: Value + Index + Into<i64> + TryFrom<i64>>(
        rng: &mut Rng,
        shape: &[usize],
    ) {
        let dim = rng.usize(..shape.len());
        let len = shape[dim];
        let most = if rng.u8(..4) == 0 && shape.iter().product::<usize>() < 100 * len {
            600
        } else {
            2 * len
        };
        let count = if len == 0 { 0 } else { rng.usize(..=most) };
        let mode = [
            ScatterMode::Overwrite,
            ScatterMode::Add,
            ScatterMode::ZeroThenAdd,
            ScatterMode::Min,
            ScatterMode::Max,
            ScatterMode::Mul,
        ][rng.usize(..6)];

        let index_shape = &[count, 1][..rng.usize(1..=2)];
        let mut index = Tensor::<I>::readable(rng, index_shape);
        for entry in index.data.iter_mut().filter(|_| len > 0) {
            let mut draws = std::iter::repeat_with(|| rng.i64(-(len as i64)..len as i64));
            *entry = draws.find_map(|slice| I::try_from(slice).ok()).unwrap();
        }
        let mut updates_shape = shape.to_vec();
        updates_shape[dim] = count;
        let updates = Tensor::<T>::readable(rng, &updates_shape);
        let (x, out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::<T>::writable(rng, shape),
        );

        let inner: usize = shape[dim + 1..].iter().product();
        let slices = Vec::from_iter(
            index
                .values()
                .into_iter()
                .map(|i| i.into().rem_euclid(len as i64) as usize),
        );
        let target =
            |i: usize| (i / inner / count * len + slices[i / inner % count]) * inner + i % inner;
        let naive = |mut x: Vec<T>| {
            let updates = updates.values();
            if mode == ScatterMode::ZeroThenAdd {
                (0..updates.len()).for_each(|i| x[target(i)] = T::default());
            }
            for (i, update) in updates.into_iter().enumerate() {
                let (old, nan) = (x[target(i)], update.partial_cmp(&update).is_none());
                x[target(i)] = match mode {
                    ScatterMode::Overwrite => update,
                    ScatterMode::Min if update < old || nan => update,
                    ScatterMode::Max if update > old || nan => update,
                    ScatterMode::Min | ScatterMode::Max => old,
                    ScatterMode::Mul => old.product(update),
                    _ => old.plus(update),
                };
            }
            x
        };
        let (expected, in_place) = (naive(x.values()), naive(out.values()));

        for cx in contexts() {
            let (x, index, updates) = (x.view(), index.view(), updates.view());
            assert_array(
                quantlane::scatter(&cx, &x, dim, &index, &updates, mode).unwrap(),
                shape,
                &expected,
            );
            out.expect_write(&expected, |mut out| {
                quantlane::scatter_into(&cx, &x, dim, &index, &updates, mode, &mut out)
            });
            out.expect_write(&in_place, |mut x| {
                quantlane::scatter_inplace(&cx, &mut x, dim, &index, &updates, mode)
            });
        }
    }
    let shape = if shape.is_empty() { &[1] } else { shape };
    any_type!(check, rng, shape:
        [f32, i64] [f32, u32] [f64, i32] [f16, i64] [bf16, u8] [u8, i32] [i16, u8] [i32, u32] [i64, i64]);
}

pub fn interleave(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value>(rng: &mut Rng, shape: &[usize]) {
        let [batch @ .., rows, columns] = shape else {
            unreachable!()
        };
        let (rows, groups, width) = (*rows, rows.div_ceil(4), 4 * columns);
        let packed_shape = [batch, &[groups, width]].concat();
        let place = |i: usize| {
            let (matrix, row, column) = (i / columns / rows, i / columns % rows, i % columns);
            (matrix * groups + row / 4) * width + 4 * column + row % 4
        };

        let (x, plain_out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::writable(rng, shape),
        );
        let packed = Tensor::<T>::readable(rng, &packed_shape);
        let packed_out = Tensor::writable(rng, &packed_shape);
        let packed_values = packed.values();
        let mut interleaved = vec![T::default(); packed_values.len()];
        x.values()
            .into_iter()
            .enumerate()
            .for_each(|(i, x)| interleaved[place(i)] = x);
        let unpacked = Vec::from_iter((0..shape.iter().product()).map(|i| packed_values[place(i)]));

        for cx in contexts() {
            let (x, packed) = (x.view(), packed.view());
            assert_array(
                quantlane::interleave_4x4(&cx, &x).unwrap(),
                &packed_shape,
                &interleaved,
            );
            packed_out.expect_write(&interleaved, |mut out| {
                quantlane::interleave_4x4_into(&cx, &x, &mut out)
            });
            assert_array(
                quantlane::deinterleave_4x4(&cx, &packed, rows).unwrap(),
                shape,
                &unpacked,
            );
            plain_out.expect_write(&unpacked, |mut out| {
                quantlane::deinterleave_4x4_into(&cx, &packed, rows, &mut out)
            });
        }
    }
    let shape = &[&[5, 3][shape.len().min(2)..], shape].concat();
    any_type!(check, rng, shape: [u8] [i16] [f32] [i64]);
}
