//! ReLU and leaky ReLU.

use fastrand::Rng;
use quantlane::{Float, Signed, bf16, f16};

use super::any_type;
use crate::support::{Tensor, Value, assert_array, contexts};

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
