//! The integer convolution.

use burn::tensor::{Int, Tensor};
use quantlane::Result;

use crate::apply::apply_unary;
use crate::context::with_context;

quantlane_model::packed_filters!();

/// Convolves `x - x_zero_point`, shaped `[n, c, h, w]`, with `w` less its zero points, giving i32.
///
/// This is ONNX's `ConvInteger`, exact over the full range of both operands. The result is
/// [channels-last](crate#layers).
///
/// ```
/// use burn::tensor::{DType, Device, Int, Tensor};
/// use quantlane_burn::{Conv2dOptions, PackedFilters, conv2d_integer};
///
/// let options = Conv2dOptions::new().with_padding([1; 4]);
/// let w = PackedFilters::new(&[1; 9], [1, 1, 3, 3], &[], options)?;
/// let pixels = [[[[101u8, 102], [103, 104]]]];
/// let x = Tensor::<4, Int>::from_data(pixels, (&Device::flex(), DType::U8));
/// assert_eq!(conv2d_integer(x, 100, &w)?.into_data(), [[[[10i32; 2]; 2]]].into());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `x` is u8, and [`Shape`](crate::ErrorKind::Shape) if
/// it does not fit the weights or is smaller than the kernel.
pub fn conv2d_integer(
    x: Tensor<4, Int>,
    x_zero_point: u8,
    w: &PackedFilters,
) -> Result<Tensor<4, Int>> {
    apply_unary("conv2d_integer", &["x"], x, |cx, x| {
        quantlane::conv2d_integer(cx, &x.view()?, x_zero_point, &w.0)
    })
}
