//! Scales and zero points, and the codes that travel with them.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::buffer::collected;
use crate::element::DType;
use crate::error::{Result, bail};
use crate::layout::PerAxis;
use crate::view::View;

/// The integer type of quantized values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeType {
    /// Codes from 0 to 255.
    U8,
    /// Codes from -128 to 127.
    I8,
}

impl CodeType {
    pub(crate) fn range(self) -> RangeInclusive<i32> {
        match self {
            Self::U8 => 0..=255,
            Self::I8 => -128..=127,
        }
    }

    /// Checks that the codes of `operand`, which are `dtype`, are of this type.
    pub(crate) fn check(self, op: &'static str, operand: &str, dtype: DType) -> Result<()> {
        let found = if dtype == DType::U8 {
            Self::U8
        } else {
            Self::I8
        };
        if found != self {
            bail!(
                DType,
                op,
                "{operand} has {found} codes, but its parameters are for {self}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for CodeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::U8 => "u8",
            Self::I8 => "i8",
        })
    }
}

/// One scale and zero point for a whole tensor: a code means `(code - zero_point) * scale`.
///
/// ```
/// use quantlane::QParams;
///
/// assert_eq!(QParams::u8(0.5, 10)?.zero_point(), 10);
/// assert!(QParams::u8(0.0, 10).is_err());
/// assert!(QParams::i8(0.5, 128).is_err());
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QParams {
    scale: f32,
    zero_point: i32,
    code_type: CodeType,
}

impl QParams {
    /// Parameters for codes of `code_type`.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) unless `scale` is finite, positive and
    /// normal, and `zero_point` is a code.
    pub fn new(code_type: CodeType, scale: f32, zero_point: i32) -> Result<Self> {
        if !is_scale(scale) {
            bail!(
                Quantization,
                "QParams",
                "scale {scale:?} is not finite, positive and normal"
            );
        }
        if !code_type.range().contains(&zero_point) {
            bail!(
                Quantization,
                "QParams",
                "zero point {zero_point} does not fit {code_type}"
            );
        }
        Ok(Self {
            scale,
            zero_point,
            code_type,
        })
    }

    /// Parameters for `u8` codes.
    ///
    /// # Errors
    /// As [`QParams::new`].
    pub fn u8(scale: f32, zero_point: i32) -> Result<Self> {
        Self::new(CodeType::U8, scale, zero_point)
    }

    /// Parameters for `i8` codes.
    ///
    /// # Errors
    /// As [`QParams::new`].
    pub fn i8(scale: f32, zero_point: i32) -> Result<Self> {
        Self::new(CodeType::I8, scale, zero_point)
    }

    /// Parameters for `u8` codes that span `min` to `max`, widened to include zero exactly.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) unless both are finite and in order.
    pub fn u8_spanning(min: f32, max: f32) -> Result<Self> {
        match Self::spanning(min, max) {
            Some(params) => Ok(params),
            None => bail!(
                Quantization,
                "QParams",
                "{min:?} to {max:?} is not a finite range"
            ),
        }
    }

    /// [`u8_spanning`](Self::u8_spanning), with no message to build.
    #[inline(always)]
    pub(crate) fn spanning(min: f32, max: f32) -> Option<Self> {
        if !(min.is_finite() && max.is_finite() && min <= max) {
            return None;
        }
        let (min, max) = (f64::from(min.min(0.0)), f64::from(max.max(0.0)));
        let scale = (((max - min) / 255.0) as f32).max(f32::MIN_POSITIVE);
        Some(Self {
            scale,
            // Rounding the scale moves this by far less than half a code, so it stays one.
            zero_point: (-min / f64::from(scale)).round_ties_even() as i32,
            code_type: CodeType::U8,
        })
    }

    /// The distance between the values of neighbouring codes.
    pub fn scale(self) -> f32 {
        self.scale
    }

    /// The code that means zero.
    pub fn zero_point(self) -> i32 {
        self.zero_point
    }

    /// The type of the codes.
    pub fn code_type(self) -> CodeType {
        self.code_type
    }
}

pub(crate) fn is_scale(scale: f32) -> bool {
    scale.is_normal() && scale > 0.0
}

/// A scale and zero point for each slice along one axis. Clones share their memory.
///
/// ```
/// use quantlane::{AxisQParams, QParams};
///
/// let rows = AxisQParams::new(0, [QParams::i8(0.5, 0)?, QParams::i8(0.25, 0)?])?;
/// assert_eq!(rows.slices()[1].scale(), 0.25);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct AxisQParams {
    axis: usize,
    slices: Arc<Vec<QParams>>,
    /// Each slice's scale and zero point as two f32 in one element, for the strided walk.
    pairs: Arc<Vec<u64>>,
}

impl AxisQParams {
    /// Gives slice `i` along `axis` the `i`th of `slices`.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) if `slices` is empty or mixes code types.
    pub fn new(axis: usize, slices: impl IntoIterator<Item = QParams>) -> Result<Self> {
        let slices = Arc::new(collected("AxisQParams", slices)?);
        let Some(first) = slices.first().map(|params| params.code_type) else {
            bail!(Quantization, "AxisQParams", "there are no slices");
        };
        if let Some(odd) = slices.iter().position(|params| params.code_type != first) {
            let found = slices[odd].code_type;
            bail!(
                Quantization,
                "AxisQParams",
                "slice {odd} is {found}, but slice 0 is {first}"
            );
        }
        let pair = |params: &QParams| bytemuck::cast([params.scale, params.zero_point as f32]);
        let pairs = Arc::new(collected("AxisQParams", slices.iter().map(pair))?);
        Ok(Self {
            axis,
            slices,
            pairs,
        })
    }

    /// The axis that the parameters vary along.
    pub fn axis(&self) -> usize {
        self.axis
    }

    /// The parameters of each slice.
    pub fn slices(&self) -> &[QParams] {
        &self.slices
    }

    /// The scale and zero point pairs, as a view that broadcasts to `shape`.
    pub(crate) fn pairs(&self, op: &'static str, shape: &[usize]) -> Result<View<'_, u64>> {
        let (axis, count) = (self.axis, self.pairs.len());
        if shape.get(axis) != Some(&count) {
            bail!(
                Shape,
                op,
                "x of shape {shape:?} does not have {count} slices along axis {axis}"
            );
        }
        let mut column = PerAxis::from_elem(1, shape.len() - axis);
        column[0] = count;
        View::new(&self.pairs, &column)
    }
}

pub(crate) use sealed::Granularity;

mod sealed {
    #[derive(Clone, Copy)]
    pub enum Granularity<'a> {
        Tensor(super::QParams),
        Axis(&'a super::AxisQParams),
    }

    pub trait Sealed {
        fn granularity(&self) -> Granularity<'_>;
    }
}

impl Granularity<'_> {
    pub(crate) fn code_type(self) -> CodeType {
        match self {
            Self::Tensor(params) => params.code_type,
            Self::Axis(params) => params.slices[0].code_type,
        }
    }
}

/// [`QParams`] or [`AxisQParams`]. Sealed.
pub trait Quantization: sealed::Sealed + Clone + fmt::Debug + Send + Sync + 'static {
    /// The type of the codes.
    fn code_type(&self) -> CodeType {
        self.granularity().code_type()
    }
}

impl sealed::Sealed for QParams {
    fn granularity(&self) -> Granularity<'_> {
        Granularity::Tensor(*self)
    }
}

impl sealed::Sealed for AxisQParams {
    fn granularity(&self) -> Granularity<'_> {
        Granularity::Axis(self)
    }
}

impl Quantization for QParams {}
impl Quantization for AxisQParams {}

/// Codes, with the parameters that give them meaning.
///
/// `C` holds the codes: a view or an array here, a tensor in the adapters. The operation that
/// takes the pair checks that the two agree.
///
/// ```
/// use quantlane::{Context, QParams, Quantized, View};
///
/// let x = Quantized::new(View::from(&[10u8, 14]), QParams::u8(0.5, 10)?);
/// assert_eq!(quantlane::dequantize(&Context::new()?, &x)?.into_vec(), [0.0, 2.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantized<C, P = QParams> {
    pub(crate) codes: C,
    pub(crate) params: P,
}

impl<C, P: Quantization> Quantized<C, P> {
    /// Pairs `codes` with `params`.
    pub fn new(codes: C, params: P) -> Self {
        Self { codes, params }
    }

    /// The codes.
    pub fn codes(&self) -> &C {
        &self.codes
    }

    /// The codes, to change in place.
    pub fn codes_mut(&mut self) -> &mut C {
        &mut self.codes
    }

    /// The scales and zero points.
    pub fn params(&self) -> &P {
        &self.params
    }

    /// The codes, without their parameters.
    pub fn into_codes(self) -> C {
        self.codes
    }

    /// Keeps the parameters and replaces the codes, as for a reshape or a slice.
    pub fn map<D>(self, f: impl FnOnce(C) -> D) -> Quantized<D, P> {
        Quantized::new(f(self.codes), self.params)
    }

    /// [`map`](Self::map) with a function that can fail.
    ///
    /// # Errors
    /// Whatever `f` returns.
    pub fn try_map<D, E>(self, f: impl FnOnce(C) -> Result<D, E>) -> Result<Quantized<D, P>, E> {
        Ok(Quantized::new(f(self.codes)?, self.params))
    }
}
