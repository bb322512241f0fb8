//! Burn's own operations on images.

use burn::tensor::{Int, Tensor, TensorData};
use burn_nn::PaddingConfig2d;
use burn_nn::pool::{AvgPool2dConfig, MaxPool2dConfig};
use quantlane::{Pool2dOptions, QParams, Quantized, Result};
use quantlane_model::Images;

use crate::backend::Burn;
use crate::ops::combine::quantized_cat;
use crate::ops::relu::relu;

impl Images for Burn<4> {
    fn codes_shape(x: &Tensor<4, Int>) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn relu(x: Tensor<4>) -> Result<Tensor<4>> {
        relu(x)
    }

    fn cat_codes(parts: &[&Quantized<Tensor<4, Int>>], output: QParams) -> Result<Tensor<4, Int>> {
        quantized_cat(parts.iter().copied().cloned().collect(), 1, output)
            .map(Quantized::into_codes)
    }

    fn select(x: Tensor<4>, places: [Vec<u32>; 2]) -> Result<Tensor<4>> {
        let [rows, columns] =
            places.map(|places| Tensor::<1, Int>::from_data(&places[..], &x.device()));
        Ok(x.select(3, columns).select(2, rows))
    }

    fn avg_pool(x: Tensor<4>, options: Pool2dOptions, factors: Vec<f32>) -> Result<Tensor<4>> {
        let [top, left, bottom, right] = options.padding;
        let pool = AvgPool2dConfig::new(options.kernel)
            .with_strides(options.stride)
            .init();
        let y = pool.forward(x.pad([(top, bottom), (left, right)], 0.0));
        let [.., height, width] = y.dims();
        let factors = Tensor::from_data(
            TensorData::new(factors, [1, 1, height, width]),
            (&y.device(), y.dtype()),
        );
        Ok(y * factors)
    }

    fn max_pool(x: Tensor<4>, options: Pool2dOptions) -> Result<Tensor<4>> {
        let [top, left, bottom, right] = options.padding;
        let config = MaxPool2dConfig::new(options.kernel).with_strides(options.stride);
        Ok(config
            .with_padding(PaddingConfig2d::Explicit(top, left, bottom, right))
            .init()
            .forward(x))
    }

    fn mean(x: Tensor<4>) -> Result<Tensor<4>> {
        Ok(x.flatten::<3>(2, 3).mean_dim(2).unsqueeze_dim(3))
    }
}
