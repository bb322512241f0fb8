//! Seeded property tests: every check, over shapes from empty to large enough for threads.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::check;

/// Lengths around the vector widths, up to rank 5.
pub fn small() -> impl Strategy<Value = Vec<usize>> {
    let len = prop_oneof![1 => Just(0), 20 => 1..=5usize, 10 => 6..=35usize, 5 => 36..=140usize];
    prop::collection::vec(len, 0..=5).prop_map(|mut shape| {
        while shape.iter().map(|&len| len.max(1)).product::<usize>() > 12_000 {
            *shape.iter_mut().max().unwrap() /= 3;
        }
        shape
    })
}

/// Many tiles, in shapes that are square, long and thin, or image-like.
pub fn large() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![
        (400..520usize, 400..520usize).prop_map(|(m, n)| vec![m, n]),
        (50_000..60_000usize, 3..=4usize).prop_map(|(m, n)| vec![m, n]),
        (1..=3usize, 3..40usize, 50..70usize).prop_map(|(n, c, side)| vec![n, c, side, side]),
        (200_000..300_000usize).prop_map(|n| vec![n]),
    ]
    .prop_shuffle()
}

/// Runs `check` on `cases` inputs that `shapes` draws, the same ones each time.
pub fn run<S: Strategy>(cases: u32, shapes: S, check: impl Fn(&mut Rng, &S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome =
        TestRunner::new(config).run(&(shapes, any::<u64>().no_shrink()), |(shape, seed)| {
            check(&mut Rng::with_seed(seed), &shape);
            Ok(())
        });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

macro_rules! properties {
    ($($module:ident::$check:ident,)+) => {$(
        #[test]
        fn $check() {
            run(700, small(), |rng, shape| check::$module::$check(rng, shape));
            run(20, large(), |rng, shape| check::$module::$check(rng, shape));
        }
    )+};
}

check::every_check!(properties);
