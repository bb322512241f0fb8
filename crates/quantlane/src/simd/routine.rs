//! The operations that an architecture may have in assembly, if Rust has no stable vectors for it.

use super::Divisor;
use crate::element::DType;

/// An elementwise operation, with its constants. A `DType` is that of its integers.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "not every architecture has any")]
pub(crate) enum Routine {
    /// The greater of each integer and this one.
    Floor(DType, i32),
    /// ReLU of f32.
    Relu,
    /// Leaky ReLU of f32, with this slope.
    Leaky(f32),
    /// Widening subtraction of two such types, which saturates or not.
    Subtract([DType; 2], bool),
    /// With the two ratios and the offset, and the least code of the result.
    AddCodes(DType, [f32; 3], i32),
    /// With this zero point.
    Quantize(DType, Divisor, i32),
    /// With this scale and zero point.
    Dequantize(DType, f32, i32),
    /// Scatter's sum.
    Add(DType),
}
