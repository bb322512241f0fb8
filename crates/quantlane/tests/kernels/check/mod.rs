//! Each operation, in all its forms, against a naive reference.
//!
//! A check takes a shape, and draws values, layouts and options from `rng`.

pub mod activation;
pub mod arithmetic;
pub mod batched;
pub mod channels;
pub mod codes;
pub mod decoder;
pub mod integer_attention;
pub mod layers;
pub mod movement;
pub mod pool;
pub mod product;
pub mod rectify;
pub mod recurrent;
pub mod rotation;
pub mod softmax;
pub mod transformer;
pub mod transposed;
pub mod weights;
pub mod wrappers;

use fastrand::Rng;

pub type Check = fn(&mut Rng, &[usize]);

/// Hands every check to the macro `$user`. One that is listed here gets a property test, and meets
/// the guard pages, Valgrind, the unusual thread pools and the fuzzer.
macro_rules! every_check {
    ($user:ident) => {
        $user! {
            rectify::relu,
            rectify::leaky_relu,
            arithmetic::widening_sub,
            arithmetic::quantized_add,
            arithmetic::quantize,
            movement::scatter,
            movement::interleave,
            product::matmul_integer,
            product::conv2d_integer,
            pool::pool,
            layers::linear_layer,
            rotation::rotated_layer,
            layers::conv2d_layer,
            transformer::layer_norm,
            transformer::self_attention,
            activation::gated_product,
            decoder::attention,
            decoder::rms_norm,
            decoder::rope,
            decoder::embedding,
            codes::quantized_mul,
            codes::quantized_cat,
            codes::upsample,
            wrappers::conv1d_layer,
            wrappers::halves,
            activation::activate,
            softmax::softmax,
            channels::group_norm,
            channels::batch_norm,
            decoder::rope_with_tables,
            recurrent::cells,
            recurrent::sequences,
            transposed::conv_transpose,
            batched::batched_attention,
            integer_attention::integer_attention,
        }
    };
}
#[allow(unused_imports, reason = "the fuzzer needs only `ALL`")]
pub(crate) use every_check;

macro_rules! all {
    ($($module:ident::$check:ident,)+) => {
        /// Every check, with its name.
        pub const ALL: &[(&str, Check)] = &[$((stringify!($check), $module::$check)),+];
    };
}
every_check!(all);

/// Calls `$check::<T>` for one of the types, at random, unless the setting asks for all.
macro_rules! any_type {
    ($check:ident, $rng:ident, $shape:ident: $([$($type:ty),+])+) => {{
        let checks: &[super::Check] = &[$($check::<$($type),+>),+];
        if crate::support::Setting::current().every_type {
            checks.iter().for_each(|check| check($rng, $shape));
        } else {
            checks[$rng.usize(..checks.len())]($rng, $shape);
        }
    }};
}
use any_type;
