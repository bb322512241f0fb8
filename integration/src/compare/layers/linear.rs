//! The adapters' linear layer, from f32 to f32, beside the frameworks' own.

use crate::gaussian;
use anyhow::Result;
use burn::module::Param;
use burn::tensor::{Device, Tensor as BurnTensor, TensorData};
use candle_core::Device::Cpu;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Module, Tensor};

use super::data::{error_bound, longest_row, transpose};
use super::matmul::Product;
use crate::compare::answer::Tolerance;
use crate::compare::harness::{Contender, Field, Layer};
use crate::compare::ways;

pub struct Linear {
    size: Product,
    x: Vec<f32>,
    /// `[n, k]`.
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Linear {
    pub fn new(size: Product) -> Self {
        let mut rng = fastrand::Rng::with_seed(4);
        Self {
            size,
            x: (0..size.m * size.k)
                .map(|_| 2.0 * rng.f32() - 1.0)
                .collect(),
            weight: gaussian(&mut rng, size.n * size.k),
            bias: gaussian(&mut rng, size.n).iter().map(|b| b * 8.0).collect(),
        }
    }

    pub fn beside_candle(&self) -> Result<Field> {
        let (x, layer) = self.in_candle()?;
        let weight = layer.weight().t()?.contiguous()?.t()?;
        let transposed = candle_nn::Linear::new(weight, layer.bias().cloned());
        let way = |name, layer: candle_nn::Linear| {
            ways::candle(name, std::array::from_ref(&x), move |[x]| {
                Ok(layer.forward(x)?)
            })
        };
        let theirs = vec![
            way("Linear", layer)?,
            way("Linear, stored transposed", transposed)?,
        ];
        self.through_candle(theirs, self.error_bound())
    }

    pub fn beside_q8_0(&self) -> Result<Field> {
        let (x, layer) = self.in_candle()?;
        let product = QMatMul::from_qtensor(QTensor::quantize(layer.weight(), GgmlDType::Q8_0)?)?;
        let bias = Tensor::new(&self.bias[..], &Cpu)?;
        let theirs = ways::candle("QMatMul", &[x, bias], move |[x, bias]| {
            Ok(product.forward(x)?.broadcast_add(bias)?)
        })?;
        // Q8_0 rounds both operands too, in steps no larger than the bound assumes.
        self.through_candle(vec![theirs], 2.0 * self.error_bound())
    }

    pub fn beside_burn(&self) -> Result<Field> {
        let Product { m, k, n } = self.size;
        let device = Device::flex();
        let matrix = |values: &[f32], shape: [usize; 2]| {
            BurnTensor::<2>::from_data(TensorData::new(values.to_vec(), shape), &device)
        };
        let bias = BurnTensor::from_data(TensorData::new(self.bias.clone(), [n]), &device);
        let with_weight = |weight| burn_nn::Linear {
            weight: Param::from_tensor(weight),
            bias: Some(Param::from_tensor(bias.clone())),
        };
        let x = matrix(&self.x, [m, k]);
        let layer = with_weight(matrix(&transpose(&self.weight, n, k), [k, n]));
        let transposed = with_weight(matrix(&self.weight, [n, k]).swap_dims(0, 1));

        let quantized = quantlane_burn::QLinear::from_float(&layer)?;
        let packed_bytes = quantized.size_in_bytes();
        let ours = ways::burn("quantlane", &x, move |x| Ok(quantized.forward(x)?))?;
        let way =
            |name, layer: burn_nn::Linear| ways::burn(name, &x, move |x| Ok(layer.forward(x)));
        let theirs = vec![
            way("Linear", layer)?,
            way("Linear, stored transposed", transposed)?,
        ];
        self.field(ours, packed_bytes, theirs, self.error_bound())
    }

    fn in_candle(&self) -> Result<(Tensor, candle_nn::Linear)> {
        let Product { m, k, n } = self.size;
        let weight = Tensor::from_slice(&self.weight, (n, k), &Cpu)?;
        let layer = candle_nn::Linear::new(weight, Some(Tensor::new(&self.bias[..], &Cpu)?));
        Ok((Tensor::from_slice(&self.x, (m, k), &Cpu)?, layer))
    }

    fn through_candle(&self, theirs: Vec<Contender>, bound: f32) -> Result<Field> {
        let (x, layer) = self.in_candle()?;
        let quantized = quantlane_candle::QLinear::from_float(&layer)?;
        let packed_bytes = quantized.size_in_bytes();
        let ours = ways::candle("quantlane", &[x], move |[x]| Ok(quantized.forward(x)?))?;
        self.field(ours, packed_bytes, theirs, bound)
    }

    fn field(
        &self,
        ours: Contender,
        packed_bytes: usize,
        theirs: Vec<Contender>,
        bound: f32,
    ) -> Result<Field> {
        let Product { m, k, n } = self.size;
        let (x, layer) = self.in_candle()?;
        let float = ways::from_candle(layer.forward(&x)?)?;
        Ok(Field {
            ours,
            theirs,
            tolerance: Tolerance::Absolute(bound),
            bytes: Some(k * n + (m * k + n + m * n) * size_of::<f32>()),
            layer: Some(Layer {
                float: Some(float),
                ..self.size.layer(packed_bytes)
            }),
            reference: None,
        })
    }

    fn error_bound(&self) -> f32 {
        let Self {
            x, weight, size, ..
        } = self;
        error_bound(x, longest_row(x, size.k), weight, size.k)
    }
}
