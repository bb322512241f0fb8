//! The operations, one to a file: public forms first, then validation, then the arithmetic.

pub(crate) mod activate;
pub(crate) mod attention;
pub(crate) mod batched_attention;
pub(crate) mod cells;
pub(crate) mod conv2d;
pub(crate) mod gated;
pub(crate) mod general_attention;
pub(crate) mod group_norm;
pub(crate) mod interleave;
pub(crate) mod layer_norm;
pub(crate) mod matmul;
pub(crate) mod pool;
pub(crate) mod quantize;
pub(crate) mod quantized_add;
pub(crate) mod quantized_cat;
pub(crate) mod quantized_mul;
pub(crate) mod relu;
pub(crate) mod rope;
pub(crate) mod rotate;
pub(crate) mod scatter;
pub(crate) mod softmax;
pub(crate) mod upsample;
pub(crate) mod widening_sub;
