//! The kernels against naive references, on every instruction set that this CPU runs.

mod bands;
mod buffer;
mod cases;
mod check;
mod decoder_refusals;
mod degenerate;
mod golden;
mod int8;
#[cfg(target_pointer_width = "64")]
mod large;
mod memory;
mod paths;
mod properties;
mod refusals;
mod subnormals;
mod support;
#[cfg(not(target_family = "wasm"))]
mod threads;
mod transformer;

use quantlane::Isa;

/// Says what the other tests ran on. `QUANTLANE_EXPECT_ISAS` lists sets that must be among them.
#[test]
fn instruction_sets() {
    let ran: Vec<_> = support::contexts().map(|cx| cx.isa()).collect();
    for isa in Isa::ALL {
        let verdict = if ran.contains(isa) { "ran" } else { "skipped" };
        // Straight to the stream, which the test harness does not capture.
        let line = format!("kernel tests {verdict} {isa}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    let expected = std::env::var("QUANTLANE_EXPECT_ISAS").unwrap_or("portable".into());
    for name in expected.split(',') {
        assert!(ran.contains(&name.parse().unwrap()), "{name} did not run");
    }
}
