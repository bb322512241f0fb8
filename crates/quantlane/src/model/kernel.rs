//! What stands in for a framework's layer: made from its floats, or taken from a file.

use super::recipe::{Outliers, Recipe, Rounding};
use super::spec::{Kind, OP, Parameters, Spec};
use super::table::Table;
use super::watch::Seen;
use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::file::ModelFile;
use crate::file::storable::Storable;
use crate::layers::{LayerNorm, LayerOptions, QConv2d, QLinear, QWeights, RmsNorm, WeightMethod};
use crate::layout::Layout;
use crate::quantized::QParams;
use crate::to_vec::to_vec;
use crate::view::View;

/// A layer on Quantlane's own code.
#[derive(Clone, Debug)]
pub enum Kernel {
    /// For [`Kind::Linear`].
    Linear(QLinear),
    /// For [`Kind::Conv`].
    Conv {
        /// The convolution, with the ranges that calibration gave it.
        conv: QConv2d,
        /// Whether `forward_join` adds the shortcut before it rounds. Without that the block's own
        /// result becomes codes first, as it must if it has an activation.
        adds_shortcut: bool,
    },
    /// For [`Kind::Norm`].
    Norm(LayerNorm),
    /// For [`Kind::RmsNorm`].
    RmsNorm(RmsNorm),
    /// For [`Kind::Embedding`].
    Embedding(Table),
    /// For [`Kind::Join`]: the parameters of the result, if the samples gave it a range.
    Join(Option<QParams>),
    /// For [`Kind::Nameless`].
    Nameless,
}

impl Kernel {
    /// That of a join, if calibration saw that its result can be codes.
    pub(super) fn join(recipe: Recipe, seen: &Seen) -> Result<Option<Self>> {
        let params = seen.output_params(recipe)?;
        Ok(seen.gives_codes.then_some(Self::Join(params)))
    }

    pub(super) fn adds_shortcut(&self) -> bool {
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

    /// That of a layer with weights.
    pub(super) fn new(
        cx: &Context,
        spec: &Spec,
        floats: Parameters,
        recipe: Recipe,
        seen: &Seen,
    ) -> Result<Self> {
        let options = LayerOptions {
            activation: spec.activation,
            input: seen.input_params(recipe)?,
            output: seen.output_params(recipe)?,
        };
        floats.with_folded(cx, |weight, bias| match &spec.kind {
            Kind::Linear | Kind::Embedding => {
                let method = match (recipe.outliers, &seen.magnitudes[..]) {
                    (Outliers::Ignore, _) => WeightMethod::Nearest,
                    (Outliers::Rotate, _) | (Outliers::Smooth, []) => WeightMethod::Rotated,
                    (Outliers::Smooth, magnitudes) => WeightMethod::Smoothed(magnitudes),
                };
                let weights = QWeights::from_float_by(cx, weight, bias, method)?;
                if matches!(spec.kind, Kind::Embedding) {
                    return Table::new(weights).map(Self::Embedding);
                }
                QLinear::new(cx, &weights)?
                    .with_options(options)
                    .map(Self::Linear)
            }
            Kind::Conv(window) => {
                let method = match recipe.rounding {
                    Rounding::Nearest => WeightMethod::Nearest,
                    Rounding::Cancelling => WeightMethod::Cancelling,
                };
                let (window, weight) = (window.clone()?, with_one_row(weight)?);
                let weights = QWeights::from_float_by(cx, &weight, bias, method)?;
                Ok(Self::Conv {
                    conv: QConv2d::new(cx, &weights, window)?.with_options(options)?,
                    adds_shortcut: seen.adds_shortcut,
                })
            }
            &Kind::Norm(epsilon) => {
                LayerNorm::new(cx, weight, bias.map(View::from).as_ref(), epsilon).map(Self::Norm)
            }
            &Kind::RmsNorm(epsilon) => RmsNorm::new(cx, weight, epsilon).map(Self::RmsNorm),
            Kind::Join | Kind::Nameless => unreachable!("these have no weights"),
        })
    }

    /// Takes the layer `name` out of `file`, unless that has it in float.
    pub(super) fn take(
        cx: &Context,
        file: &mut ModelFile,
        name: &str,
        spec: &Spec,
        adds_shortcut: bool,
    ) -> Result<Option<Self>> {
        let part = |part: &str| format!("{name}.{part}");
        let (whole, weight) = (file.contains(name), file.contains(&part("weight")));
        let kernel = match spec.kind {
            Kind::Linear if whole => Self::Linear(file.linear(cx, name)?),
            Kind::Conv(_) if whole => Self::Conv {
                conv: file.conv2d(cx, name)?,
                adds_shortcut: adds_shortcut && spec.activation == Activation::None,
            },
            Kind::Norm(_) if file.contains(&part("epsilon")) => {
                Self::Norm(file.layer_norm(cx, name)?)
            }
            Kind::RmsNorm(_) if file.contains(&part("rms_epsilon")) => {
                Self::RmsNorm(file.rms_norm(cx, name)?)
            }
            Kind::Embedding if whole => Self::Embedding(file.embedding(name)?.into()),
            Kind::Join
                if file
                    .stored_tensor(name)
                    .is_ok_and(|mark| mark.shape() == [0]) =>
            {
                file.remove(name);
                return Ok(None);
            }
            Kind::Join if whole => Self::Join(Some(file.params(name)?)),
            _ if weight && !spec.shape.is_empty() => return Ok(None),
            _ => bail!(Format, OP, "the file has no layer `{name}`"),
        };
        kernel.check(name, spec)?;
        if let Some(weights) = file.stored_weights(name) {
            check_bias(name, spec, weights.bias())?;
        }
        let entries = match kernel {
            Self::Norm(_) => ["weight", "bias", "epsilon"].map(part).to_vec(),
            Self::RmsNorm(_) => ["weight", "rms_epsilon"].map(part).to_vec(),
            _ => vec![name.to_owned()],
        };
        for entry in entries {
            file.remove(&entry);
        }
        Ok(Some(kernel))
    }

    /// Refuses a stored layer that computes something other than `spec`.
    fn check(&self, name: &str, spec: &Spec) -> Result<()> {
        macro_rules! same {
            ($what:literal, $stored:expr, $wanted:expr) => {
                let (stored, wanted) = ($stored, $wanted);
                if stored != wanted {
                    bail!(
                        Shape,
                        OP,
                        "layer `{name}` has {} {stored:?} in the file, but {wanted:?} in the model",
                        $what
                    );
                }
            };
        }
        match (self, &spec.kind) {
            (Self::Linear(layer), _) => {
                same!("shape", &layer.shape()[..], &spec.shape[..]);
                same!("activation", layer.options().activation, spec.activation);
            }
            (Self::Conv { conv: layer, .. }, Kind::Conv(window)) => {
                same!("shape", layer.shape().to_vec(), spec.kernel_shape());
                same!("activation", layer.options().activation, spec.activation);
                same!("window", layer.conv_options(), window.clone()?);
            }
            (Self::Norm(norm), &Kind::Norm(epsilon)) => {
                let stored = norm.parameters();
                same!("shape", &[stored.weight.len()][..], &spec.shape[..]);
                same!("epsilon", stored.epsilon as f32, epsilon as f32);
                check_bias(name, spec, &stored.bias)?;
            }
            (Self::RmsNorm(norm), &Kind::RmsNorm(epsilon)) => {
                same!("shape", &[norm.weight.len()][..], &spec.shape[..]);
                same!("epsilon", norm.epsilon as f32, epsilon as f32);
            }
            (Self::Embedding(table), _) => {
                same!("shape", table.rows.weights().shape(), &spec.shape[..]);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs a drop-in layer. Like the frameworks' own, it gives row-major floats.
    pub(super) fn floats(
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
                Self::Linear(table.output(cx)?.clone()).floats(cx, spec, x, residual)
            }
            (Self::Conv { conv: layer, .. }, None) => {
                let rank = spec.shape.len();
                if x.shape().len() != rank {
                    bail!(
                        Shape,
                        "QConv2d",
                        "x has shape {:?}, not rank {rank}",
                        x.shape()
                    );
                }
                let y = layer.forward(cx, &with_one_row(x)?)?;
                let mut shape = y.shape().to_vec();
                shape.drain(2..6 - rank);
                let data = match y.is_channels_last() {
                    true => to_vec(cx, OP, &y.view())?,
                    false => y.into_storage(),
                };
                let layout = Layout::covering(OP, data.len(), &shape)?;
                Ok(Array::from_parts(data, layout))
            }
            _ => unreachable!("no drop-in layer makes this call"),
        }
    }

    /// The row-major weights and the bias that it stands for.
    ///
    /// # Errors
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
    pub fn to_floats(&self, cx: &Context) -> Result<(Vec<f32>, Vec<f32>)> {
        let weights = match self {
            Self::Linear(layer) => layer.try_to_weights()?,
            Self::Conv { conv: layer, .. } => layer.try_to_weights()?,
            Self::Norm(norm) => {
                let stored = norm.parameters();
                return Ok((stored.weight.clone(), stored.bias.clone()));
            }
            Self::RmsNorm(norm) => return Ok((norm.weight.to_vec(), Vec::new())),
            Self::Embedding(table) => return Ok((table.rows.weights().to_floats(cx)?, Vec::new())),
            Self::Join(_) | Self::Nameless => return Ok(Default::default()),
        };
        Ok((weights.to_floats(cx)?, weights.bias().to_vec()))
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.size_in_bytes(),
            Self::Conv { conv: layer, .. } => layer.size_in_bytes(),
            Self::Norm(norm) => norm.size_in_bytes(),
            Self::RmsNorm(norm) => norm.size_in_bytes(),
            Self::Embedding(table) => table.bytes(),
            Self::Join(_) | Self::Nameless => 0,
        }
    }
}

impl Kernel {
    /// The bytes of its weights, scales and bias in a file.
    pub(super) fn tensor_bytes(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.tensor_bytes(),
            Self::Conv { conv: layer, .. } => layer.tensor_bytes(),
            Self::Norm(norm) => norm.tensor_bytes(),
            Self::RmsNorm(norm) => norm.tensor_bytes(),
            Self::Embedding(table) => table.rows.tensor_bytes(),
            Self::Join(_) | Self::Nameless => 0,
        }
    }

    pub(super) fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        match self {
            Self::Linear(layer) => layer.insert_into(file, name),
            Self::Conv { conv: layer, .. } => layer.insert_into(file, name),
            Self::Norm(norm) => norm.insert_into(file, name),
            Self::RmsNorm(norm) => norm.insert_into(file, name),
            Self::Embedding(table) => table.rows.insert_into(file, name),
            Self::Join(Some(params)) => file.insert_params(name, *params),
            // A join in float leaves a mark, so that one which is missing is an error.
            Self::Join(None) => file.insert_tensor(name, &View::new(&[], &[0])?),
            Self::Nameless => Ok(()),
        }
    }
}

fn check_bias(name: &str, spec: &Spec, bias: &[f32]) -> Result<()> {
    if !spec.bias && bias.iter().any(|&bias| bias != 0.0) {
        bail!(
            Shape,
            OP,
            "layer `{name}` has a bias in the file, but none in the model"
        );
    }
    Ok(())
}

/// `[a, b, len]` as `[a, b, 1, len]`. Any other rank stays.
fn with_one_row<'a>(x: &View<'a, f32>) -> Result<View<'a, f32>> {
    let (data, layout) = x.parts();
    let mut layout = layout.clone();
    if layout.rank() == 3 {
        layout.shape.insert(2, 1);
        layout.strides.insert(2, 0);
    }
    View::at(data, &layout)
}
