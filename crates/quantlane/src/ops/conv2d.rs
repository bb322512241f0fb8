//! The integer convolution.

use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::context::Context;
use crate::conv::Convolution;
use crate::conv::window::Conv2dOptions;
use crate::error::Result;
use crate::gemm::Stages;
use crate::input::Activations;
use crate::view::{View, ViewMut};

/// The weights and options of [`conv2d_integer`], packed once for many calls. Clones share them.
///
/// They are packed for one instruction set, and are multiplied with that one under any [`Context`].
#[derive(Clone)]
pub struct PackedFilters(pub(crate) Arc<Convolution>);

impl PackedFilters {
    /// Packs `w`, shaped `[out, in / groups, h, w]`. `zero_points` is empty, or has one entry, or
    /// one for each output channel.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `w` is empty, does not have four axes or has more than
    /// 32,768 weights a filter, if the groups or zero points do not fit it, or if a stride or
    /// dilation is 0. [`Allocation`](crate::ErrorKind::Allocation) if `w` is too large.
    pub fn new(
        cx: &Context,
        w: &View<i8>,
        zero_points: &[i8],
        options: Conv2dOptions,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Convolution::new(
            cx,
            "PackedFilters",
            w,
            zero_points,
            options,
        )?)))
    }

    /// `[out, in / groups, h, w]`.
    pub fn shape(&self) -> [usize; 4] {
        self.0.shape
    }

    /// The memory that the packed weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.0.bytes()
    }
}

impl fmt::Debug for PackedFilters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedFilters")
            .field(&self.0.shape)
            .field(&self.0.options)
            .finish()
    }
}

/// Convolves `x - x_zero_point`, shaped `[n, c, h, w]`, with `w` less its zero points.
///
/// This is ONNX's `ConvInteger`, exact over the full range of both operands. The result is
/// [channels-last](Array::is_channels_last), and an input that is needs no reordering.
///
/// ```
/// use quantlane::{Context, Conv2dOptions, PackedFilters, View};
///
/// let cx = Context::new()?;
/// let options = Conv2dOptions::new().with_padding([1; 4]);
/// let w = PackedFilters::new(&cx, &View::new(&[1i8; 9], &[1, 1, 3, 3])?, &[], options)?;
/// let x = View::new(&[101u8, 102, 103, 104], &[1, 1, 2, 2])?;
/// assert_eq!(quantlane::conv2d_integer(&cx, &x, 100, &w)?.into_vec(), [10; 4]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `x` has the wrong rank or channels, or is smaller than
/// the kernel, and [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn conv2d_integer(
    cx: &Context,
    x: &View<u8>,
    x_zero_point: u8,
    w: &PackedFilters,
) -> Result<Array<i32>> {
    let x = Activations::integer(x, x_zero_point);
    Array::collect(|out| w.0.run(cx, "conv2d_integer", x, Stages::default(), out))
}

/// [`conv2d_integer`], into `out`, which is fastest when channels-last.
///
/// # Errors
/// As [`conv2d_integer`], and [`Shape`](crate::ErrorKind::Shape) if `out` has another shape.
pub fn conv2d_integer_into(
    cx: &Context,
    x: &View<u8>,
    x_zero_point: u8,
    w: &PackedFilters,
    out: &mut ViewMut<i32>,
) -> Result<()> {
    w.0.run(
        cx,
        "conv2d_integer",
        Activations::integer(x, x_zero_point),
        Stages::default(),
        out,
    )
}
