//! The README's programs run, and the README shows them as they are here.
//!
//! They are not doctests, since they call the crates by the names that users have for them.
//! `scripts/check/install` builds them as users do.

macro_rules! programs {
    ($($name:ident: $path:literal,)+) => {$(
        mod $name {
            #[allow(unused_imports)]
            mod burn {
                pub use ::burn::*;
                pub use burn_nn as nn;
            }

            #[allow(unused_imports)]
            mod candle_nn {
                pub use quantlane_candle_nn::*;
            }

            include!($path);

            #[test]
            fn runs_and_is_in_the_readme() {
                main().unwrap();
                let block = concat!("```rust\n", include_str!($path), "```");
                assert!(include_str!("../../../README.md").contains(block));
            }
        }
    )+};
}

programs! {
    candle: "../../readme/candle.rs",
    burn: "../../readme/burn.rs",
    slices: "../../readme/slices.rs",
}
