//! The element types, and the families of them that operations accept.

use std::fmt::Debug;

use half::{bf16, f16};

pub(crate) use sealed::DType;

mod sealed {
    /// An element type as a value.
    ///
    /// Public functions turn their type parameters into these at once, so that each kernel is
    /// compiled a single time, in this crate and at this crate's optimization level.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum DType {
        U8,
        I8,
        U16,
        I16,
        U32,
        I32,
        U64,
        I64,
        F16,
        Bf16,
        F32,
        F64,
    }

    pub trait Sealed: bytemuck::Pod {
        const DTYPE: DType;
    }
}

impl DType {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// An integer or float of 1, 2, 4 or 8 bytes. This trait and its subtraits are sealed.
pub trait Element: sealed::Sealed + Copy + Debug + Default + PartialOrd + Send + Sync {}

macro_rules! elements {
    ($($type:ty => $dtype:ident),+) => {$(
        impl sealed::Sealed for $type {
            const DTYPE: DType = DType::$dtype;
        }
        impl Element for $type {}
    )+};
}

elements!(
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64,
    f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64
);

/// Declares a family. No [`Element`] is local to a user's crate, so the orphan rule
/// seals the family too.
macro_rules! family {
    ($(#[$doc:meta])* $name:ident: $($type:ty),+) => {
        $(#[$doc])*
        pub trait $name: Element {}
        $(impl $name for $type {})+
    };
}

family! {
    /// A float: what [`leaky_relu`](crate::leaky_relu) takes.
    Float: f16, bf16, f32, f64
}
family! {
    /// `f16` or `bf16`: what a layer's `forward_half` takes and gives.
    HalfFloat: f16, bf16
}
family! {
    /// A float, `i8`, `i16` or `i32`: what [`relu`](crate::relu) takes.
    Signed: f16, bf16, f32, f64, i8, i16, i32
}
family! {
    /// `u8` or `i16`: what [`widening_sub`](crate::widening_sub) takes.
    Widening: u8, i16
}
family! {
    /// `u8` or `i8`: a quantized value.
    Code: u8, i8
}
family! {
    /// `u8`, `u32`, `i32` or `i64`: an index of [`scatter`](crate::scatter).
    Index: u8, u32, i32, i64
}
