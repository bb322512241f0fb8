//! Subnormal floats keep their value, although 32-bit NEON would flush them.

use quantlane::{ScatterMode, View};

use crate::support::{assert_same, contexts};

/// Ordinary blocks, and then blocks with one value of each magnitude up to 2^-90, in each position.
fn values(seed: u32) -> Vec<f32> {
    let tiny = |block: u32| -f32::from_bits((block * 0x0007_1235 + seed) % (37 << 23));
    Vec::from_iter((0..640 * 64).map(|i| {
        if i > 128 && i % 64 == i / 64 % 64 {
            tiny(i / 64 - 2)
        } else {
            -1.5
        }
    }))
}

#[test]
fn leaky_relu() {
    let x = values(1);
    for (cx, slope) in
        contexts().flat_map(|cx| [0.01, 1.0, -3.0, 1e-9, 1e30, 1e-40].map(|slope| (cx, slope)))
    {
        let y = quantlane::leaky_relu(&cx, &View::from(&x[..]), f64::from(slope)).unwrap();
        assert_same(&y.into_vec(), &Vec::from_iter(x.iter().map(|x| x * slope)));
    }
}

#[test]
fn a_sum_that_nearly_cancels() {
    let (x, updates) = (values(1), Vec::from_iter(values(4).iter().map(|x| -x)));
    let expected = Vec::from_iter(x.iter().zip(&updates).map(|(x, update)| x + update));
    let [x, updates] = [&x, &updates].map(|row| View::new(row, &[1, row.len()]).unwrap());
    for cx in contexts() {
        let y = quantlane::scatter(
            &cx,
            &x,
            0,
            &View::from(&[0u32][..]),
            &updates,
            ScatterMode::Add,
        )
        .unwrap();
        assert_same(&y.into_vec(), &expected);
    }
}
