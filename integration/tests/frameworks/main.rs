//! Both adapters against their frameworks' own operations.
//!
//! A check that applies to both is written once, over [`framework::Tensor`]. What is particular to
//! one framework is in its module.

/// Makes the tests `check::candle` and `check::burn` of each generic check. After `images:`, the
/// checks are over [`int8::Image`].
macro_rules! in_both_frameworks {
    (images: $($check:ident),+ $(,)?) => {
        in_both_frameworks!(@ CandleImage, BurnImage, $($check)+);
    };
    ($($check:ident),+ $(,)?) => {
        in_both_frameworks!(@ Candle, Burn, $($check)+);
    };
    (@ $candle:ident, $burn:ident, $($check:ident)+) => {$(
        mod $check {
            #[test]
            fn candle() {
                super::$check::<crate::candle::$candle>();
            }

            #[test]
            fn burn() {
                super::$check::<crate::burn::$burn>();
            }
        }
    )+};
}

mod agreement;
mod allocation;
mod bad_input;
mod builtin;
mod burn;
mod candle;
mod child;
mod framework;
mod gradients;
mod host;
mod imports;
mod int8;
mod isa;
mod layouts;
#[cfg(target_os = "linux")]
mod memory_cap;
mod norm;
mod op;
mod pairs;
mod pitfalls;
mod random;
mod readme;
mod threads;
mod training;
mod whole;
