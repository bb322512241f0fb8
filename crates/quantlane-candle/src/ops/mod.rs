//! The operations, one to a file, each with its dtypes and its gradient.

pub(crate) mod attention;
pub(crate) mod batched_attention;
pub(crate) mod channel_norms;
pub(crate) mod combine;
pub(crate) mod conv2d;
pub(crate) mod interleave;
pub(crate) mod matmul;
pub(crate) mod pointwise;
pub(crate) mod pool;
pub(crate) mod quantize;
pub(crate) mod quantized_add;
pub(crate) mod relu;
pub(crate) mod scatter;
pub(crate) mod transformer;
pub(crate) mod widening_sub;
