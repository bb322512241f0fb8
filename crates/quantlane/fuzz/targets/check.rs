//! Runs the kernel check that `QUANTLANE_CHECK` names. With that unset, prints every name.

#![no_main]

use std::sync::LazyLock;

use quantlane_fuzz::Case;
use quantlane_fuzz::check::{ALL, Check};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let Ok(wanted) = std::env::var("QUANTLANE_CHECK") else {
        ALL.iter().for_each(|(name, _)| println!("{name}"));
        std::process::exit(0);
    };
    let found = ALL.iter().find(|(name, _)| *name == wanted);
    found
        .unwrap_or_else(|| panic!("no check is called {wanted}"))
        .1
});

libfuzzer_sys::fuzz_target!(
    init: LazyLock::force(&CHECK),
    |case: Case| case.run(*CHECK)
);
