//! A layer's input, and how it becomes codes.

mod dynamic;
mod image;
mod rotation;

pub(crate) use dynamic::{quantize_rows, rows_together};
pub(crate) use image::{Images, NhwcImages};
pub(crate) use rotation::Rotation;

use crate::element::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::quantized::{QParams, Quantized};
use crate::view::View;

/// A scale and a zero point. Unlike [`QParams`], the scale may be NaN.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawQParams {
    pub(crate) scale: f32,
    pub(crate) zero: i32,
}

impl RawQParams {
    /// That of values which are not all finite. Every result is NaN, as in a float layer.
    pub(crate) const NAN: Self = Self {
        scale: f32::NAN,
        zero: 0,
    };
}

impl From<QParams> for RawQParams {
    fn from(params: QParams) -> Self {
        Self {
            scale: params.scale(),
            zero: params.zero_point(),
        }
    }
}

/// Activations, and how they become codes.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Codes(&'a [u8], RawQParams),
    /// Floats with calibrated parameters.
    Static(&'a [f32], QParams),
    /// Floats that get parameters for each row or image.
    Dynamic(&'a [f32]),
}

/// An [`Input`] and its layout.
#[derive(Clone, Copy)]
pub(crate) struct Activations<'a> {
    pub(crate) input: Input<'a>,
    pub(crate) layout: &'a Layout,
    /// What the weights expect of each row. Only for a matrix's [`Input::Dynamic`].
    pub(crate) rotation: Option<&'a Rotation>,
}

impl<'a> Activations<'a> {
    fn new(input: Input<'a>, layout: &'a Layout) -> Self {
        let rotation = None;
        Self {
            input,
            layout,
            rotation,
        }
    }

    /// Codes for an integer product, which has no scale.
    pub(crate) fn integer(x: &'a View<u8>, zero: u8) -> Self {
        let ((codes, layout), zero) = (x.parts(), zero.into());
        let input = Input::Codes(codes, RawQParams { scale: 1.0, zero });
        Self::new(input, layout)
    }

    pub(crate) fn quantized(op: &'static str, x: &'a Quantized<View<u8>>) -> Result<Self> {
        x.params.code_type().check(op, "x", DType::U8)?;
        let (codes, layout) = x.codes.parts();
        let input = Input::Codes(codes, x.params.into());
        Ok(Self::new(input, layout))
    }

    /// Floats, quantized with `params` or else dynamically.
    pub(crate) fn floats(x: &'a View<f32>, params: Option<QParams>) -> Self {
        let (data, layout) = x.parts();
        let input = params.map_or(Input::Dynamic(data), |params| Input::Static(data, params));
        Self::new(input, layout)
    }
}
