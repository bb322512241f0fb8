//! Both adapters against their frameworks' own operations.
//!
//! A check that applies to both is written once, over [`framework::Tensor`]. What is particular to
//! one framework is in its module.

/// Makes the tests `check::candle` and `check::burn` of each generic check.
macro_rules! in_both_frameworks {
    ($($check:ident),+ $(,)?) => {$(
        mod $check {
            #[test]
            fn candle() {
                super::$check::<crate::candle::Candle>();
            }

            #[test]
            fn burn() {
                super::$check::<crate::burn::Burn>();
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
mod isa;
mod layouts;
#[cfg(target_os = "linux")]
mod memory_cap;
mod op;
mod pitfalls;
mod threads;
mod training;
