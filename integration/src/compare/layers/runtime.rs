//! ONNX Runtime's two forms of an int8 product.

use std::fmt::{Debug, Display};

use anyhow::{Context, Result};
use ort::value::PrimitiveTensorElementType;

use super::data::seven_bit;
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::Contender;
use crate::compare::onnx::Graph;

#[derive(Clone, Copy)]
pub enum Form {
    /// i8 weights. Without VNNI, x86 sums pairs of products in 16 bits, which may saturate.
    Fast,
    /// u8 weights, which ONNX Runtime recommends where that happens.
    Exact,
}

impl Form {
    pub fn peer(self) -> &'static str {
        match self {
            Self::Fast => "onnxruntime",
            Self::Exact => "onnxruntime-exact",
        }
    }

    /// The constants `w` and `w_zero`.
    pub fn weights(self, shape: &[usize], codes: &[i8]) -> String {
        let (dtype, zero) = match self {
            Self::Fast => ("int8", 0),
            Self::Exact => ("uint8", 128),
        };
        let codes = list(codes.iter().map(|&code| i16::from(code) + zero));
        format!("{dtype}{shape:?} w = {{{codes}}}, {dtype} w_zero = {{{zero}}}")
    }

    /// Binds `x`. A form that may saturate must first match `reference` where it cannot.
    pub fn contender<T>(
        self,
        mut graph: Graph,
        (shape, x): (&[usize], &[u8]),
        reference: impl Fn(&[u8]) -> Answer,
        tolerance: Tolerance,
    ) -> Result<Contender>
    where
        T: PrimitiveTensorElementType + Copy + Debug + Into<f64>,
    {
        let small = seven_bit(x);
        let expected = reference(&small);
        graph = graph.input("x", shape, &small)?;
        expected
            .check(&graph.answer::<T>(&expected.shape)?, tolerance)
            .context("ONNX Runtime is wrong on 7-bit activations")?;
        let contender = graph
            .input("x", shape, x)?
            .contender::<T>(&expected.shape)?;
        Ok(match self {
            Self::Fast => contender.saturating(),
            Self::Exact => contender,
        })
    }
}

/// The values of a constant, in ONNX's textual syntax.
pub fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(",")
}
