//! A Burn convolution's settings, as the kernels take them.

use burn_nn::conv::Conv1d;
use burn_nn::{PaddingConfig1d, PaddingConfig2d};
use quantlane::Error;
use quantlane::{Conv2dOptions, ErrorKind, Result};

/// It is an error if the padding depends on the input's size.
pub(crate) fn window(
    kernel: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
    padding: &PaddingConfig2d,
) -> Result<Conv2dOptions> {
    let padding = match *padding {
        PaddingConfig2d::Valid => [0; 4],
        PaddingConfig2d::Explicit(top, left, bottom, right) => [top, left, bottom, right],
        PaddingConfig2d::Same if (0..2).any(|axis| stride[axis] > 1 && kernel[axis] > 1) => {
            let message = format_args!(
                "`Same` padding with stride {stride:?} and kernel {kernel:?} depends on the \
                 input's size; use `Explicit`"
            );
            return Err(Error::new(ErrorKind::Argument, "QConv2d", message));
        }
        PaddingConfig2d::Same => {
            // Burn leaves dilation out of this sum, and the result must have the shape of Burn's.
            let [rows, columns] = kernel.map(|len| len.saturating_sub(1));
            [rows / 2, columns / 2, rows.div_ceil(2), columns.div_ceil(2)]
        }
    };
    Ok(Conv2dOptions::new()
        .with_stride(stride)
        .with_padding(padding)
        .with_dilation(dilation)
        .with_groups(groups))
}

/// [`window`] of a convolution in one dimension, as one with one row.
pub(crate) fn row_window(conv: &Conv1d) -> Result<Conv2dOptions> {
    let padding = match conv.padding {
        PaddingConfig1d::Same => PaddingConfig2d::Same,
        PaddingConfig1d::Valid => PaddingConfig2d::Valid,
        PaddingConfig1d::Explicit(left, right) => PaddingConfig2d::Explicit(0, left, 0, right),
    };
    let [kernel, stride, dilation] = [conv.kernel_size, conv.stride, conv.dilation].map(|n| [1, n]);
    window(kernel, stride, dilation, conv.groups, &padding)
}
