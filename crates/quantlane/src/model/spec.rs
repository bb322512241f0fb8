//! What a layer is, and what the kernel crate needs of a framework's own layer.

use super::tensors::FloatType;
use crate::activation::Activation;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::conv::window::{Conv2dOptions, Slide};
use crate::error::{Result, bail};
use crate::layers::BatchNorm;
use crate::to_vec::to_vec;
use crate::view::View;

pub(super) const OP: &str = "Quantizer";

/// What a layer is, whatever its state.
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
    /// A layer norm, with its epsilon.
    Norm(f64),
    /// An RMS norm, with its epsilon.
    RmsNorm(f64),
    /// A table of `[rows, width]`, which may also serve as a linear layer.
    Embedding,
    /// The sum of images, their product, or their channels side by side.
    Join,
    /// Attention or a gate. It has no weights, and runs on a kernel whenever any other layer does.
    Nameless,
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

    /// That of attention, or of a gate.
    pub fn nameless() -> Self {
        Self::new(Kind::Nameless, &[], false)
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
            kind: Kind::Join,
            activation,
            ..Self::nameless()
        })
    }

    /// Whether its kernel has int8 weights.
    pub(super) fn is_product(&self) -> bool {
        matches!(self.kind, Kind::Linear | Kind::Conv(_) | Kind::Embedding)
    }

    /// The shape of its kernel's weights: a convolution in one dimension has one row.
    pub(super) fn kernel_shape(&self) -> Vec<usize> {
        with_one_row(&self.shape)
    }

    /// The number of its weights and biases.
    pub fn num_params(&self) -> usize {
        let Some(&outputs) = self.shape.first() else {
            return 0;
        };
        self.shape.iter().product::<usize>() + usize::from(self.bias) * outputs
    }

    /// The memory that they take in f32.
    pub(super) fn float_bytes(&self) -> usize {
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
                    let (image, kernel) =
                        (with_one_row(x), with_one_row(&[&[0, 0], kernel].concat()));
                    let slides = Slide::both(OP, &image, [kernel[2], kernel[3]], window)?;
                    y[1] = outputs;
                    y.splice(2.., slides[4 - x.len()..].iter().map(|slide| slide.output));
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

/// `[a, b, len]` as `[a, b, 1, len]`. Any other rank stays.
fn with_one_row(shape: &[usize]) -> Vec<usize> {
    match *shape {
        [a, b, len] => vec![a, b, 1, len],
        _ => shape.to_vec(),
    }
}

/// Refuses shapes that do not broadcast, and gives that of the result.
pub fn broadcast_shapes(op: &'static str, a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    Ok(crate::layout::broadcast(op, a, b)?.to_vec())
}

/// Any of a framework's own layers.
pub trait Builtin: Clone + Send + Sync {
    /// Lends its parameters to `read`.
    fn read<R>(&self, read: impl FnMut(&Context, Parameters) -> Result<R>) -> Result<R>;

    /// The same kind of layer with these values, laid out as [`Parameters`] has them, and no norm.
    fn with_values(
        &self,
        weight: Vec<f32>,
        bias: Option<Vec<f32>>,
        dtype: FloatType,
    ) -> Result<Self>;

    /// The type of its parameters.
    fn dtype(&self) -> FloatType;

    /// Whether it is known to give the bits that it would after [`with_values`](Self::with_values).
    /// A norm does not, and a framework's product may round by the layout of its weights.
    fn is_as_loaded(&self) -> bool;
}

/// A float layer's parameters.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    /// Shaped as its [`Spec`] says.
    pub weight: &'a View<'a, f32>,
    /// One for each output.
    pub bias: Option<&'a [f32]>,
    /// The batch norm that follows it.
    pub norm: Option<BatchNorm<'a>>,
}

impl Parameters<'_> {
    /// The row-major weights and the bias with the norm folded in, if there is one.
    pub(super) fn folded(self, cx: &Context) -> Result<Option<(Vec<f32>, Vec<f32>)>> {
        let (Some(norm), Some(&outputs)) = (self.norm, self.weight.shape().first()) else {
            return Ok(None);
        };
        let mut weight = to_vec(cx, OP, self.weight)?;
        let mut bias = self
            .bias
            .map_or_else(|| zeroed(OP, outputs), |bias| Ok(bias.to_vec()))?;
        norm.fold_singly(&mut weight, &mut bias)?;
        if let Some(i) = bias.iter().position(|bias| !bias.is_finite()) {
            bail!(
                Quantization,
                OP,
                "the batch norm of channel {i} is not finite"
            );
        }
        Ok(Some((weight, bias)))
    }

    /// Lends `read` the weights and the bias, with any norm folded in.
    pub(super) fn with_folded<R>(
        self,
        cx: &Context,
        read: impl FnOnce(&View<f32>, Option<&[f32]>) -> Result<R>,
    ) -> Result<R> {
        match self.folded(cx)? {
            Some((weight, bias)) => read(&View::new(&weight, self.weight.shape())?, Some(&bias)),
            None => read(self.weight, self.bias),
        }
    }
}

/// `values` as f32, for a file. It is an error if that would change one.
pub fn exact_floats(name: &str, values: impl Iterator<Item = i64>) -> Result<Vec<f32>> {
    let exact = |value: i64| {
        if value.unsigned_abs() > 1 << f32::MANTISSA_DIGITS {
            bail!(
                DType,
                OP,
                "tensor `{name}` holds {value}, which a file's f32 cannot"
            );
        }
        Ok(value as f32)
    };
    values.map(exact).collect()
}
