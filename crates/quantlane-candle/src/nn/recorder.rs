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

pub(super) fn recorder(scope: u64, source: Option<VarBuilder>) -> VarBuilder {
    let place = |source: &VarBuilder| (source.dtype(), source.device().clone());
    let (dtype, device) = source.as_ref().map_or((DType::F32, Device::Cpu), place);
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
            Some(source) => from_source(&source.clone().set_device(place.1.clone()))?,
            None => self.in_scope(name, |scope| scope.tensor(name, shape, place))??,
        };
        self.in_scope(name, |scope| scope.note(name, &tensor))?;
        Ok(tensor)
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

    fn contains_tensor(&self, name: &str) -> bool {
        match &self.source {
            Some(source) => source.contains_tensor(name),
            None => self
                .in_scope(name, |scope| scope.has_tensor(name))
                .unwrap_or(false),
        }
    }
}
