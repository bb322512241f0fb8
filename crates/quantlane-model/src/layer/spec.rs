//! What a layer is, whatever its state.

use quantlane::{Activation, Conv2dOptions, ConvTransposeOptions, Result};

use crate::error::{OP, bail};
use crate::shape::with_row;

/// A layer's kind, shape and settings.
#[derive(Clone, Debug)]
pub struct Spec {
    /// What it computes.
    pub kind: Kind,
    /// The shape of its weights, with the outputs first. It is empty if there are none.
    pub shape: Vec<usize>,
    /// The outputs of each part, if it is several linear layers in one.
    pub parts: Vec<usize>,
    /// Whether it has a bias, once any batch norm is folded in.
    pub bias: bool,
    /// What follows it.
    pub activation: Activation,
}

/// What a layer computes.
#[derive(Clone, Debug)]
pub enum Kind {
    /// A product with `[out, in]`.
    Linear,
    /// A convolution in one dimension or two. Its window is an error if no kernel has it.
    Conv(Result<Conv2dOptions>),
    /// A transposed convolution in one dimension or two. Its weights too have the outputs first.
    ConvTranspose(ConvTransposeOptions),
    /// A layer norm, with its epsilon.
    Norm(f64),
    /// An RMS norm, with its epsilon.
    RmsNorm(f64),
    /// A table of `[rows, width]`, which may also serve as a linear layer.
    Embedding,
    /// The sum of images, their product, or their channels side by side.
    Join,
    /// A gate. It has no weights, and runs on a kernel whenever any other layer does.
    Gate,
    /// The same holds for attention. All of a model's is in integers, or none is.
    Attention,
}

impl Spec {
    /// That of a layer with no parts and no activation.
    pub fn new(kind: Kind, shape: &[usize], bias: bool) -> Self {
        Self {
            kind,
            shape: shape.to_vec(),
            parts: Vec::new(),
            bias,
            activation: Activation::None,
        }
    }

    /// That of a layer with no weights.
    pub fn weightless(kind: Kind) -> Self {
        Self::new(kind, &[], false)
    }

    /// Whether it is attention or a gate, which have no name and no entry in a file.
    pub fn is_stateless(&self) -> bool {
        matches!(self.kind, Kind::Gate | Kind::Attention)
    }

    /// That of a join, unless no sum of codes has that `activation`.
    pub fn join(activation: Activation) -> Result<Self> {
        if !matches!(activation, Activation::None | Activation::Relu) {
            bail!(
                Argument,
                "Join",
                "the activation is {activation:?}, not None or Relu"
            );
        }
        Ok(Self {
            activation,
            ..Self::weightless(Kind::Join)
        })
    }

    /// Whether its kernel has int8 weights.
    pub(crate) fn is_gemm(&self) -> bool {
        matches!(
            self.kind,
            Kind::Linear | Kind::Conv(_) | Kind::ConvTranspose(_) | Kind::Embedding
        )
    }

    /// The shape of its kernel's weights: a convolution in one dimension has one row.
    pub(crate) fn kernel_shape(&self) -> Vec<usize> {
        with_row(&self.shape, 1)
    }

    /// The number of its weights and biases.
    pub fn num_params(&self) -> usize {
        let Some(&outputs) = self.shape.first() else {
            return 0;
        };
        self.shape.iter().product::<usize>() + usize::from(self.bias) * outputs
    }

    /// The memory that they take in f32.
    pub(crate) fn float_bytes(&self) -> usize {
        self.num_params() * size_of::<f32>()
    }

    /// The shape of its result for an input shaped `x`, unless only the framework knows its window.
    ///
    /// # Errors
    /// If `x` does not fit it.
    pub fn output_shape(&self, x: &[usize]) -> Result<Option<Vec<usize>>> {
        let (weights, mut y) = (&self.shape[..], x.to_vec());
        let fits = match (&self.kind, weights) {
            (Kind::Conv(Ok(window)), &[outputs, inputs, ref kernel @ ..]) => {
                let fits =
                    x.len() == weights.len() && Some(x[1]) == inputs.checked_mul(window.groups);
                if fits {
                    let kernel = with_row(&[&[0, 0], kernel].concat(), 1);
                    let size = window.output_size([kernel[2], kernel[3]], &with_row(x, 1))?;
                    y[1] = outputs;
                    y.splice(2.., size[4 - x.len()..].iter().copied());
                }
                fits
            }
            (Kind::Linear | Kind::Embedding, &[outputs, inputs]) => y
                .last_mut()
                .is_some_and(|last| std::mem::replace(last, outputs) == inputs),
            (Kind::Norm(_) | Kind::RmsNorm(_), [features]) => x.last() == Some(features),
            _ => return Ok(None),
        };
        if !fits {
            bail!(
                Shape,
                OP,
                "x has shape {x:?}, which does not fit weights of shape {weights:?}"
            );
        }
        Ok(Some(y))
    }
}
