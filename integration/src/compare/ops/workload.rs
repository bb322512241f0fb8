//! What a row of the five operations computes, and its operands as plain data.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use quantlane::{QParams, bf16, f16};
use quantlane_example_support::five_ops::Blend;

use crate::compare::answer::Tolerance;
use crate::compare::harness::{Contender, Field};

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Relu,
    LeakyRelu,
    SubU8,
    SubSaturate,
    QuantizedAdd,
    /// Along axis 0, with as many updates as rows.
    ScatterAdd,
    InterleaveU8,
    InterleaveF32,
}

impl Op {
    pub const ALL: [Self; 8] = [
        Self::Relu,
        Self::LeakyRelu,
        Self::SubU8,
        Self::SubSaturate,
        Self::QuantizedAdd,
        Self::ScatterAdd,
        Self::InterleaveU8,
        Self::InterleaveF32,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::LeakyRelu => "leaky_relu",
            Self::SubU8 => "sub_u8_u8",
            Self::SubSaturate => "sub_i16_u8_saturate",
            Self::QuantizedAdd => "quantized_add",
            Self::ScatterAdd => "scatter_add",
            Self::InterleaveU8 => "interleave_u8",
            Self::InterleaveF32 => "interleave_f32",
        }
    }

    pub fn on(self, shape: &[usize]) -> Workload {
        Workload {
            op: self,
            shape: shape.to_vec(),
            variant: Variant::Plain,
        }
    }
}

/// How a workload departs from contiguous operands of one shape, with f32 for floats.
#[derive(Clone, PartialEq)]
pub enum Variant {
    Plain,
    /// The first operand is a transposed view.
    Transposed,
    BothTransposed,
    /// The second operand has this shape.
    Broadcast(Vec<usize>),
    F16,
    Bf16,
}

#[derive(Clone)]
pub struct Workload {
    pub op: Op,
    pub shape: Vec<usize>,
    pub variant: Variant,
}

impl Workload {
    pub fn with(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    pub fn first<T: Random>(&self) -> Operand<T> {
        let transposed = matches!(self.variant, Variant::Transposed | Variant::BothTransposed);
        Operand::random(self.shape.clone(), transposed, 1)
    }

    /// The second operand of a sum or a difference, or a scatter's updates.
    pub fn second<T: Random>(&self) -> Operand<T> {
        Operand::random(
            self.second_shape(),
            self.variant == Variant::BothTransposed,
            2,
        )
    }

    /// Has the first operand's rank, which Burn needs.
    fn second_shape(&self) -> Vec<usize> {
        match &self.variant {
            Variant::Broadcast(shape) => {
                [&vec![1; self.shape.len() - shape.len()], &shape[..]].concat()
            }
            _ => self.shape.clone(),
        }
    }

    /// Random rows to scatter to, with repeats.
    pub fn index(&self) -> Vec<i64> {
        let (mut rng, rows) = (Rng::with_seed(3), self.shape[0] as i64);
        (0..rows).map(|_| rng.i64(0..rows)).collect()
    }

    /// Every row once, in random order.
    pub fn distinct_index(&self) -> Vec<i64> {
        let mut index: Vec<_> = (0..self.shape[0] as i64).collect();
        Rng::with_seed(3).shuffle(&mut index);
        index
    }

    /// The bytes of the operands and the result.
    pub fn bytes(&self) -> usize {
        let first: usize = self.shape.iter().product();
        let second: usize = self.second_shape().iter().product();
        let float = match self.variant {
            Variant::F16 | Variant::Bf16 => 2,
            _ => 4,
        };
        match self.op {
            Op::Relu | Op::LeakyRelu | Op::InterleaveF32 => 2 * float * first,
            Op::SubU8 => 3 * first + second,
            Op::SubSaturate => 4 * first + second,
            Op::QuantizedAdd => 2 * first + second,
            Op::ScatterAdd => 3 * float * first + 8 * self.shape[0],
            Op::InterleaveU8 => 2 * first,
        }
    }

    pub fn field(&self, ours: Contender, theirs: Vec<Contender>) -> Field {
        let tolerance = match (self.op, &self.variant) {
            // The built-in ways do not fuse and round ties up. ONNX Runtime fuses on some CPUs.
            (Op::QuantizedAdd, _) => Tolerance::Absolute(1.0),
            // candle rounds the slope to the half type first.
            (Op::LeakyRelu, Variant::F16) => Tolerance::Relative(f16::EPSILON.to_f32()),
            (Op::LeakyRelu, Variant::Bf16) => Tolerance::Relative(bf16::EPSILON.to_f32()),
            _ => Tolerance::Exact,
        };
        Field {
            ours,
            theirs,
            tolerance,
            bytes: Some(self.bytes()),
            layer: None,
            reference: None,
        }
    }
}

/// The row's `case`.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |shape: &[usize]| Vec::from_iter(shape.iter().map(usize::to_string)).join("x");
        f.write_str(&text(&self.shape))?;
        match &self.variant {
            Variant::Plain => Ok(()),
            Variant::Transposed => write!(f, " transposed"),
            Variant::BothTransposed => write!(f, " both transposed"),
            Variant::Broadcast(shape) if self.op == Op::QuantizedAdd => {
                write!(f, " plus {}", text(shape))
            }
            Variant::Broadcast(shape) => write!(f, " minus {}", text(shape)),
            Variant::F16 => write!(f, " f16"),
            Variant::Bf16 => write!(f, " bf16"),
        }
    }
}

/// The parameters of every quantized addition. `scripts/bench/compare_graphs.py` has the same.
pub fn blend() -> Result<Blend> {
    Ok(Blend {
        a: QParams::u8(0.0186, 114)?,
        b: QParams::u8(0.0113, 97)?,
        output: QParams::u8(0.0217, 121)?,
    })
}

pub struct Operand<T> {
    pub values: Vec<T>,
    /// The shape in which `values` is row-major.
    pub shape: Vec<usize>,
    /// Whether the operation gets the transpose of that.
    pub transposed: bool,
}

impl<T: Random> Operand<T> {
    fn random(mut shape: Vec<usize>, transposed: bool, seed: u64) -> Self {
        if transposed {
            shape.reverse();
        }
        let mut rng = Rng::with_seed(seed);
        let values = (0..shape.iter().product())
            .map(|_: usize| T::random(&mut rng))
            .collect();
        Self {
            values,
            shape,
            transposed,
        }
    }
}

pub trait Random {
    fn random(rng: &mut Rng) -> Self;
}

impl Random for u8 {
    fn random(rng: &mut Rng) -> Self {
        rng.u8(..)
    }
}

impl Random for i16 {
    fn random(rng: &mut Rng) -> Self {
        rng.i16(..)
    }
}

/// Of either sign, and so far from zero that no product is subnormal in f16.
impl Random for f32 {
    fn random(rng: &mut Rng) -> Self {
        let magnitude = 0.01 + rng.f32();
        if rng.bool() { magnitude } else { -magnitude }
    }
}
