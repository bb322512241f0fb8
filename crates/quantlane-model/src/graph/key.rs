//! What identifies a layer in every graph of a model, and in a file: the parameters that it is made of.

use quantlane::{Activation, Conv2dOptions, ConvTransposeOptions, Result};
use serde::{Deserialize, Serialize};

use super::strided::Strided;
use crate::layer::identity::{activation_called, activation_name};
use crate::layer::spec::{Kind, Spec};

/// Some elements of a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slice {
    pub(crate) param: usize,
    /// Among the parameter's elements in row-major order.
    pub(crate) layout: Strided,
}

/// How a convolution moves over images. A sequence is an image of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Window {
    pub stride: [usize; 2],
    /// `[top, left, bottom, right]`.
    pub padding: [usize; 4],
    pub dilation: [usize; 2],
    pub groups: usize,
    /// Present if it is transposed.
    pub output_padding: Option<[usize; 2]>,
}

impl Window {
    pub(crate) fn kind(self) -> Kind {
        let Self {
            stride,
            padding,
            dilation,
            groups,
            output_padding,
        } = self;
        match output_padding {
            None => Kind::Conv(Ok(Conv2dOptions::new()
                .with_stride(stride)
                .with_padding(padding)
                .with_dilation(dilation)
                .with_groups(groups))),
            Some(added) => {
                let options = ConvTransposeOptions::new()
                    .with_stride(stride)
                    .with_padding([padding[0], padding[1]]);
                Kind::ConvTranspose(
                    options
                        .with_output_padding(added)
                        .with_dilation(dilation)
                        .with_groups(groups),
                )
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Linear,
    /// Rows to look up, which may also serve as a linear layer.
    Table,
    Conv(Window),
    /// With the [`Source`] of each operand, since it has no weights to be known by.
    Join(Join, Vec<Source>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Join {
    Sum,
    Product,
    Cat,
}

impl Join {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Cat => "cat",
        }
    }
}

/// The weights of the last convolution before a feature map, and the joins since.
pub(crate) type Source = (usize, usize);

/// One of the layers that are side by side in a merged one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Part {
    /// `[out, in]`, or for a convolution `[groups, out / groups, in / groups, h, w]`.
    pub(crate) weight: Slice,
    pub(crate) bias: Option<Slice>,
}

impl Part {
    pub(crate) fn shape(&self) -> Vec<usize> {
        match self.weight.layout.shape[..] {
            [groups, each, inputs, height, width] => vec![groups * each, inputs, height, width],
            ref shape => shape.to_vec(),
        }
    }
}

/// A batch norm that is folded into a layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Folded {
    /// Its weight, bias, mean and variance.
    pub(crate) tensors: [Slice; 4],
    /// The bits of an f32.
    pub(crate) epsilon: u32,
}

/// A layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub(crate) form: Form,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) norm: Option<Folded>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    activation: Option<String>,
}

impl Key {
    pub(crate) fn new(form: Form, parts: Vec<Part>) -> Self {
        Self {
            form,
            parts,
            norm: None,
            activation: None,
        }
    }

    pub(crate) fn has_activation(&self) -> bool {
        self.activation.is_some()
    }

    pub(crate) fn with_activation(&self, activation: Activation) -> Self {
        Self {
            activation: Some(activation_name(activation)),
            ..self.clone()
        }
    }

    /// Whether it is a linear layer with at most a bias.
    pub(crate) fn is_plain_linear(&self) -> bool {
        self.form == Form::Linear && self.norm.is_none() && !self.has_activation()
    }

    /// The linear layer that has the outputs of all of `keys`, which are [plain](Self::is_plain_linear).
    pub(crate) fn merged<'a>(keys: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::new(
            Form::Linear,
            keys.into_iter().flat_map(|key| key.parts.clone()).collect(),
        )
    }

    pub(crate) fn outputs(&self) -> usize {
        self.parts.iter().map(|part| part.shape()[0]).sum()
    }

    pub(crate) fn spec(&self) -> Result<Spec> {
        let activation = self
            .activation
            .as_deref()
            .and_then(activation_called)
            .unwrap_or_default();
        let kind = match self.form {
            Form::Linear => Kind::Linear,
            Form::Table => Kind::Embedding,
            Form::Conv(window) => window.kind(),
            Form::Join(..) => return Spec::join(activation),
        };
        let mut shape = self.parts[0].shape();
        shape[0] = self.outputs();
        let bias = self.norm.is_some() || self.parts.iter().any(|part| part.bias.is_some());
        Ok(Spec {
            activation,
            ..Spec::new(kind, &shape, bias)
        })
    }

    /// The elements that its layer holds, and can give back. A bias is lost in a norm that is folded in.
    pub(crate) fn held(&self) -> impl Iterator<Item = &Slice> {
        let biases = self
            .parts
            .iter()
            .filter(|_| self.norm.is_none())
            .flat_map(|part| &part.bias);
        self.parts.iter().map(|part| &part.weight).chain(biases)
    }

    /// Whether one from a file is as the passes make them, for parameters of these `lens`.
    pub(crate) fn is_valid(&self, lens: &[usize]) -> bool {
        let fits = |slice: &Slice| {
            lens.get(slice.param)
                .is_some_and(|&len| slice.layout.fits(len))
        };
        let is_vector = |slice: &Slice, len| fits(slice) && slice.layout.shape[..] == [len];
        let rank = if matches!(self.form, Form::Conv(_)) {
            5
        } else {
            2
        };
        let part = |part: &Part| {
            fits(&part.weight)
                && part.weight.layout.shape.len() == rank
                && part.shape()[1..] == self.parts[0].shape()[1..]
                && part
                    .bias
                    .iter()
                    .all(|bias| is_vector(bias, part.shape()[0]))
        };
        self.parts.is_empty() == matches!(self.form, Form::Join(..))
            && self.parts.iter().all(part)
            && self
                .norm
                .iter()
                .flat_map(|norm| &norm.tensors)
                .all(|slice| is_vector(slice, self.outputs()))
            && self
                .activation
                .as_deref()
                .is_none_or(|name| activation_called(name).is_some())
    }
}
