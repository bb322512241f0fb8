//! Images travel from layer to layer channels-last, and are never copied on the way.

use quantlane::{Conv2dOptions, LayerOptions, Pool2dOptions, QParams};

use super::{Image, Spec, assert_identical};
use crate::allocation::peak;
use crate::child::alone;
use crate::framework::Tensor;
use crate::host::DType::{F32, U8};
use crate::host::Host;

in_both_frameworks!(images: a_u8_network, floats_stay_channels_last, no_step_copies_its_input);

const PADDED: Conv2dOptions = Conv2dOptions::new().with_padding([1; 4]);

/// A small residual network, which calls `between` on each image that it makes.
fn network<I: Image>(between: impl Fn(I) -> I) -> I {
    let params = |scale, zero| QParams::u8(scale, zero).unwrap();
    let conv = |shape, output| {
        I::layer(
            &Spec::conv(shape, PADDED),
            LayerOptions::new().with_output(output),
        )
        .unwrap()
    };
    let (first, second) = (
        conv([12, 3, 3, 3], params(1.0, 120)),
        conv([12, 12, 3, 3], params(4.0, 130)),
    );
    let head = I::layer(&Spec::linear(12, 5), LayerOptions::new()).unwrap();

    let x = I::sample(F32, [2, 3, 8, 10], 0);
    let x = between(x.forward_quantized(&first).unwrap());
    let x = between(x.max_pool(Pool2dOptions::new([2, 2])).unwrap());
    let branch = between(x.forward_quantized(&second).unwrap());
    let x = between(x.add(&branch, params(4.0, 100)).unwrap());
    let x = between(x.relu().unwrap());
    x.average_pool()
        .unwrap()
        .permute([0, 2, 3, 1])
        .forward(&head)
        .unwrap()
}

fn a_u8_network<I: Image>() {
    let found = network(|x: I| {
        assert_eq!(x.rows().dtype(), U8);
        assert!(x.is_channels_last(), "{:?}", x.strides());
        x
    });
    let row_major = network(|x: I| I::new(&x.read(), x.shape()).with_params(x.params().unwrap()));
    assert_identical(&found, &row_major);
    assert_eq!(found.shape(), [2, 1, 1, 5]);
    let logits = found.read().values;
    assert_ne!(logits[..5], logits[5..], "the codes saturate");
}

fn floats_stay_channels_last<I: Image>() {
    let spec = Spec::conv([6, 3, 3, 3], PADDED);
    let y = I::sample(F32, spec.input(), 0)
        .forward(&I::layer(&spec, LayerOptions::new()).unwrap())
        .unwrap();
    let rectified = y.relu().unwrap();
    assert_eq!(rectified.read(), y.rows().relu().read());
    let codes = rectified.quantize(QParams::u8(1.0, 0).unwrap()).unwrap();
    for (step, x) in [&y, &rectified, &codes, &codes.dequantize().unwrap()]
        .into_iter()
        .enumerate()
    {
        assert!(x.is_channels_last(), "step {step}: {:?}", x.strides());
    }
}

fn no_step_copies_its_input<I: Image>() {
    alone(|| {
        rayon::broadcast(|_| rayon::yield_now());
        let (shape @ [n, h, w, c], params) = ([32, 48, 48, 32], QParams::u8(1.0, 3).unwrap());
        let x = I::new(&Host::full(U8, [n, h, w * c], 5.0), shape)
            .permute([0, 3, 1, 2])
            .with_params(params);
        let layer = |spec| I::layer(&spec, LayerOptions::new().with_output(params)).unwrap();
        let dense = layer(Spec::conv([8, c, 3, 3], PADDED));
        let depthwise = layer(Spec::conv([c, 1, 3, 3], PADDED.with_groups(c)));
        let steps: [(&str, &dyn Fn() -> I); 6] = [
            ("dense", &|| x.forward_quantized(&dense).unwrap()),
            ("depthwise", &|| x.forward_quantized(&depthwise).unwrap()),
            ("max pool", &|| {
                x.max_pool(Pool2dOptions::new([2, 2])).unwrap()
            }),
            ("average pool", &|| x.average_pool().unwrap()),
            ("add", &|| x.add(&x, params).unwrap()),
            ("relu", &|| x.relu().unwrap()),
        ];
        let copies = |step: &dyn Fn() -> I| {
            let (y, held) = peak(step);
            held >= y.shape().iter().product::<usize>() + n * h * w * c / 2
        };
        for (name, step) in steps {
            assert!(!copies(step), "{name} holds a copy of its input");
        }
        let through_a_copy = || x.reshape([1, n * c, h, w]).average_pool().unwrap();
        assert!(copies(&through_a_copy), "a copy would go unnoticed");
    });
}
