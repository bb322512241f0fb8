//! The `VarBuilder` that a model's constructor gets from a quantizer.

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use quantlane::ErrorKind;

use super::builtin::OP;
use super::scope::{self, Scope};
use crate::error::refusal;

/// Tells a scope of each tensor that it hands out.
struct Recorder<'a> {
    scope: u64,
    /// Without one, tensors come from the scope's file.
    source: Option<VarBuilder<'a>>,
}

/// With no `source`, it hands out tensors of `dtype` on the CPU.
pub(super) fn recorder(scope: u64, source: Option<VarBuilder>, dtype: DType) -> VarBuilder {
    let device = source
        .as_ref()
        .map_or(Device::Cpu, |source| source.device().clone());
    VarBuilder::from_backend(Box::new(Recorder { scope, source }), dtype, device)
}

impl Recorder<'_> {
    fn in_scope<R>(&self, name: &str, visit: impl FnOnce(&mut Scope) -> R) -> Result<R> {
        let visited = scope::with(|scope| (scope.id == self.scope).then(|| visit(scope)));
        visited.flatten().ok_or_else(|| {
            let why = format_args!(
                "`{name}` is fetched after the model's constructor, or on another thread, so it \
                 could not be saved"
            );
            refusal(ErrorKind::Argument, OP, why)
        })
    }

    fn fetch(
        &self,
        name: &str,
        shape: Option<&[usize]>,
        place: (DType, &Device),
        from_source: impl FnOnce(&VarBuilder) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let tensor = match &self.source {
            Some(source) => {
                from_source(&source.clone().set_device(place.1.clone())).inspect_err(|_| {
                    if !source.contains_tensor(name) {
                        // Outside the constructor there is nothing to note.
                        let _ = self.in_scope(name, |scope| {
                            scope.registry.builder.missing.insert(name.into())
                        });
                    }
                })?
            }
            None => self.in_scope(name, |scope| {
                scope.check_present(name)?;
                scope.ledger.tensor(&mut scope.registry, name, shape, place)
            })??,
        };
        self.in_scope(name, |scope| match scope.inside {
            true => Ok(tensor),
            false => scope.ledger.hand_out(name, tensor),
        })?
    }
}

impl SimpleBackend for Recorder<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.fetch(name, Some(shape.dims()), (dtype, device), |source| {
            source.get_with_hints_dtype(&shape, name, init, dtype)
        })
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.fetch(name, None, (dtype, device), |source| {
            source.get_unchecked_dtype(name, dtype)
        })
    }

    /// A file gives the answers that its checkpoint gave, as far as it has them.
    fn contains_tensor(&self, name: &str) -> bool {
        let known = self
            .source
            .as_ref()
            .map(|source| source.contains_tensor(name));
        let answer = self.in_scope(name, |scope| {
            // A layer that is loaded does not ask.
            if scope.inside {
                return known == Some(true);
            }
            let held = scope.ledger.has_tensor(&scope.registry, name);
            let asked = scope.asked.entry(name.into()).or_default();
            let answers = scope
                .registry
                .builder
                .contains
                .entry(name.into())
                .or_default();
            if *asked == answers.len() {
                answers.push(known.or(answers.last().copied()).unwrap_or(held));
            }
            *asked += 1;
            answers[*asked - 1]
        });
        answer.unwrap_or(known == Some(true))
    }
}
