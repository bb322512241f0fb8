//! Hashes of whole results, which hold every CPU and every later release to the same bits.
//!
//! The inputs come from integer arithmetic alone, so they too are the same everywhere.

use quantlane::{
    Activation, Array, Context, Conv2dOptions, Element, LayerOptions, QConv2d, QLinear, QParams,
    QWeights, Quantized, View, WeightMethod,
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
        for &byte in bytemuck::cast_slice::<T, u8>(&y.into_vec()) {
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
fn self_attention() {
    for cx in contexts() {
        let (mut noise, mut hash) = (Noise(2), Hash::default());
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
        }
        assert_eq!(hash.0, 0x7444_431a_8a43_bc21, "{cx:?}");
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
