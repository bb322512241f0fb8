//! Products at the edges of AMX's bands of 32 rows, which drawn shapes are seldom large enough for.

use fastrand::Rng;

use crate::buffer::Placement;
use crate::check::layers::linear_layer_of;
use crate::check::product::Matmul;
use crate::check::weights::{Kind, zero_points};
use crate::support::{Setting, Tensor, pick};

fn matmul(rows: usize, depth: usize, outputs: usize) -> Matmul {
    Matmul {
        batch: vec![rows],
        depth,
        outputs,
    }
}

/// The last row ends at a guard page, which a load of whole steps of the depth would reach.
#[test]
fn every_height_in_every_width_of_panel() {
    let setting = Setting {
        placement: Some(Placement::BeforeGuard),
        skew: Some(0),
        ..Setting::DEFAULT
    };
    let rng = &mut Rng::with_seed(1);
    for rows in (1..=98).chain([513, 516]) {
        for (depth, outputs) in [(pick(rng, &[33, 64, 65, 192]), 64 + 32 + 9), (257, 17)] {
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
