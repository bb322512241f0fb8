//! What a file records of a compiled model. `docs/file-format.md` specifies it.

use std::collections::HashSet;

use quantlane::{Context, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::library::Library;
use super::params::{Param, holdings};
use super::runtime::{Runtime, Type};
use super::weights::Weights;
use crate::error::{COMPILED, bail};
use crate::layer::identity::Origin;
use crate::layer::state::{Layer, State};
use crate::quantizer::registry::Registry;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    /// Sorted by name. A key calls each by its place here.
    pub(crate) params: Vec<StoredParam>,
    layers: Vec<(String, Key)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredParam {
    name: String,
    shape: Vec<usize>,
    dtype: Type,
    /// The tensor that holds it, unless layers do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) entry: Option<String>,
}

impl Record {
    /// That of a `library`, whose parameters are saved as tensors where they are `held`.
    pub(crate) fn new<R: Runtime>(library: &Library<R>, held: impl Iterator<Item = bool>) -> Self {
        let layers =
            HashSet::<&str>::from_iter(library.layers.iter().map(|entry| entry.name.as_str()));
        let param = |(param, held): (&Param<R>, bool)| {
            let (name, owner) = (
                &param.name,
                param.name.rsplit_once('.').unwrap_or_default().0,
            );
            let is_taken = layers.contains(name.as_str()) || layers.contains(owner);
            let entry = held.then(|| {
                if is_taken {
                    format!("{name}#float")
                } else {
                    name.clone()
                }
            });
            StoredParam {
                name: name.clone(),
                shape: param.shape.clone(),
                dtype: param.dtype,
                entry,
            }
        };
        let layers = library
            .layers
            .iter()
            .map(|entry| (entry.name.clone(), entry.key.clone()));
        Self {
            params: library.params.iter().zip(held).map(param).collect(),
            layers: layers.collect(),
        }
    }

    /// That of the file in `registry`, which must be of a model whose parameters have these names and shapes.
    pub(crate) fn of<R: Runtime>(
        registry: &Registry<Weights<R>>,
        own: &[Param<R>],
    ) -> Result<Self> {
        let Some(json) = registry.compiled() else {
            bail!(
                Format,
                COMPILED,
                "the file is no compiled model's: load it as it was saved, with a `Quantizer` or a `ModelFile`"
            );
        };
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::Format,
                COMPILED,
                format_args!(
                    "the file's `compiled` is damaged, or needs a newer Quantlane: {cause}"
                ),
            )
        };
        let record = Self::deserialize(json).map_err(|cause| damaged(&cause))?;
        let names =
            HashSet::<&str>::from_iter(record.params.iter().map(|param| param.name.as_str()));
        if let Some(Param { name, .. }) = own
            .iter()
            .find(|param| !names.contains(param.name.as_str()))
        {
            bail!(Format, COMPILED, "the file has no parameter `{name}`");
        }
        for (
            i,
            StoredParam {
                name, shape, dtype, ..
            },
        ) in record.params.iter().enumerate()
        {
            match own.get(i).filter(|own| own.name == *name) {
                None => bail!(
                    Format,
                    COMPILED,
                    "the model has no place for the file's `{}`",
                    name.escape_debug()
                ),
                Some(own)
                    if own.shape != *shape
                        || own.dtype.is_float() != dtype.is_float()
                        || (own.dtype == Type::Bool) != (*dtype == Type::Bool) =>
                {
                    bail!(
                        Shape,
                        COMPILED,
                        "parameter `{name}` is {shape:?} of {dtype:?} in the file, but {:?} of {:?} in the model",
                        own.shape,
                        own.dtype
                    )
                }
                Some(_) => {}
            }
        }
        let lens = Vec::from_iter(own.iter().map(|param| {
            if param.dtype.is_float() {
                param.size()
            } else {
                0
            }
        }));
        if let Some((name, _)) = record.layers.iter().find(|(_, key)| !key.is_valid(&lens)) {
            return Err(damaged(&format_args!(
                "layer `{}` is not made of the parameters",
                name.escape_debug()
            )));
        }
        let mut held = holdings(own.len(), record.layers.iter().map(|(_, key)| key));
        let norms = record
            .layers
            .iter()
            .flat_map(|(_, key)| &key.norm)
            .flat_map(|norm| &norm.tensors);
        norms.for_each(|slice| held[slice.param].clear());
        match (0..own.len())
            .find(|&i| record.params[i].entry.is_none() && !own[i].is_covered(&held[i]))
        {
            Some(i) => Err(damaged(&format_args!("nothing holds `{}`", own[i].name))),
            None => Ok(record),
        }
    }

    /// Takes the layers and the tensors out of the file.
    pub(crate) fn load<R: Runtime>(
        self,
        cx: &Context,
        registry: &mut Registry<Weights<R>>,
    ) -> Result<Library<R>> {
        let mut param = |StoredParam {
                             name,
                             shape,
                             dtype,
                             entry,
                         }| {
            let values = entry
                .map(|entry| registry.tensor(cx, &entry, Some(&shape)))
                .transpose()?;
            let tensor = values.map(|values| R::from_values(values.into_storage(), &shape, dtype));
            Ok(Param {
                name,
                shape,
                dtype,
                tensor,
            })
        };
        let mut library = Library::new(
            self.params
                .into_iter()
                .map(&mut param)
                .collect::<Result<_>>()?,
        );
        for (name, key) in self.layers {
            let spec = key.spec()?;
            let stored = registry.layer(cx, &name, &spec, &Origin::default())?;
            let dtype = stored.dtype.unwrap_or_default();
            let state = match stored.kernel {
                Some(kernel) => State::quantized(kernel, dtype),
                None if spec.shape.is_empty() => State::in_float(None),
                None => {
                    let mut take = |part: &str, shape| {
                        Ok(registry
                            .tensor(cx, &format!("{name}.{part}"), Some(shape))?
                            .into_storage())
                    };
                    let weight = take("weight", &spec.shape)?;
                    let bias: Option<Result<_>> = spec.bias.then(|| take("bias", &spec.shape[..1]));
                    State::in_float(Some(Weights::loaded(
                        &key,
                        &spec.shape,
                        (weight, bias.transpose()?),
                        dtype,
                    )))
                }
            };
            library.insert(key, name, Layer::new(spec, state));
        }
        library.frozen = true;
        Ok(library)
    }
}
