//! Products at the edges of AMX's bands of 32 rows, which drawn shapes are seldom large enough for.

use fastrand::Rng;
use quantlane::Conv2dOptions;

use crate::buffer::Placement;
use crate::check::layers::linear_layer_of;
use crate::check::product::{Conv, Matmul, image_tensor};
use crate::check::weights::{Kind, zero_points};
use crate::support::{Setting, Tensor, pick};

fn matmul(rows: usize, depth: usize, outputs: usize) -> Matmul {
    Matmul {
        batch: vec![rows],
        depth,
        outputs,
    }
}

#[test]
fn every_height_in_every_width_of_panel() {
    let rng = &mut Rng::with_seed(1);
    for rows in (1..=98).chain([513, 516]) {
        for (depth, outputs) in [(pick(rng, &[33, 64, 65, 192]), 64 + 32 + 9), (257, 17)] {
            // Rows that end at a guard page, that start off a cache line, and in any layout.
            let setting = Setting {
                placement: Some(Placement::BeforeGuard),
                skew: pick(rng, &[Some(0), Some(63), None]),
                ..Setting::DEFAULT
            };
            let matmul = matmul(rows, depth, outputs);
            let weights = Kind::Uniform.weights(rng, outputs, depth);
            let zeros = zero_points(rng, outputs);
            setting.apply(|| {
                let a = Tensor::readable(rng, &matmul.input());
                matmul.check(rng, (&a, 131), &weights, &zeros);
            });
        }
    }
}

/// Windows are evenly spaced within a line of the image, and so are read in place or copied by turns.
#[test]
fn windows_across_the_ends_of_lines() {
    let rng = &mut Rng::with_seed(3);
    for (inputs, width, stride) in [
        (64, 15, 1),
        (64, 17, 1),
        (64, 40, 1),
        (64, 41, 2),
        (5, 40, 1),
    ] {
        let conv = Conv {
            input: [1, inputs, 3, width],
            filters: [40, inputs, 3, 3],
            options: Conv2dOptions::new()
                .with_stride([stride; 2])
                .with_padding([1; 4]),
        };
        let weights = Kind::Uniform.weights(rng, 40, conv.depth());
        let x = image_tensor(rng, &conv.input, Tensor::readable);
        conv.check(rng, (&x, 9), &weights, &[]);
    }
}

/// Each list of stages has its own code, which runs between the products of the next band.
#[test]
fn every_epilogue_over_several_bands() {
    let setting = Setting {
        skew: Some(0),
        ..Setting::DEFAULT
    };
    let rng = &mut Rng::with_seed(2);
    for rows in 65..=128 {
        let matmul = matmul(rows, pick(rng, &[40, 130]), pick(rng, &[60, 64, 64]));
        setting.apply(|| linear_layer_of(rng, &matmul));
    }
}
