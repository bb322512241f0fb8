#![no_main]

use quantlane_fuzz::{Case, check};

libfuzzer_sys::fuzz_target!(|case: Case| case.run(check::rms_norm));
