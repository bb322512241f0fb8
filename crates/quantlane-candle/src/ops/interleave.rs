//! The 4x4 interleave and its inverse, each the other's gradient.

use candle_core::{CpuStorage, D, Result, Tensor};
use quantlane::{Array, Context, Element, View};

use crate::bridge::{Operand, Output, dispatch, f8_bytes, f8_storage};
use crate::custom_op::apply_differentiable;

/// Interleaves each four rows: `[.., m, k]` becomes `[.., ceil(m / 4), 4 * k]`, with
/// `out[r / 4][4 * c + r % 4] = x[r][c]` and zero bits for missing rows.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
///
/// let x = Tensor::arange(1u8, 11, &Device::Cpu)?.reshape((5, 2))?;
/// for dtype in [DType::U8, DType::F8E4M3, DType::BF16, DType::F32, DType::I64] {
///     let packed = quantlane_candle::interleave_4x4(&x.to_dtype(dtype)?)?;
///     let rows = packed.to_dtype(DType::U8)?.to_vec2::<u8>()?;
///     assert_eq!(rows, [[1, 3, 5, 7, 2, 4, 6, 8], [9, 0, 0, 0, 10, 0, 0, 0]]);
/// }
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `x` has fewer than two axes, and
/// [`DType`](crate::ErrorKind::DType) if its elements are smaller than a byte.
pub fn interleave_4x4(x: &Tensor) -> Result<Tensor> {
    apply_differentiable(
        "interleave_4x4",
        [("x", x)],
        |cx, [x]| Direction::Pack.any_dtype(cx, x),
        |[x], grad| Ok([Some(deinterleave_4x4(grad, x.dim(D::Minus2)?)?)]),
    )
}

/// Undoes [`interleave_4x4`] of a matrix that had `rows` rows.
///
/// ```
/// use candle_core::{Device, Var};
///
/// let packed = Var::new(&[[1.0f32, 2.0, 3.0, 0.0]], &Device::Cpu)?;
/// let x = quantlane_candle::deinterleave_4x4(&packed, 3)?;
/// assert_eq!(x.to_vec2::<f32>()?, [[1.0], [2.0], [3.0]]);
/// assert_eq!(x.backward()?.get(&packed).unwrap().to_vec2::<f32>()?, [[1.0, 1.0, 1.0, 0.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) unless `x` is `[.., ceil(rows / 4), 4 * k]`, and
/// [`DType`](crate::ErrorKind::DType) if its elements are smaller than a byte.
pub fn deinterleave_4x4(x: &Tensor, rows: usize) -> Result<Tensor> {
    apply_differentiable(
        "deinterleave_4x4",
        [("x", x)],
        move |cx, [x]| Direction::Unpack { rows }.any_dtype(cx, x),
        |_, grad| Ok([Some(interleave_4x4(grad)?)]),
    )
}

#[derive(Clone, Copy)]
enum Direction {
    Pack,
    Unpack { rows: usize },
}

impl Direction {
    fn any_dtype(self, cx: &Context, x: Operand) -> quantlane::Result<Output> {
        let as_bytes = |bytes: &[u8], store| {
            Ok(Output::stored_as(
                self.run(cx, &x.place.view(bytes)?)?,
                store,
            ))
        };
        match x.storage {
            CpuStorage::F8E4M3(data) => as_bytes(f8_bytes(data), f8_storage),
            CpuStorage::F8E8M0(data) => as_bytes(data, CpuStorage::F8E8M0),
            _ => dispatch!(x: U8 | I16 | U32 | I32 | I64 | F16 | BF16 | F32 | F64 => {
                self.run(cx, x).map(Output::new)
            }),
        }
    }

    fn run<T: Element>(self, cx: &Context, x: &View<T>) -> quantlane::Result<Array<T>> {
        match self {
            Self::Pack => quantlane::interleave_4x4(cx, x),
            Self::Unpack { rows } => quantlane::deinterleave_4x4(cx, x, rows),
        }
    }
}
