//! Drives the kernel tests' checks from a fuzzer's input.

#[path = "../../tests/kernels/buffer.rs"]
pub mod buffer;
#[path = "../../tests/kernels/check/mod.rs"]
pub mod check;
#[path = "../../tests/kernels/support.rs"]
pub mod support;

/// A shape, and the seed from which a check draws types, layouts, indices and values.
#[derive(Debug, arbitrary::Arbitrary)]
pub struct Case {
    seed: u64,
    /// Large cases reach the tiles and the threads, but are too slow to be the rule.
    size: u8,
    lens: Vec<u16>,
}

impl Case {
    pub fn run(&self, check: check::Check) {
        let mut room: usize = match self.size {
            0xa5 => 150_000,
            0x90..0xa0 => 20_000,
            _ => 1500,
        };
        // Eight axes are more than a layout holds inline.
        let lens = self.lens.iter().take(8).map(|&len| {
            let len = usize::from(len) % (room + 1);
            room /= len.max(1);
            len
        });
        check(
            &mut fastrand::Rng::with_seed(self.seed),
            &Vec::from_iter(lens),
        );
    }
}
