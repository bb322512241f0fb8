//! A kernel in and out of a file.

use quantlane::{Activation, Context, ModelFile, Result, View};

use crate::error::{OP, bail};
use crate::layer::kernel::Kernel;
use crate::layer::spec::{Kind, Spec};
use crate::storable::Storable;

impl Kernel {
    /// Takes the layer `name` out of `file`, unless that has it in float.
    pub(crate) fn take(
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
            Kind::ConvTranspose(_) if whole => {
                Self::ConvTranspose(file.conv_transpose(cx, name)?.into())
            }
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
            (Self::ConvTranspose(layer), &Kind::ConvTranspose(window)) => {
                same!("shape", layer.shape().to_vec(), spec.kernel_shape());
                same!("activation", layer.options().activation, spec.activation);
                same!("window", layer.conv_options(), window);
            }
            (Self::Norm(norm), &Kind::Norm(epsilon)) => {
                same!("shape", &[norm.weight().len()][..], &spec.shape[..]);
                same!("epsilon", norm.epsilon() as f32, epsilon as f32);
                check_bias(name, spec, norm.bias())?;
            }
            (Self::RmsNorm(norm), &Kind::RmsNorm(epsilon)) => {
                same!("shape", &[norm.weight().len()][..], &spec.shape[..]);
                same!("epsilon", norm.epsilon() as f32, epsilon as f32);
            }
            (Self::Embedding(table), _) => {
                same!("shape", &table.rows().shape()[..], &spec.shape[..]);
            }
            _ => {}
        }
        Ok(())
    }

    /// The bytes of its weights, scales and bias in a file.
    pub(crate) fn tensor_bytes(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.tensor_bytes(),
            Self::Conv { conv: layer, .. } => layer.tensor_bytes(),
            Self::ConvTranspose(layer) => layer.tensor_bytes(),
            Self::Norm(norm) => norm.tensor_bytes(),
            Self::RmsNorm(norm) => norm.tensor_bytes(),
            Self::Embedding(table) => table.tensor_bytes(),
            Self::Join(_) | Self::Stateless | Self::IntegerAttention => 0,
        }
    }

    pub(crate) fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        match self {
            Self::Linear(layer) => layer.insert_into(file, name),
            Self::Conv { conv: layer, .. } => layer.insert_into(file, name),
            Self::ConvTranspose(layer) => layer.insert_into(file, name),
            Self::Norm(norm) => norm.insert_into(file, name),
            Self::RmsNorm(norm) => norm.insert_into(file, name),
            Self::Embedding(table) => table.unpacked()?.insert_into(file, name),
            Self::Join(Some(params)) => file.insert_params(name, *params),
            // A join in float leaves a mark, so that one which is missing is an error.
            Self::Join(None) => file.insert_tensor(name, &View::new(&[], &[0])?),
            Self::Stateless | Self::IntegerAttention => Ok(()),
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
