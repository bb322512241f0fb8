//! A graph's layer in float.

use std::sync::{Arc, OnceLock};

use quantlane::{Activation, Array, Context, Result};

use super::key::{Form, Key, Slice};
use super::operations::{floats, normalize_batch, with_batch_norm};
use super::runtime::{Runtime, Type, reshape, restride};
use super::strided::{Axes, Strided};
use crate::backend::FloatType;
use crate::layer::float::{FloatLayer, Parameters};
use crate::layer::spec::Kind;
use crate::run::infer;

/// A product of up to so many multiplications takes less time than a call of the framework's.
const TINY_PRODUCT: usize = 1 << 13;

/// The tensors of a layer that is not quantized.
pub struct Weights<R: Runtime> {
    /// Shaped as its spec says.
    weight: R::Floats,
    bias: Option<R::Floats>,
    /// The tensors of a batch norm, and its epsilon.
    norm: Option<([R::Floats; 4], f64)>,
    /// Whether it is a linear layer, whose weights the framework multiplies fastest as `[in, out]`.
    is_linear: bool,
    /// The weights as `[in, out]`, and then the bias, once a tiny product has needed them.
    plain: Arc<OnceLock<[Vec<f32>; 2]>>,
}

impl<R: Runtime> Clone for Weights<R> {
    fn clone(&self) -> Self {
        Self {
            weight: self.weight.clone(),
            bias: self.bias.clone(),
            norm: self.norm.clone(),
            plain: self.plain.clone(),
            ..*self
        }
    }
}

impl<R: Runtime> Weights<R> {
    /// Those of `key`, unless it is a join. `param` gives a [compact](Runtime::compact) parameter.
    pub(crate) fn new(
        key: &Key,
        mut param: impl FnMut(usize) -> Result<R::Floats>,
    ) -> Result<Option<Self>> {
        let mut view =
            |slice: &Slice| Ok(R::with_layout(param(slice.param)?, slice.layout.clone()));
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for part in &key.parts {
            let (shape, weight) = (part.shape(), view(&part.weight)?);
            biases.push(match &part.bias {
                Some(bias) => view(bias)?,
                None => R::from_values(
                    vec![0.0; shape[0]],
                    &shape[..1],
                    Type::Float(R::dtype(&weight)),
                ),
            });
            weights.push(reshape::<R>(weight, &shape));
        }
        if weights.is_empty() {
            return Ok(None);
        }
        let whole = |mut parts: Vec<_>| {
            if parts.len() == 1 {
                Ok(parts.remove(0))
            } else {
                R::cat(parts, 0)
            }
        };
        let norm = key.norm.as_ref().map(|norm| -> Result<_> {
            let [a, b, c, d] = norm.tensors.each_ref().map(&mut view);
            Ok(([a?, b?, c?, d?], f32::from_bits(norm.epsilon).into()))
        });
        let bias = key
            .parts
            .iter()
            .any(|part| part.bias.is_some())
            .then(|| whole(biases));
        Ok(Some(Self {
            weight: whole(weights)?,
            bias: bias.transpose()?,
            norm: norm.transpose()?,
            is_linear: key.form == Form::Linear,
            plain: Arc::default(),
        }))
    }

    /// Those of `key`, from a file's row-major values.
    pub(crate) fn loaded(
        key: &Key,
        shape: &[usize],
        (weight, bias): (Vec<f32>, Option<Vec<f32>>),
        dtype: FloatType,
    ) -> Self {
        Self::from_values(key.form == Form::Linear, shape, (weight, bias), dtype)
    }

    fn from_values(
        is_linear: bool,
        shape: &[usize],
        (weight, bias): (Vec<f32>, Option<Vec<f32>>),
        dtype: FloatType,
    ) -> Self {
        let mut weight = R::from_values(weight, shape, Type::Float(dtype));
        if is_linear {
            weight = transposed::<R>(R::compact(transposed::<R>(weight)));
        }
        let bias = bias.map(|bias| R::from_values(bias, &shape[..1], Type::Float(dtype)));
        Self {
            weight,
            bias,
            norm: None,
            is_linear,
            plain: Arc::default(),
        }
    }

    /// The product with the rows of `x`.
    pub(crate) fn project(&self, x: R::Floats) -> Result<R::Floats> {
        let (mut shape, own) = (R::layout(&x).shape, R::layout(&self.weight));
        if self.norm.is_none() && shape.iter().product::<usize>() * own.shape[0] <= TINY_PRODUCT {
            return self.project_tiny(x, [own.shape[0], own.shape[1]]);
        }
        let rows = reshape::<R>(
            x,
            &[shape.iter().product::<usize>() / own.shape[1], own.shape[1]],
        );
        let mut y = R::matmul(
            rows,
            R::with_layout(self.weight.clone(), own.permuted(&[1, 0])),
        );
        if let Some(bias) = &self.bias {
            y = R::add(y, reshape::<R>(bias.clone(), &[1, own.shape[0]]))?;
        }
        *shape.last_mut().expect("it has rows") = own.shape[0];
        Ok(reshape::<R>(self.normalized(y)?, &shape))
    }

    fn project_tiny(&self, x: R::Floats, [outputs, inputs]: [usize; 2]) -> Result<R::Floats> {
        if self.plain.get().is_none() {
            let bias = self
                .bias
                .as_ref()
                .map_or_else(|| Ok(vec![0.0; outputs]), floats::<R>)?;
            let weights = floats::<R>(&transposed::<R>(self.weight.clone()))?;
            self.plain.get_or_init(|| [weights, bias]);
        }
        let [weights, bias] = self.plain.get().expect("it has just been set");
        infer::<R, 1>("Linear", &["x"], [x], |cx, [x]| {
            let (rows, mut shape) = (x.to_vec(cx)?, Axes::from(x.shape()));
            let mut y = bias.repeat(rows.len() / inputs);
            for (y, row) in y.chunks_mut(outputs).zip(rows.chunks(inputs)) {
                for (x, weights) in row.iter().zip(weights.chunks(outputs)) {
                    y.iter_mut()
                        .zip(weights)
                        .for_each(|(y, weight)| *y += x * weight);
                }
            }
            *shape.last_mut().expect("it has rows") = outputs;
            Array::new(y, &shape)
        })
    }

    pub(crate) fn look_up(&self, ids: R::Floats) -> R::Floats {
        R::rows(self.weight.clone(), ids)
    }

    pub(crate) fn convolve(&self, kind: &Kind, x: R::Floats) -> Result<R::Floats> {
        let (weight, bias) = (self.weight.clone(), self.bias.clone());
        self.normalized(match (kind, &R::layout(&weight).shape[..]) {
            (&Kind::ConvTranspose(options), &[outputs, inputs, height, width]) => {
                let (groups, each) = (options.groups, outputs / options.groups);
                let grouped = reshape::<R>(weight, &[groups, each, inputs, height, width]);
                let swapped = restride::<R>(grouped, |layout| layout.permuted(&[0, 2, 1, 3, 4]));
                R::convolve_transposed(
                    x,
                    reshape::<R>(swapped, &[groups * inputs, each, height, width]),
                    bias,
                    options,
                )
            }
            (Kind::Conv(options), _) => R::convolve(x, weight, bias, options.clone()?),
            _ => unreachable!("a layer keeps its kind"),
        })
    }

    fn normalized(&self, y: R::Floats) -> Result<R::Floats> {
        match &self.norm {
            Some((tensors, epsilon)) => {
                normalize_batch::<R>(y, tensors, *epsilon, Activation::None)
            }
            None => Ok(y),
        }
    }
}

fn transposed<R: Runtime>(x: R::Floats) -> R::Floats {
    restride::<R>(x, |layout: &Strided| layout.permuted(&[1, 0]))
}

impl<R: Runtime> FloatLayer for Weights<R> {
    fn read<T>(&self, mut read: impl FnMut(&Context, Parameters) -> Result<T>) -> Result<T> {
        let bias = self.bias.as_ref().map(floats::<R>).transpose()?;
        let bias = bias.as_deref();
        R::read(&self.weight, |cx, weight| match &self.norm {
            Some((tensors, epsilon)) => with_batch_norm::<R, _>(tensors, *epsilon, |norm| {
                read(
                    cx,
                    Parameters {
                        weight,
                        bias,
                        norm: Some(norm),
                    },
                )
            }),
            None => read(
                cx,
                Parameters {
                    weight,
                    bias,
                    norm: None,
                },
            ),
        })
    }

    fn with_values(
        &self,
        weight: Vec<f32>,
        bias: Option<Vec<f32>>,
        dtype: FloatType,
    ) -> Result<Self> {
        let shape: Axes = R::layout(&self.weight).shape;
        Ok(Self::from_values(
            self.is_linear,
            &shape,
            (weight, bias),
            dtype,
        ))
    }

    fn dtype(&self) -> FloatType {
        R::dtype(&self.weight)
    }

    /// It may be a view of a parameter that is to be freed.
    fn is_as_loaded(&self) -> bool {
        false
    }
}
