//! Which calls the kernels take.

use candle_core::{DType, Tensor};

/// Whether all of `tensors` are floats of at most 32 bits on the CPU, of one type, and track no gradient.
pub(crate) fn is_ours(tensors: &[&Tensor]) -> bool {
    let is_plain =
        |x: &&Tensor| x.device().is_cpu() && !x.track_op() && x.dtype() == tensors[0].dtype();
    tensors.iter().all(is_plain)
        && matches!(tensors[0].dtype(), DType::F32 | DType::F16 | DType::BF16)
}
