//! Small calls on plain tensors, for which a custom op and its views would cost more than the work.
//!
//! Each gives `None` for whatever it does not take, so every error comes from the general path.

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, Layout, Storage, Tensor, WithDType};
use quantlane::ScatterMode;
use quantlane::small::{self, Dense};

/// Evaluates `$body` with `$x` rebound from a storage and a layout to their [`Dense`] elements.
macro_rules! dense {
    ($x:ident: $($dtype:ident)|+ => $body:expr) => {
        match &*$x.0 {
            $(Storage::Cpu(CpuStorage::$dtype(data)) => {
                let $x = run(data, $x.1)?;
                $body
            })+
            _ => None,
        }
    };
}

/// ReLU with `slope`, of floats.
#[inline]
pub(crate) fn rectify(x: &Tensor, slope: f64) -> Option<Tensor> {
    if x.track_op() {
        return None;
    }
    let x = x.storage_and_layout();
    dense!(x: F32 | F16 | BF16 | F64 => Some(tensor(small::leaky_relu(x.0, slope)?, x.1)))
}

#[inline]
pub(crate) fn scatter(
    x: &Tensor,
    dim: usize,
    index: &Tensor,
    updates: &Tensor,
    mode: ScatterMode,
) -> Option<Tensor> {
    if x.track_op() || updates.track_op() {
        return None;
    }
    let (x, index, updates) = (
        x.storage_and_layout(),
        index.storage_and_layout(),
        updates.storage_and_layout(),
    );
    let Storage::Cpu(storage) = &*updates.0 else {
        return None;
    };
    dense!(x: F32 | F16 | BF16 | F64 => {
        let updates = run(storage.as_slice().ok()?, updates.1)?;
        dense!(index: U32 | I32 | I64 => Some(tensor(small::scatter(x, dim, index, updates, mode)?, x.1)))
    })
}

#[inline]
fn run<'a, T>(data: &'a [T], layout: &'a Layout) -> Option<Dense<'a, T>> {
    let (start, end) = layout.contiguous_offsets()?;
    Some((data.get(start..end)?, layout.dims()))
}

#[inline]
fn tensor<T: WithDType>(data: Vec<T>, shape: &[usize]) -> Tensor {
    let storage = Storage::Cpu(T::to_cpu_storage_owned(data));
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}
