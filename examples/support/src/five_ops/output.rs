//! Results outside their framework: how two compare, and how they are saved.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::destination::{Kind, replace};

/// What [`save`] writes.
pub(super) const SAVED: Kind = Kind {
    name: "a file of five-ops results",
    model: false,
    tensors: &["widening_sub", "quantized_add", "interleave_4x4"],
};

/// A result, copied out of its tensor.
pub struct Output {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements, row-major.
    pub values: Values,
}

/// The elements of an [`Output`].
pub enum Values {
    /// Pixels or codes.
    U8(Vec<u8>),
    /// Differences.
    I16(Vec<i16>),
    /// Activations.
    F32(Vec<f32>),
}

/// How close two results are, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Agreement {
    Exact,
    WithinOneCode { differing: usize },
    Differs { differing: usize },
    OtherShapeOrType,
}

impl Agreement {
    /// Floats compare bit for bit. u8 values may be one apart if `rounded`.
    pub fn of(ours: &Output, theirs: &Output, rounded: bool) -> Self {
        fn count<T: Copy>(a: &[T], b: &[T], differ: impl Fn(T, T) -> bool) -> usize {
            a.iter().zip(b).filter(|&(&a, &b)| differ(a, b)).count() + a.len().abs_diff(b.len())
        }
        let (differing, tolerated) = match (&ours.values, &theirs.values) {
            _ if ours.shape != theirs.shape => return Self::OtherShapeOrType,
            (Values::U8(a), Values::U8(b)) => {
                let close = count(a, b, |a, b| a.abs_diff(b) > 1) == 0;
                (count(a, b, |a, b| a != b), rounded && close)
            }
            (Values::I16(a), Values::I16(b)) => (count(a, b, |a, b| a != b), false),
            (Values::F32(a), Values::F32(b)) => {
                (count(a, b, |a, b| a.to_bits() != b.to_bits()), false)
            }
            _ => return Self::OtherShapeOrType,
        };
        match differing {
            0 => Self::Exact,
            _ if tolerated => Self::WithinOneCode { differing },
            _ => Self::Differs { differing },
        }
    }

    pub fn holds(self) -> bool {
        matches!(self, Self::Exact | Self::WithinOneCode { .. })
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact => write!(f, "exact"),
            Self::WithinOneCode { differing } => write!(f, "within 1 code ({differing} differ)"),
            Self::Differs { differing } => write!(f, "NO ({differing} differ)"),
            Self::OtherShapeOrType => write!(f, "NO (shape or dtype)"),
        }
    }
}

/// Writes the named `results` to `path` as safetensors.
pub(super) fn save<'a>(
    results: impl Iterator<Item = (&'static str, &'a Output)>,
    path: &Path,
) -> Result<()> {
    let views = results.map(|(name, output)| {
        let (dtype, bytes) = match &output.values {
            Values::U8(values) => (Dtype::U8, &values[..]),
            Values::I16(values) => (Dtype::I16, cast_slice(values)),
            Values::F32(values) => (Dtype::F32, cast_slice(values)),
        };
        Ok((name, TensorView::new(dtype, output.shape.clone(), bytes)?))
    });
    let file = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;
    replace(path, &file).with_context(|| format!("cannot write {path:?}"))
}
