//! A model's parameters, of which layers take most over.

use quantlane::{Context, FloatReason, Result};

use super::key::{Folded, Key, Slice};
use super::operations::floats;
use super::runtime::{Runtime, Type};
use super::weights::Weights;
use crate::error::{COMPILED, bail, zeroed};
use crate::layer::float::FloatLayer;
use crate::layer::state::Layer;

/// A parameter of up to so many elements, or of integers or booleans, is always held. A model may then read
/// it while it is recorded, as it may a constant.
pub const SMALL_PARAM: usize = 8;

/// One of a model's tensors.
pub struct Param<R: Runtime> {
    /// Its path in the model.
    pub name: String,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its type.
    pub dtype: Type,
    /// Its [compact](Runtime::compact) values, unless only layers hold them.
    pub tensor: Option<R::Floats>,
}

impl<R: Runtime> Param<R> {
    pub(crate) fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether `slices` have all of it between them.
    pub(crate) fn is_covered(&self, slices: &[&Slice]) -> bool {
        let len = self.size();
        if slices.iter().any(|slice| slice.layout.fills(len)) {
            return true;
        }
        slices
            .iter()
            .map(|slice| slice.layout.count())
            .sum::<usize>()
            >= len
            && {
                let mut held = vec![false; len];
                slices
                    .iter()
                    .flat_map(|slice| slice.layout.places())
                    .for_each(|place| held[place] = true);
                !held.contains(&false)
            }
    }

    /// Why it must be held in float, if it must. Layers hold the `slices`, and `read` is why a plan reads it.
    pub(crate) fn reason(
        &self,
        slices: &[&Slice],
        read: Option<FloatReason>,
    ) -> Option<FloatReason> {
        match read {
            Some(FloatReason::Norm) => read,
            _ if slices.is_empty() || !self.is_covered(slices) => Some(FloatReason::Foreign),
            Some(_) => Some(FloatReason::Shared),
            None => (self.size() <= SMALL_PARAM).then_some(FloatReason::Small),
        }
    }
}

/// What each of `count` parameters has in the layers of these `keys`.
pub(crate) fn holdings<'a>(
    count: usize,
    keys: impl Iterator<Item = &'a Key>,
) -> Vec<Vec<&'a Slice>> {
    let mut all = vec![Vec::new(); count];
    keys.flat_map(Key::held)
        .for_each(|slice| all[slice.param].push(slice));
    all
}

/// The parameter `wanted`, as the `layers` that have taken it over stand for it. It is for a run that no sample
/// made. `norm` is to be folded into it again, if there is one.
pub(crate) fn restore<'a, R: Runtime>(
    params: &[Param<R>],
    wanted: usize,
    layers: impl Iterator<Item = (&'a Key, &'a Layer<Weights<R>>)>,
    norm: Option<&Folded>,
) -> Result<R::Floats> {
    let (param, cx) = (&params[wanted], Context::new()?);
    let mut layers =
        Vec::from_iter(layers.filter(|(key, _)| key.held().any(|slice| slice.param == wanted)));
    // The best come last: those in float, and those with no norm to divide by.
    layers.sort_by_key(|(key, layer)| {
        (
            key.norm.is_none() || key.norm.as_ref() == norm,
            layer.state().kernel.is_none(),
        )
    });
    let mut values = zeroed(COMPILED, param.size())?;
    for (key, layer) in layers {
        let state = layer.state();
        let (mut weights, biases) = match (&state.kernel, &state.float) {
            (Some(kernel), _) => kernel.to_floats(&cx)?,
            (None, float) => float.as_ref().expect("it has weights").read(|cx, floats| {
                Ok((
                    floats.weight.to_vec(cx)?,
                    floats.bias.unwrap_or_default().to_vec(),
                ))
            })?,
        };
        if let Some(own) = &key.norm {
            let lost = if Some(own) == norm { 0.0 } else { f32::NAN };
            let factors = factors(params, own)?;
            for (row, factor) in weights
                .chunks_mut(key.parts[0].weight.layout.count() / factors.len())
                .zip(factors)
            {
                row.iter_mut().for_each(|weight| {
                    *weight = if factor.is_normal() {
                        *weight / factor
                    } else {
                        lost
                    }
                });
            }
        }
        let (mut weights, mut biases) = (weights.into_iter(), biases.into_iter());
        for part in &key.parts {
            let own = Vec::from_iter(biases.by_ref().take(part.shape()[0]));
            let bias = part
                .bias
                .iter()
                .filter(|_| key.norm.is_none())
                .map(|bias| (bias, own.clone()));
            for (slice, own) in bias.chain([(
                &part.weight,
                weights.by_ref().take(part.weight.layout.count()).collect(),
            )]) {
                let places = slice.layout.places().filter(|_| slice.param == wanted);
                places
                    .zip(own)
                    .for_each(|(place, value)| values[place] = value);
            }
        }
    }
    if values.iter().any(|value| value.is_nan()) {
        bail!(
            Argument,
            COMPILED,
            "this input uses `{}` without the batch norm that was folded into it, and that has zeroed a channel: compile with such an input among the samples",
            param.name
        );
    }
    Ok(R::from_values(values, &param.shape, param.dtype))
}

/// What `norm` multiplies each channel by.
fn factors<R: Runtime>(params: &[Param<R>], norm: &Folded) -> Result<Vec<f32>> {
    let values = |slice: &Slice| {
        let tensor = params[slice.param]
            .tensor
            .clone()
            .expect("a norm's tensors are held");
        floats::<R>(&R::with_layout(tensor, slice.layout.clone()))
    };
    let channels = values(&norm.tensors[0])?
        .into_iter()
        .zip(values(&norm.tensors[3])?);
    Ok(channels
        .map(|(weight, variance)| weight / (variance + f32::from_bits(norm.epsilon)).sqrt())
        .collect())
}
