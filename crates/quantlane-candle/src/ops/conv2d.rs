//! The integer convolution.

use candle_core::{Result, Tensor};

use crate::bridge::Output;
use crate::custom_op::apply;
use crate::threads::with_context;

quantlane_model::packed_filters!();

/// Convolves `x - x_zero_point`, shaped `[n, c, h, w]`, with `w` less its zero points, giving i32.
///
/// This is ONNX's `ConvInteger`, exact over the full range of both operands. The result is
/// [channels-last](crate#layers).
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{Conv2dOptions, PackedFilters, conv2d_integer};
///
/// let options = Conv2dOptions::new().with_padding([1; 4]);
/// let w = PackedFilters::new(&[1; 9], [1, 1, 3, 3], &[], options)?;
/// let x = Tensor::new(&[[[[101u8, 102], [103, 104]]]], &Device::Cpu)?;
/// assert_eq!(conv2d_integer(&x, 100, &w)?.flatten_all()?.to_vec1::<i32>()?, [10; 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// [`DType`](crate::ErrorKind::DType) unless `x` is u8, and [`Shape`](crate::ErrorKind::Shape) if
/// it does not fit the weights or is smaller than the kernel.
pub fn conv2d_integer(x: &Tensor, x_zero_point: u8, w: &PackedFilters) -> Result<Tensor> {
    apply("conv2d_integer", [("x", x)], |cx, [x]| {
        quantlane::conv2d_integer(cx, &x.view()?, x_zero_point, &w.0).map(Output::new)
    })
}
