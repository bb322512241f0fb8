//! Scatter's reductions other than the sum.

use std::marker::PhantomData;
use std::ops::Mul as _;

use fearless_simd::prelude::*;
use fearless_simd::u16x16;
use half::{bf16, f16};

use super::combine::{Action, Combine, combine};
use crate::element::DType;
use crate::simd::{Half, LANES};

pub(super) const MIN: u8 = 0;
pub(super) const MAX: u8 = 1;
pub(super) const MUL: u8 = 2;

pub(super) fn reduce<const OP: u8>(dtype: DType) -> Action {
    match dtype {
        DType::U8 => combine::<Reduce<u8, OP>>,
        DType::I8 => combine::<Reduce<i8, OP>>,
        DType::U16 => combine::<Reduce<u16, OP>>,
        DType::I16 => combine::<Reduce<i16, OP>>,
        DType::U32 => combine::<Reduce<u32, OP>>,
        DType::I32 => combine::<Reduce<i32, OP>>,
        DType::U64 => combine::<Reduce<u64, OP>>,
        DType::I64 => combine::<Reduce<i64, OP>>,
        DType::F16 => combine::<ReduceHalf<f16, OP>>,
        DType::Bf16 => combine::<ReduceHalf<bf16, OP>>,
        DType::F32 => combine::<Reduce<f32, OP>>,
        DType::F64 => combine::<Reduce<f64, OP>>,
    }
}

struct Reduce<T, const OP: u8>(PhantomData<T>);

macro_rules! reductions {
    ($($($type:ty),+: $multiply:ident;)+) => {$($(
        impl<const OP: u8> Combine for Reduce<$type, OP> {
            type Element = $type;
            const COMMON: bool = false;

            #[inline(always)]
            fn combine<S: Simd, const N: usize>(_: S, mut old: [$type; N], update: [$type; N]) -> [$type; N] {
                for (old, update) in old.iter_mut().zip(update) {
                    let wins = if OP == MIN { update < *old } else { update > *old };
                    *old = match OP {
                        MUL => <$type>::$multiply(*old, update),
                        _ if wins | update.partial_cmp(&update).is_none() => update,
                        _ => *old,
                    };
                }
                old
            }
        }
    )+)+};
}

reductions! {
    u8, i8, u16, i16, u32, i32, u64, i64: wrapping_mul;
    f32, f64: mul;
}

/// Works in f32, which holds a product of two exactly.
struct ReduceHalf<T, const OP: u8>(PhantomData<T>);

impl<T: Half, const OP: u8> Combine for ReduceHalf<T, OP> {
    type Element = u16;
    const COMMON: bool = false;

    #[inline(always)]
    fn combine<S: Simd, const N: usize>(simd: S, old: [u16; N], update: [u16; N]) -> [u16; N] {
        let (mut a, mut b) = ([0; LANES], [0; LANES]);
        a[..N].copy_from_slice(&old);
        b[..N].copy_from_slice(&update);
        let a = T::widen(simd, u16x16::load_array(simd, a)).to_array();
        let b = T::widen(simd, u16x16::load_array(simd, b)).to_array();
        let y = T::narrow(simd, Reduce::<f32, OP>::combine(simd, a, b).simd_into(simd));
        std::array::from_fn(|i| y.as_slice()[i])
    }
}
