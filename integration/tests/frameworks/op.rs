//! A call to one of our operations, as data, so that one check can drive any of them.

use quantlane::{Activation, AxisQParams, CodeType, ErrorKind, Overflow, QParams, ScatterMode};

use crate::host::DType;

pub const MODES: [ScatterMode; 3] = [
    ScatterMode::Overwrite,
    ScatterMode::Add,
    ScatterMode::ZeroThenAdd,
];

/// An operation with all its arguments but the tensors of values.
#[derive(Clone, Debug)]
pub enum Op {
    Relu,
    LeakyRelu(f64),
    QuantizedRelu(Params),
    WideningSub(Overflow),
    Quantize(Params),
    Dequantize(Params),
    /// With the parameters of `a`, `b` and the output.
    QuantizedAdd([QParams; 3], Activation),
    QuantizedSub([QParams; 3], Activation),
    /// Takes `x` and `updates`.
    Scatter {
        dim: usize,
        index: Vec<i64>,
        index_dtype: DType,
        mode: ScatterMode,
    },
    Interleave,
    Deinterleave(usize),
}

impl Op {
    pub fn scatter(dim: usize, index: &[i64], mode: ScatterMode) -> Self {
        Self::Scatter {
            dim,
            index: index.to_vec(),
            index_dtype: DType::I64,
            mode,
        }
    }

    pub fn has_inplace(&self) -> bool {
        matches!(
            self,
            Self::Relu | Self::LeakyRelu(_) | Self::QuantizedRelu(_) | Self::Scatter { .. }
        )
    }

    /// What its error messages must call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Relu | Self::QuantizedRelu(_) => "relu",
            Self::LeakyRelu(_) => "leaky_relu",
            Self::WideningSub(_) => "widening_sub",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(_) => "dequantize",
            Self::QuantizedAdd(..) => "quantized_add",
            Self::QuantizedSub(..) => "quantized_sub",
            Self::Scatter { .. } => "scatter",
            Self::Interleave => "interleave_4x4",
            Self::Deinterleave(_) => "deinterleave_4x4",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Params {
    Tensor(QParams),
    Axis(AxisQParams),
}

/// Evaluates `$body` with `$p` bound to whichever kind of parameters a `&Params` holds.
macro_rules! with_params {
    ($params:expr, $p:ident => $body:expr) => {
        match $params.clone() {
            $crate::op::Params::Tensor($p) => $body,
            $crate::op::Params::Axis($p) => $body,
        }
    };
}
pub(crate) use with_params;

/// Parameters for codes of `dtype`.
pub fn qparams(dtype: DType, scale: f32, zero_point: i32) -> QParams {
    let codes = if dtype == DType::I8 {
        CodeType::I8
    } else {
        CodeType::U8
    };
    QParams::new(codes, scale, zero_point).unwrap()
}

/// An adapter's error.
#[derive(Debug)]
pub struct Refusal {
    pub kind: ErrorKind,
    pub message: String,
}
