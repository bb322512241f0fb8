//! What the property checks of layer norm and attention leave out.

use quantlane::ErrorKind::{Allocation, Argument, Shape};
use quantlane::{View, layer_norm, self_attention};

use crate::refusals::{cx, refused};
use crate::support::{assert_same, contexts};

#[test]
fn a_sequence_does_not_depend_on_its_neighbours_even_if_they_are_nan() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut values = Vec::from_iter((0..50 * 24).map(|_| rng.f32()));
    values[..40 * 24].fill(f32::NAN);
    let (all, last) = (
        View::new(&values, &[50, 24]).unwrap(),
        View::new(&values[40 * 24..], &[10, 24]).unwrap(),
    );
    for cx in contexts() {
        let batch = self_attention(&cx, &all, &all, &all, 2, &[40, 0, 10])
            .unwrap()
            .into_vec();
        let alone = self_attention(&cx, &last, &last, &last, 2, &[10])
            .unwrap()
            .into_vec();
        assert!(batch[..40 * 24].iter().all(|y| y.is_nan()) && alone.iter().all(|y| y.is_finite()));
        assert_same(&batch[40 * 24..], &alone);
    }
}

#[test]
fn refusals() {
    let (x, row) = (
        View::new(&[0.0f32; 12], &[3, 4]).unwrap(),
        View::from(&[0.0f32; 4]),
    );
    refused(self_attention(&cx(), &x, &x, &row, 1, &[3]), Shape, "[4]");
    refused(self_attention(&cx(), &x, &x, &x, 3, &[3]), Shape, "3 heads");
    refused(self_attention(&cx(), &x, &x, &x, 0, &[3]), Shape, "0 heads");
    refused(
        self_attention(&cx(), &x, &x, &x, 2, &[usize::MAX, 4]),
        Shape,
        "3 tokens",
    );
    refused(
        layer_norm(&cx(), &x, &row, &x, 0.0),
        Shape,
        "bias has shape [3, 4]",
    );
    refused(layer_norm(&cx(), &x, &row, &row, -1.0), Argument, "-1.0");

    let tokens = isize::MAX as usize / 4;
    let huge = View::strided(&[0.0f32], 0, &[tokens, 4], &[0, 0]).unwrap();
    refused(
        self_attention(&cx(), &huge, &huge, &huge, 1, &[tokens]),
        Allocation,
        "too large",
    );
    refused(
        layer_norm(&cx(), &huge, &row, &row, 0.0),
        Allocation,
        "too large",
    );
}

/// Heads of 80, where rounding the scores to f32 moves the result by 2e-5.
#[test]
fn attention_with_large_scores() {
    crate::check::decoder::attention(&mut fastrand::Rng::with_seed(0xffff_007f_ffff_fffd), &[255]);
}
