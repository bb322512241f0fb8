//! What stands in for a framework's layer: made from its floats, or taken from a file.

use super::recipe::{Outliers, Recipe, Rounding};
use super::spec::{Kind, OP, Parameters, Spec};
use super::table::Table;
use super::watch::Seen;
use crate::array::Array;
use crate::calibrate::Calibrator;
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
    Conv(QConv2d),
    /// For [`Kind::Norm`].
    Norm(LayerNorm),
    /// For [`Kind::RmsNorm`].
    RmsNorm(RmsNorm),
    /// For [`Kind::Embedding`].
    Embedding(Table),
    /// For [`Kind::Join`]: the parameters of the result.
    Join(QParams),
    /// For [`Kind::Nameless`].
    Nameless,
}

impl Kernel {
    /// That of a join, if calibration found parameters for it.
    pub(super) fn join(recipe: Recipe, seen: &Seen) -> Result<Option<Self>> {
        Ok(widened(&seen.output, recipe)?.map(Self::Join))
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
            input: widened(&seen.input, recipe)?,
            output: widened(&seen.output, recipe)?,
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
                QConv2d::new(cx, &weights, window)?
                    .with_options(options)
                    .map(Self::Conv)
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
    ) -> Result<Option<Self>> {
        let part = |part: &str| format!("{name}.{part}");
        let (whole, weight) = (file.contains(name), file.contains(&part("weight")));
        let kernel = match spec.kind {
            Kind::Linear if whole => Self::Linear(file.linear(cx, name)?),
            Kind::Conv(_) if whole => Self::Conv(file.conv2d(cx, name)?),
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
            Kind::Join if whole => Self::Join(file.params(name)?),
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
            (Self::Conv(layer), Kind::Conv(window)) => {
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
            (Self::Conv(layer), None) => {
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
            Self::Conv(layer) => layer.try_to_weights()?,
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
            Self::Conv(layer) => layer.size_in_bytes(),
            Self::Norm(norm) => norm.size_in_bytes(),
            Self::RmsNorm(norm) => norm.size_in_bytes(),
            Self::Embedding(table) => table.bytes(),
            Self::Join(_) | Self::Nameless => 0,
        }
    }
}

impl Storable for Kernel {
    fn tensor_bytes(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.tensor_bytes(),
            Self::Conv(layer) => layer.tensor_bytes(),
            Self::Norm(norm) => norm.tensor_bytes(),
            Self::RmsNorm(norm) => norm.tensor_bytes(),
            Self::Embedding(table) => table.rows.tensor_bytes(),
            Self::Join(_) | Self::Nameless => 0,
        }
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        match self {
            Self::Linear(layer) => layer.insert_into(file, name),
            Self::Conv(layer) => layer.insert_into(file, name),
            Self::Norm(norm) => norm.insert_into(file, name),
            Self::RmsNorm(norm) => norm.insert_into(file, name),
            Self::Embedding(table) => table.rows.insert_into(file, name),
            Self::Join(params) => file.insert_params(name, *params),
            Self::Nameless => Ok(()),
        }
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        Ok(match self {
            Self::Linear(layer) => Self::Linear(layer.replaced_from(cx, file, name)?),
            Self::Conv(layer) => Self::Conv(layer.replaced_from(cx, file, name)?),
            Self::Norm(norm) => Self::Norm(norm.replaced_from(cx, file, name)?),
            Self::RmsNorm(norm) => Self::RmsNorm(norm.replaced_from(cx, file, name)?),
            Self::Embedding(_) => Self::Embedding(file.embedding(name)?.into()),
            Self::Join(_) => Self::Join(file.params(name)?),
            Self::Nameless => Self::Nameless,
        })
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

/// The parameters of what `calibrator` saw, with headroom, unless it saw nothing.
fn widened(calibrator: &Calibrator, recipe: Recipe) -> Result<Option<QParams>> {
    let widen = |seen: QParams| {
        let scale = (seen.scale() * recipe.headroom).max(f32::MIN_POSITIVE);
        QParams::u8(scale, seen.zero_point())
    };
    calibrator.params().ok().map(widen).transpose()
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
