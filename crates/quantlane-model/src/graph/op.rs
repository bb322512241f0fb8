//! What a node computes.

use quantlane::{Activation, Pool2dOptions};

use super::key::{Form, Key, Window};
use super::strided::{Axes, Strided};
use crate::layer::identity::activation_name;
use crate::layer::spec::Spec;

/// An operation. A node has the shape and the type of its result, so those are not here.
///
/// Operands of one operation have one rank. Only views and opaque operations take tensors with no elements.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The model's input of this number.
    Input(usize),
    /// Its parameter of this number.
    Param(usize),
    /// The graph's constant of this number.
    Constant(usize),
    /// Anything else that the framework does.
    Opaque,
    /// The same, with another result on each run.
    Random,
    /// The same, with several results, which only a [`Part`](Self::Part) reads.
    Tuple,
    /// The result of this number.
    Part(usize),
    /// Other strides on its operand.
    View(View),
    /// Of two tensors of floats, which broadcast.
    Binary(Arithmetic),
    /// Of floats and a number.
    Scalar(Arithmetic, f64),
    /// The error function.
    Erf,
    /// The exponential.
    Exp,
    /// Along an axis, which stays.
    Reduce(Reduction, usize),
    /// From one float type to another.
    Cast,
    /// Along an axis.
    Cat(usize),
    /// With so many zeros before and after each axis.
    Pad(Vec<(usize, usize)>),
    /// `[x, mask]`: this number where the mask is true.
    MaskFill(f64),
    /// `[x, mask, other]`: `other` where the mask is true.
    MaskWhere,
    /// `[a, b]`, and any bias.
    MatMul,
    /// `[table, ids]`: rows of a matrix.
    Gather,
    /// `[x, weight]`, and any bias, on sequences or images.
    Conv(Window),
    /// Of images.
    Pool(Pool),
    /// Of each element.
    Activate(Activation),
    /// Along an axis.
    Softmax(usize),
    /// Its logarithm.
    LogSoftmax(usize),
    /// `[x]`, then any weight, then any bias.
    Norm(Norm, f64, Activation),
    /// `[x, weight, bias, mean, variance]`, with an epsilon.
    BatchNorm(f64, Activation),
    /// `[q, k, v]` as `[batch, heads, tokens, depth]`, and any bias. It has a scale, and may be causal.
    Attention(f32, bool),
    /// `[mask]`, and any bias that it covers: an f32 bias with this number where the mask has this value.
    MaskBias(f32, bool),
    /// `[a, b]`: `activation(a) * b`.
    Gate(Activation),
    /// `[x, cos, sin]`, and whether a pair is two neighbours.
    Rope(bool),
    /// `[gates, cell]`.
    LstmCell,
    /// `[input's gates, recurrent gates, hidden]`.
    GruCell,
    /// `[x]`, and any residual. A linear layer takes rows, and gives them in any shape. A join has its operands.
    Layer(Box<Key>),
    /// `[x, shortcut]`: a convolution, and the join that adds to it.
    ConvSum(Box<[Key; 2]>),
}

impl Op {
    /// What a list of steps calls one that has so many `operands`, and whose first layer is `layer`.
    pub(crate) fn describe(&self, operands: usize, layer: Option<&Spec>) -> String {
        let (name, activation) = match self {
            Self::Layer(key) => {
                let name = match key.form {
                    Form::Linear if operands > 1 => "linear+sum",
                    Form::Linear => "linear",
                    Form::Table => "table",
                    Form::Conv(Window {
                        output_padding: None,
                        ..
                    }) => "conv",
                    Form::Conv(_) => "conv_transpose",
                    Form::Join(join, _) => join.name(),
                };
                (name, layer.map(|spec| spec.activation))
            }
            Self::ConvSum(keys) => (
                "conv+sum",
                keys[1].has_activation().then_some(Activation::Relu),
            ),
            Self::Activate(activation) => return activation_name(*activation),
            &Self::Gate(activation) => ("gate", Some(activation)),
            &Self::BatchNorm(_, activation) => ("batch_norm", Some(activation)),
            &Self::Norm(Norm::Groups(_), _, activation) => ("group_norm", Some(activation)),
            Self::Norm(Norm::Layer(_), ..) => ("layer_norm", None),
            Self::Norm(Norm::Rms(_), ..) => ("rms_norm", None),
            Self::Pool(Pool::Nearest) => ("upsample", None),
            Self::Pool(_) => ("pool", None),
            Self::Softmax(_) => ("softmax", None),
            Self::LogSoftmax(_) => ("log_softmax", None),
            Self::Attention(..) => ("attention", None),
            Self::MaskBias(..) => ("mask", None),
            Self::Rope(_) => ("rope", None),
            Self::LstmCell => ("lstm_cell", None),
            Self::GruCell => ("gru_cell", None),
            Self::Binary(arithmetic) => return format!("{arithmetic:?}"),
            other => return format!("{other:?}"),
        };
        match activation.filter(|&activation| activation != Activation::None) {
            Some(activation) => format!("{name}+{}", activation_name(activation)),
            None => name.into(),
        }
    }
}

/// A change of strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// The same elements in the same order. It may need a copy.
    Reshape,
    /// These of the operand's axes.
    Permute(Axes),
    /// From this place on each axis.
    Narrow(Axes),
    /// A broadcast.
    Expand,
}

impl View {
    /// What it makes of `layout`, for a result of `shape`, unless that needs a copy.
    pub(crate) fn of(&self, layout: &Strided, shape: &[usize]) -> Option<Strided> {
        match self {
            Self::Reshape => layout.reshaped(shape),
            Self::Permute(axes) => Some(layout.permuted(axes)),
            Self::Narrow(starts) => Some(layout.narrowed(starts, shape)),
            Self::Expand => Some(layout.expanded(shape)),
        }
    }
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

/// A function of many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
}

/// A change of an image's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// The largest of each window.
    Max(Pool2dOptions),
    /// Its mean.
    Average(Pool2dOptions),
    /// The mean of each channel.
    Global,
    /// As [`upsample_nearest2d`](quantlane::upsample_nearest2d).
    Nearest,
}

/// What a norm takes its statistics over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// An axis.
    Layer(usize),
    /// An axis, whose mean it leaves in.
    Rms(usize),
    /// Each of so many runs of channels, which are axis 1.
    Groups(usize),
}

impl Norm {
    /// The axis of its weight and its bias.
    pub(crate) fn axis(self) -> usize {
        match self {
            Self::Layer(axis) | Self::Rms(axis) => axis,
            Self::Groups(_) => 1,
        }
    }
}
