//! Hashes of whole results, which hold every CPU and every later release to the same bits.
//!
//! The inputs come from integer arithmetic alone, so they too are the same everywhere.

use quantlane::{
    Activation, Array, AttentionOptions, Context, Conv2dOptions, Element, KvCache, LayerOptions,
    QConv2d, QEmbedding, QLinear, QParams, QWeights, Quantized, Rope, View, WeightMethod,
};

use crate::support::{contexts, packed};

/// A fixed sequence, which no dependency's upgrade can change.
struct Noise(u64);

impl Noise {
    fn bits(&mut self) -> u32 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 40) as u32
    }

    /// Within `-range..range`.
    fn floats(&mut self, len: usize, range: f32) -> Vec<f32> {
        let unit = |_| self.bits() as f32 / (1 << 23) as f32 - 1.0;
        (0..len).map(unit).map(|x| x * range).collect()
    }

    /// Bell-shaped, as trained ones are.
    fn weights(&mut self, shape: &[usize]) -> QWeights {
        let code = |_| (0..4).map(|_| (self.bits() % 63) as i8 - 31).sum();
        let codes = (0..shape.iter().product()).map(code).collect();
        let scales = self.floats(shape[0], 1e-3);
        let scales = Vec::from_iter(scales.iter().map(|scale| scale + 2e-3));
        QWeights::new(codes, shape, &scales, Some(&self.floats(shape[0], 1.0))).unwrap()
    }
}

#[derive(Default)]
struct Hash(u64);

impl Hash {
    fn add<T: Element>(&mut self, y: Array<T>) {
        self.add_values(&y.into_vec());
    }

    fn add_values<T: Element>(&mut self, values: &[T]) {
        for &byte in bytemuck::cast_slice::<T, u8>(values) {
            self.0 = (self.0.rotate_left(5) ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

#[test]
fn layer_norm() {
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(1), Hash::default());
        for len in [1, 7, 31, 32, 33, 64, 100, 384, 1000] {
            let x = Vec::from_iter(noise.floats(11 * len, 5.0).iter().map(|x| x + 1.5));
            let (weight, bias) = (noise.floats(len, 2.0), noise.floats(len, 1.0));
            let x = View::new(&x, &[11, len]).unwrap();
            let (weight, bias) = (weight[..].into(), bias[..].into());
            hash.add(quantlane::layer_norm(&cx, &x, &weight, &bias, 1e-5).unwrap());
        }
        assert_eq!(hash.0, 0xa21d_46ad_f324_607c, "{cx:?}");
    }
}

#[test]
fn attention() {
    for cx in contexts() {
        let (mut noise, mut hash, mut integers) = (Noise(2), Hash::default(), Hash::default());
        for (heads, depth, lengths, range) in [
            (3, 32, &[1, 16, 33, 70][..], 2.0),
            (2, 5, &[97, 2], 9.0),
            (1, 64, &[130], 1.0),
            (1, 80, &[48], 1.0),
            (1, 4, &[600], 3.0),
        ] {
            let shape = [lengths.iter().sum(), heads * depth];
            let operands = [(); 3].map(|()| noise.floats(shape[0] * shape[1], range));
            let [q, k, v] = operands.each_ref().map(|x| View::new(x, &shape).unwrap());
            hash.add(quantlane::self_attention(&cx, &q, &k, &v, heads, lengths).unwrap());
            for causal in [false, true] {
                let (options, lengths) = (
                    AttentionOptions::new(heads).with_causal(causal),
                    Vec::from_iter(lengths.iter().map(|&len| (len, len))),
                );
                integers.add(
                    quantlane::attention(
                        &cx,
                        &q,
                        &k,
                        &v,
                        None,
                        &lengths,
                        options.with_integer(true),
                    )
                    .unwrap(),
                );
            }
        }
        assert_eq!(
            [hash.0, integers.0],
            [0x0508_8b01_8834_ac17, 0x625a_30e7_10c5_ad41],
            "{cx:?}"
        );
    }
}

#[test]
fn activations_and_rotary_positions() {
    use Activation::{GeluTanh, HardSigmoid, HardSwish, Sigmoid, Silu, Tanh};
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(10), Hash::default());
        for range in [0.5, 8.0, 120.0] {
            let [a, b] = [range, 2.0].map(|range| noise.floats(700, range));
            for activation in [Silu, Sigmoid, HardSwish, HardSigmoid, Tanh, GeluTanh] {
                hash.add(
                    quantlane::gated_product(&cx, &a[..].into(), &b[..].into(), activation)
                        .unwrap(),
                );
            }
        }
        let x = noise.floats(5 * 96, 3.0);
        for (depth, base, start) in [(2, 1.0, 0), (32, 1e4, 4000), (48, 5e5, 1 << 20)] {
            let turn = Rope::new(depth, base)
                .unwrap()
                .with_interleaved(depth == 32);
            hash.add(
                quantlane::rope(&cx, &View::new(&x, &[5, 96]).unwrap(), &turn, start).unwrap(),
            );
        }
        assert_eq!(hash.0, 0x2c24_c088_7821_3ecc, "{cx:?}");
    }
}

#[test]
fn softmax_group_norm_and_cells() {
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(12), Hash::default());
        for width in [1, 7, 33, 200] {
            let (x, state, gains) = (
                noise.floats(24 * width, 6.0),
                noise.floats(6 * width, 2.0),
                noise.floats(6, 2.0),
            );
            let (images, gains) = (View::new(&x, &[2, 6, 2, width]).unwrap(), gains[..].into());
            for axis in [1, 3] {
                hash.add(quantlane::softmax(&cx, &images, axis).unwrap());
                hash.add(quantlane::log_softmax(&cx, &images, axis).unwrap());
            }
            hash.add(
                quantlane::group_norm(&cx, &images, 2, &gains, &gains, 1e-5, Activation::Silu)
                    .unwrap(),
            );
            let (gates, state) = (
                |count| View::new(&x[..6 * count * width], &[6, count * width]).unwrap(),
                View::new(&state, &[6, width]).unwrap(),
            );
            hash.add(quantlane::lstm_cell(&cx, &gates(4), &state).unwrap());
            hash.add(quantlane::gru_cell(&cx, &gates(3), &gates(3), &state).unwrap());
        }
        assert_eq!(hash.0, 0xbff1_5d06_2c45_1fb3, "{cx:?}");
    }
}

/// A whole Llama, whose every choice feeds the next. Its logits do not depend on how the prompt is
/// split, or on the threads.
#[test]
fn a_language_model_writes_the_same_tokens() {
    const WORDS: usize = 300;
    const WIDTH: usize = 192;
    let write = |cx: &Context, chunk: usize| -> quantlane::Result<_> {
        let mut noise = Noise(11);
        let mut weights = |outputs: usize, inputs| {
            let values = noise.floats(outputs * inputs, 0.2);
            QWeights::from_float_by(
                cx,
                &View::new(&values, &[outputs, inputs])?,
                None,
                WeightMethod::Rotated,
            )
        };
        let words = QEmbedding::new(weights(WORDS, WIDTH)?)?;
        let (head, turn, gain) = (
            QLinear::new(cx, words.weights())?,
            Rope::new(32, 1e4)?,
            vec![1.0; WIDTH],
        );
        let mut layers = Vec::new();
        for _ in 0..2 {
            let shapes = [
                [WIDTH, WIDTH],
                [64, WIDTH],
                [64, WIDTH],
                [WIDTH, WIDTH],
                [400, WIDTH],
                [400, WIDTH],
                [WIDTH, 400],
            ];
            let linear = shapes.map(|[outputs, inputs]| {
                QLinear::new(cx, &weights(outputs, inputs).unwrap()).unwrap()
            });
            layers.push((
                linear,
                KvCache::new(AttentionOptions::new(6).with_key_heads(2).with_causal(true)),
            ));
        }
        let mut read = |ids: &[u32]| -> quantlane::Result<_> {
            let norm = |x: &Array<f32>| quantlane::rms_norm(cx, &x.view(), &gain[..].into(), 1e-5);
            let mut x = words.forward(cx, &ids.into())?;
            for ([q, k, v, out, gate, up, down], cache) in &mut layers {
                let (y, start) = (norm(&x)?, cache.len());
                let turned = |layer: &QLinear| {
                    quantlane::rope(cx, &layer.forward(cx, &y.view())?.view(), &turn, start)
                };
                let y = cache.attend(
                    cx,
                    &turned(q)?.view(),
                    &turned(k)?.view(),
                    &v.forward(cx, &y.view())?.view(),
                    None,
                )?;
                x = out.forward_residual(cx, &y.view(), &x.view())?;
                let y = norm(&x)?;
                let [gate, up] = [gate.forward(cx, &y.view())?, up.forward(cx, &y.view())?];
                let y = quantlane::gated_product(cx, &gate.view(), &up.view(), Activation::Silu)?;
                x = down.forward_residual(cx, &y.view(), &x.view())?;
            }
            Ok(head.forward(cx, &norm(&x)?.view())?.into_vec())
        };
        let (mut ids, mut logits) = (
            Vec::from_iter((0..70).map(|i| i * 37 % WORDS as u32)),
            Vec::new(),
        );
        for part in ids.chunks(chunk) {
            logits.extend(read(part)?);
        }
        for _ in 0..10 {
            let last = (0..).zip(&logits[logits.len() - WORDS..]);
            let (next, _) = last.max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
            ids.push(next);
            logits.extend(read(&[next])?);
        }
        let mut hash = Hash::default();
        hash.add_values(&logits);
        Ok((ids.split_off(70), hash.0))
    };
    for cx in contexts() {
        for (cx, chunk) in [
            (cx, 70),
            (cx, 1),
            (cx, 9),
            (cx.with_threads(&crate::support::Pool), 70),
        ] {
            assert_eq!(
                write(&cx, chunk).unwrap(),
                (
                    vec![291, 122, 100, 288, 188, 294, 77, 229, 220, 205],
                    0x52d0_7993_649d_3dda
                ),
                "{cx:?}, {chunk} at a time"
            );
        }
    }
}

#[test]
fn rotated_linear() {
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(9), Hash::default());
        for depth in [1, 63, 64, 100, 384] {
            let (weight, x) = (noise.floats(20 * depth, 1.0), noise.floats(7 * depth, 4.0));
            let ranges = Vec::from_iter(noise.floats(depth, 3.0).iter().map(|x| x * x));
            let (weight, x) = (
                View::new(&weight, &[20, depth]).unwrap(),
                View::new(&x, &[7, depth]).unwrap(),
            );
            for method in [WeightMethod::Rotated, WeightMethod::Smoothed(&ranges)] {
                let weights = QWeights::from_float_by(&cx, &weight, None, method).unwrap();
                hash.add(
                    QLinear::new(&cx, &weights)
                        .unwrap()
                        .forward(&cx, &x)
                        .unwrap(),
                );
            }
        }
        assert_eq!(hash.0, 0xef01_b815_682c_7c6c, "{cx:?}");
    }
}

#[test]
fn compensated_weights() {
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(10), Hash::default());
        for depth in [1, 63, 100, 384] {
            let (weight, mean) = (noise.floats(20 * depth, 1.0), &noise.floats(depth, 4.0));
            let magnitudes = &Vec::from_iter(mean.iter().map(|x| x * x));
            let (weight, method) = (
                View::new(&weight, &[20, depth]).unwrap(),
                WeightMethod::Compensated { magnitudes, mean },
            );
            let weights = QWeights::from_float_by(&cx, &weight, None, method).unwrap();
            hash.add_values(&weights.dequantize(&cx).unwrap());
        }
        assert_eq!(hash.0, 0xea61_3d9b_8890_6f45, "{cx:?}");
    }
}

/// Checks the hash of the layer that `$pack` makes, over each activation, input and output.
macro_rules! assert_layer {
    ($pack:expr, $noise:ident, $shape:expr, $expected:expr) => {{
        let floats = $noise.floats($shape.iter().product(), 3.0);
        let codes = Vec::from_iter(floats.iter().map(|_| $noise.bits() as u8));
        let (input, output) = (QParams::u8(0.021, 117), QParams::u8(0.037, 90));
        let (input, output) = (input.unwrap(), output.unwrap());
        let floats = View::new(&floats, &$shape).unwrap();
        let codes = Quantized::new(View::new(&codes, &$shape).unwrap(), input);
        for (cx, layer) in packed($pack) {
            let mut hash = Hash::default();
            for (activation, fixed) in [
                (Activation::None, false),
                (Activation::Relu, true),
                (Activation::Relu6, false),
                (Activation::LeakyRelu(0.1), true),
                (Activation::Gelu, false),
            ] {
                let mut options = LayerOptions::new().with_activation(activation);
                (options.input, options.output) = (fixed.then_some(input), Some(output));
                let layer = layer.clone().with_options(options).unwrap();
                hash.add(layer.forward(&cx, &floats).unwrap());
                hash.add(layer.forward_quantized(&cx, &codes).unwrap().into_codes());
            }
            assert_eq!(hash.0, $expected, "{:?} on {cx:?}", layer);
        }
    }};
}

#[test]
fn linear_layers() {
    for (shape, outputs, expected) in [
        ([1, 200], 150, 0x3dd9_1487_fb29_92a0),
        ([29, 96], 83, 0xd348_273c_172b_e34e),
    ] {
        let mut noise = Noise(3);
        let weights = noise.weights(&[outputs, shape[1]]);
        let pack = |cx: &Context| QLinear::new(cx, &weights);
        assert_layer!(pack, noise, shape, expected);
    }
}

#[test]
fn convolution_layers() {
    for (filters, groups, stride, expected) in [
        ([64, 32, 3, 3], 1, 1, 0x096c_1266_baf8_3cd3),
        ([40, 16, 3, 3], 1, 2, 0x557c_e21d_4092_f818),
        ([72, 24, 1, 1], 1, 1, 0x87c2_81ab_9675_e3af),
        ([32, 3, 7, 7], 1, 2, 0xc0bd_b51c_6058_dd60),
        ([70, 1, 3, 3], 70, 1, 0x0208_d193_635f_980f),
        ([24, 1, 5, 5], 24, 2, 0xed7b_fa8f_3295_830a),
        ([40, 1, 3, 3], 20, 1, 0xf0e0_439f_8e57_17f3),
        ([32, 4, 3, 3], 8, 1, 0x0775_8a31_8463_f795),
        ([48, 20, 3, 3], 2, 1, 0x8b4c_ede7_4c17_3319),
    ] {
        let mut noise = Noise(4);
        let (weights, shape) = (noise.weights(&filters), [2, groups * filters[1], 9, 10]);
        let options = Conv2dOptions::new()
            .with_groups(groups)
            .with_stride([stride; 2])
            .with_padding([filters[2] / 2; 4]);
        let pack = |cx: &Context| QConv2d::new(cx, &weights, options);
        assert_layer!(pack, noise, shape, expected);
    }
}
