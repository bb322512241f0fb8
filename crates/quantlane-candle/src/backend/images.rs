//! candle's own operations on images.

use candle_core::Tensor;
use quantlane::{Pool2dOptions, QParams, Quantized};
use quantlane_model::Images;

use super::{Candle, Codes, Outcome};
use crate::ops::combine::quantized_cat;
use crate::ops::relu::relu;

impl Images for Candle {
    fn codes_shape(x: &Codes) -> Vec<usize> {
        x.tensor.dims().to_vec()
    }

    fn relu(x: Tensor) -> Outcome<Tensor> {
        Ok(relu(&x)?)
    }

    fn cat_codes(parts: &[&Quantized<Codes>], output: QParams) -> Outcome<Codes> {
        let plain = Vec::from_iter(
            parts
                .iter()
                .map(|part| Quantized::new(part.codes().tensor.clone(), *part.params())),
        );
        let source = parts.iter().find_map(|part| part.codes().source.clone());
        Ok(Codes {
            tensor: quantized_cat(&plain, 1, output)?.into_codes(),
            source,
        })
    }

    fn select(x: Tensor, [rows, columns]: [Vec<u32>; 2]) -> Outcome<Tensor> {
        let [rows, columns] = [rows, columns].map(|places| Tensor::new(places, x.device()));
        Ok(x.contiguous()?
            .index_select(&columns?, 3)?
            .index_select(&rows?, 2)?)
    }

    fn avg_pool(x: Tensor, options: Pool2dOptions, factors: Vec<f32>) -> Outcome<Tensor> {
        let [top, left, bottom, right] = options.padding;
        let [kernel, stride] = [options.kernel, options.stride].map(<(usize, usize)>::from);
        let y = x
            .pad_with_zeros(2, top, bottom)?
            .pad_with_zeros(3, left, right)?
            .avg_pool2d_with_stride(kernel, stride)?;
        Ok(y.broadcast_mul(
            &Tensor::from_vec(factors, &y.dims()[2..], y.device())?.to_dtype(y.dtype())?,
        )?)
    }

    fn max_pool(x: Tensor, options: Pool2dOptions) -> Outcome<Tensor> {
        // candle's has no padding. A window that reaches a copy of the edge holds the edge too.
        let [top, left, bottom, right] = options.padding;
        let padded = x
            .pad_with_same(2, top, bottom)?
            .pad_with_same(3, left, right)?;
        let [kernel, stride] = [options.kernel, options.stride].map(<(usize, usize)>::from);
        Ok(padded.max_pool2d_with_stride(kernel, stride)?)
    }

    fn mean(x: Tensor) -> Outcome<Tensor> {
        let (n, c, h, w) = x.dims4()?;
        Ok(x.reshape((n, c, h * w))?.mean(2)?.reshape((n, c, 1, 1))?)
    }
}
