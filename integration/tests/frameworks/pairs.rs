//! The operations of transformers and mobile networks against each framework's own.

use quantlane::{ErrorKind, ScatterMode};
use quantlane_integration::Result;
use quantlane_integration::pairs::{Op, Size, in_burn, in_candle};

/// The smallest, one with a tail after every vector, and one of several blocks.
const SIZES: [Size; 3] = [
    Size {
        tokens: 1,
        heads: 1,
        key_heads: 1,
        depth: 2,
        images: [1, 1, 2, 2],
    },
    Size {
        tokens: 7,
        heads: 3,
        key_heads: 3,
        depth: 10,
        images: [2, 19, 5, 7],
    },
    Size {
        tokens: 70,
        heads: 4,
        key_heads: 2,
        depth: 32,
        images: [1, 80, 12, 6],
    },
];

#[test]
fn agree_with_the_builtins_and_with_each_other() -> Result<()> {
    for size in SIZES {
        for op in Op::all() {
            let mut ours = Vec::new();
            for (framework, pair) in [
                ("candle", in_candle(op, size)?),
                ("burn", in_burn(op, size)?),
            ] {
                let ((shape, found), (their_shape, expected)) =
                    ((pair.ours)()?.read()?, (pair.builtin)()?.read()?);
                let name = format!("{:?} in {framework}", op.label(size));
                assert_eq!(shape, their_shape, "{name}");
                for (found, expected) in found.iter().zip(expected) {
                    assert!(
                        (found - expected).abs() <= op.tolerance(),
                        "{name}: {found} is not {expected}"
                    );
                }
                ours.push(found);
            }
            assert_eq!(ours[0], ours[1], "{:?}", op.label(size));
        }
    }
    Ok(())
}

#[test]
fn a_scatter_that_has_no_gradient_refuses_a_tracked_tensor() -> Result<()> {
    use burn::tensor::{Device, Int, Tensor};
    use candle_core::{Device::Cpu, Var};

    for mode in [ScatterMode::Min, ScatterMode::Max, ScatterMode::Mul] {
        let (x, index) = (
            Var::new(&[1f32], &Cpu)?,
            candle_core::Tensor::new(&[0u32], &Cpu)?,
        );
        for (x, updates) in [(x.as_tensor(), &x.detach()), (&x.detach(), x.as_tensor())] {
            let error = quantlane_candle::scatter(x, 0, &index, updates, mode).unwrap_err();
            assert_eq!(
                quantlane_candle::error_kind(&error),
                Some(ErrorKind::Gradient)
            );
        }

        let device = Device::flex().autodiff();
        let (x, index) = (
            Tensor::<1>::ones([1], &device),
            Tensor::<1, Int>::zeros([1], &device),
        );
        let tracked = x.clone().require_grad();
        for (x, updates) in [(tracked.clone(), x.clone()), (x.clone(), tracked)] {
            let error = quantlane_burn::scatter(x, 0, index.clone(), updates, mode).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Gradient);
        }
        quantlane_burn::scatter(x.clone(), 0, index, x, mode)?;
    }
    Ok(())
}
