//! What stands in for a framework's layer, and how it runs.

use quantlane::{
    Activation, Array, Context, Input, LayerNorm, LayerOptions, Output, OutputKind, QConv2d,
    QConvTranspose, QLayer, QLinear, QParams, Result, RmsNorm, View,
};

use crate::error::bail;
use crate::layer::spec::Spec;
use crate::layer::table::Table;
use crate::shape::as_images;

/// A layer on Quantlane's own code.
#[derive(Clone, Debug)]
pub enum Kernel {
    /// For [`Kind::Linear`](crate::Kind::Linear).
    Linear(QLinear),
    /// For [`Kind::Conv`](crate::Kind::Conv).
    Conv {
        /// The convolution, with the ranges that calibration gave it.
        conv: QConv2d,
        /// Whether `forward_join` adds the shortcut before it rounds. Without that the block's own
        /// result becomes codes first, as it must if it has an activation.
        adds_shortcut: bool,
    },
    /// For [`Kind::ConvTranspose`](crate::Kind::ConvTranspose).
    ConvTranspose(Box<QConvTranspose>),
    /// For [`Kind::Norm`](crate::Kind::Norm).
    Norm(LayerNorm),
    /// For [`Kind::RmsNorm`](crate::Kind::RmsNorm).
    RmsNorm(RmsNorm),
    /// For [`Kind::Embedding`](crate::Kind::Embedding).
    Embedding(Table),
    /// For [`Kind::Join`](crate::Kind::Join): the parameters of the result, if the samples gave it a range.
    Join(Option<QParams>),
    /// For a gate, and for attention in float.
    Stateless,
    /// For attention in integers.
    IntegerAttention,
}

impl Kernel {
    pub(crate) fn adds_shortcut(&self) -> bool {
        matches!(
            self,
            Self::Conv {
                adds_shortcut: true,
                ..
            }
        )
    }

    /// The same linear layer, with another activation.
    pub fn with_activation(self, activation: Activation) -> Result<Self> {
        let Self::Linear(layer) = self else {
            unreachable!("only a linear layer changes its activation");
        };
        let options = layer.options().with_activation(activation);
        layer.with_options(options).map(Self::Linear)
    }

    /// Runs a drop-in layer. Like the frameworks' own, it gives row-major floats.
    pub(crate) fn floats(
        &self,
        cx: &Context,
        spec: &Spec,
        x: &View<f32>,
        residual: Option<&View<f32>>,
    ) -> Result<Array<f32>> {
        match (self, residual) {
            (Self::Linear(layer), None) => layer.forward(cx, x),
            (Self::Linear(layer), Some(residual)) => layer.forward_residual(cx, x, residual),
            (Self::Norm(norm), None) => norm.forward(cx, x),
            (Self::RmsNorm(norm), None) => norm.forward(cx, x),
            (Self::Embedding(table), _) => {
                Self::Linear(table.output(cx)?).floats(cx, spec, x, residual)
            }
            (Self::Conv { .. } | Self::ConvTranspose(_), None) => {
                let rank = spec.shape.len();
                if x.shape().len() != rank {
                    bail!(
                        Shape,
                        "QConv2d",
                        "x has shape {:?}, not rank {rank}",
                        x.shape()
                    );
                }
                let Output::Floats(y) =
                    self.convolve(cx, &Input::Floats(as_images(x)?), None, OutputKind::Floats)?
                else {
                    unreachable!("floats were asked for");
                };
                let mut shape = y.shape().to_vec();
                shape.drain(2..6 - rank);
                let data = match y.is_channels_last() {
                    true => y.view().to_vec(cx)?,
                    false => y.into_storage(),
                };
                Array::new(data, &shape)
            }
            _ => unreachable!("no drop-in layer makes this call"),
        }
    }

    /// Runs a convolution.
    pub(crate) fn convolve(
        &self,
        cx: &Context,
        x: &Input,
        residual: Option<&Input>,
        kind: OutputKind,
    ) -> Result<Output> {
        match self {
            Self::Conv { conv, .. } => conv.run(cx, x, residual, kind),
            Self::ConvTranspose(conv) => conv.run(cx, x, residual, kind),
            _ => unreachable!("no block makes this call"),
        }
    }

    /// Those of a convolution.
    pub(crate) fn conv_options(&self) -> LayerOptions {
        match self {
            Self::Conv { conv, .. } => conv.options(),
            Self::ConvTranspose(conv) => conv.options(),
            _ => unreachable!("a block has a convolution"),
        }
    }

    /// The row-major weights and the bias that it stands for.
    ///
    /// # Errors
    /// [`Allocation`](quantlane::ErrorKind::Allocation) if there is no room for them.
    pub fn to_floats(&self, cx: &Context) -> Result<(Vec<f32>, Vec<f32>)> {
        let weights = match self {
            Self::Linear(layer) => layer.try_to_weights()?,
            Self::Conv { conv: layer, .. } => layer.try_to_weights()?,
            Self::ConvTranspose(layer) => layer.try_to_weights()?,
            Self::Norm(norm) => return Ok((norm.weight().to_vec(), norm.bias().to_vec())),
            Self::RmsNorm(norm) => return Ok((norm.weight().to_vec(), Vec::new())),
            Self::Embedding(table) => {
                return Ok((table.unpacked()?.weights().dequantize(cx)?, Vec::new()));
            }
            Self::Join(_) | Self::Stateless | Self::IntegerAttention => {
                return Ok(Default::default());
            }
        };
        Ok((weights.dequantize(cx)?, weights.bias().to_vec()))
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.size_in_bytes(),
            Self::Conv { conv: layer, .. } => layer.size_in_bytes(),
            Self::ConvTranspose(layer) => layer.size_in_bytes(),
            Self::Norm(norm) => norm.size_in_bytes(),
            Self::RmsNorm(norm) => norm.size_in_bytes(),
            Self::Embedding(table) => table.rows().size_in_bytes(),
            Self::Join(_) | Self::Stateless | Self::IntegerAttention => 0,
        }
    }
}
