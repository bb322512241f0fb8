//! A tensor as the vectors store it, whichever runner it came from.

use anyhow::{Result, bail, ensure};
use bytemuck::pod_read_unaligned as read;
use quantlane::{Element, bf16, f16};
use safetensors::Dtype;

/// Row-major elements. `==` compares bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// An element type, with the name that safetensors gives it.
pub trait Stored: Element + bytemuck::Pod {
    const STORED_AS: Dtype;
}

macro_rules! stored {
    ($($type:ty => $dtype:ident),+) => {$(
        impl Stored for $type {
            const STORED_AS: Dtype = Dtype::$dtype;
        }
    )+};
}

stored!(
    u8 => U8, i8 => I8, i16 => I16, u32 => U32, i32 => I32, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);

impl Value {
    pub fn new<T: Stored>(elements: &[T], shape: &[usize]) -> Self {
        Self {
            dtype: T::STORED_AS,
            shape: shape.to_vec(),
            bytes: bytemuck::cast_slice(elements).to_vec(),
        }
    }

    pub fn elements<T: Stored>(&self) -> Result<Vec<T>> {
        ensure!(
            self.dtype == T::STORED_AS,
            "{:?} where {:?} belongs",
            self.dtype,
            T::STORED_AS
        );
        Ok(self.bytes.chunks_exact(size_of::<T>()).map(read).collect())
    }

    /// Compares bit for bit, except that any NaN equals any NaN.
    pub fn must_equal(&self, expected: &Self) -> Result<()> {
        let [found_type, expected_type] =
            [self, expected].map(|v| (v.dtype, &v.shape, v.bytes.len()));
        ensure!(
            found_type == expected_type,
            "found {found_type:?}, expected {expected_type:?}"
        );
        let size = self.dtype.bitsize() / 8;
        let pairs = self.bytes.chunks(size).zip(expected.bytes.chunks(size));
        for (at, (found, expected)) in pairs.enumerate() {
            if found != expected && !(self.is_nan(found) && self.is_nan(expected)) {
                bail!("element {at} has bytes {found:02x?}, expected {expected:02x?}");
            }
        }
        Ok(())
    }

    fn is_nan(&self, element: &[u8]) -> bool {
        match self.dtype {
            Dtype::F16 => read::<f16>(element).is_nan(),
            Dtype::BF16 => read::<bf16>(element).is_nan(),
            Dtype::F32 => read::<f32>(element).is_nan(),
            Dtype::F64 => read::<f64>(element).is_nan(),
            _ => false,
        }
    }
}
