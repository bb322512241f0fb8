//! The adapters' convolution layer on channels-first f32, beside the frameworks' own.

use crate::gaussian;
use anyhow::Result;
use burn::module::Param;
use burn::tensor::{Device, Tensor as BurnTensor, TensorData};
use burn_nn::PaddingConfig2d;
use candle_core::Device::Cpu;
use candle_core::{Module, Tensor};

use super::data::{error_bound, largest};
use super::geometry::Geometry;
use crate::compare::answer::Tolerance;
use crate::compare::harness::{Contender, Field, Layer};
use crate::compare::ways;

pub struct FloatConv2d {
    geometry: Geometry,
    x: Vec<f32>,
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl FloatConv2d {
    pub fn new(geometry: Geometry) -> Self {
        let mut rng = fastrand::Rng::with_seed(5);
        let pixels = 0..geometry.image().iter().product::<usize>();
        Self {
            geometry,
            x: pixels.map(|_| 2.0 * rng.f32() - 1.0).collect(),
            weight: gaussian(&mut rng, geometry.outputs * geometry.depth()),
            bias: gaussian(&mut rng, geometry.outputs),
        }
    }

    pub fn beside_candle(&self) -> Result<Field> {
        let geometry = self.geometry;
        let config = candle_nn::Conv2dConfig {
            padding: geometry.kernel / 2,
            stride: geometry.stride,
            groups: geometry.groups,
            ..Default::default()
        };
        let weight = Tensor::from_slice(&self.weight, &geometry.filters(), &Cpu)?;
        let bias = Tensor::new(&self.bias[..], &Cpu)?;
        let layer = candle_nn::Conv2d::new(weight, Some(bias), config);
        let x = [Tensor::from_slice(&self.x, &self.shape(), &Cpu)?];

        let quantized = quantlane_candle::QConv2d::from_float(&layer)?;
        let packed_bytes = quantized.size_in_bytes();
        let ours = ways::candle("quantlane", &x, move |[x]| Ok(quantized.forward(x)?))?;
        let theirs = ways::candle("Conv2d", &x, move |[x]| Ok(layer.forward(x)?))?;
        self.field(ours, packed_bytes, theirs)
    }

    pub fn beside_burn(&self) -> Result<Field> {
        let (geometry, device) = (self.geometry, Device::flex());
        let tensor = |values: &[f32], shape: [usize; 4]| {
            BurnTensor::<4>::from_data(TensorData::new(values.to_vec(), shape), &device)
        };
        let [top, left, bottom, right] = geometry.options().padding;
        let channels = [geometry.inputs, geometry.outputs];
        let mut layer = burn_nn::conv::Conv2dConfig::new(channels, [geometry.kernel; 2])
            .with_stride([geometry.stride; 2])
            .with_padding(PaddingConfig2d::Explicit(top, left, bottom, right))
            .with_groups(geometry.groups)
            .init(&device);
        let bias = TensorData::new(self.bias.clone(), [geometry.outputs]);
        layer.weight = Param::from_tensor(tensor(&self.weight, geometry.filters()));
        layer.bias = Some(Param::from_tensor(BurnTensor::from_data(bias, &device)));
        let x = tensor(&self.x, self.shape());

        let quantized = quantlane_burn::QConv2d::from_float(&layer)?;
        let packed_bytes = quantized.size_in_bytes();
        let ours = ways::burn("quantlane", &x, move |x| Ok(quantized.forward(x)?))?;
        let theirs = ways::burn("Conv2d", &x, move |x| Ok(layer.forward(x)))?;
        self.field(ours, packed_bytes, theirs)
    }

    fn shape(&self) -> [usize; 4] {
        let Geometry { inputs, side, .. } = self.geometry;
        [1, inputs, side, side]
    }

    fn field(&self, ours: Contender, packed_bytes: usize, theirs: Contender) -> Result<Field> {
        let (depth, float) = (self.geometry.depth(), theirs.answer()?.clone());
        let results = float.values.len();
        let longest_window = largest(&self.x) * (depth as f32).sqrt();
        let bound = error_bound(&self.x, longest_window, &self.weight, depth);
        let floats = self.x.len() + self.bias.len() + results;
        Ok(Field {
            ours,
            theirs: vec![theirs],
            tolerance: Tolerance::Absolute(bound),
            bytes: Some(self.weight.len() + floats * size_of::<f32>()),
            layer: Some(Layer {
                macs: results * depth,
                weights: self.weight.len(),
                packed_bytes,
                float: Some(float),
            }),
            reference: None,
        })
    }
}
