//! The models that burn-onnx has generated.

use anyhow::Result;
use burn::tensor::{Device, Int, Tensor, TensorData};
use onnx::{minilm, resnet18};
use quantlane_burn::Constructed;

pub fn minilm() -> minilm::Model {
    minilm::Model::from_file(crate::generated("onnx/src/minilm.bpk"), &Device::flex())
}

pub fn resnet() -> resnet18::Model {
    resnet18::Model::from_file(crate::generated("onnx/src/resnet18.bpk"), &Device::flex())
}

pub fn constructed(model: minilm::Model) -> Constructed<minilm::Model> {
    Constructed::new(model, minilm::Model::new)
}

/// The ids of one text, its mask and its token types.
pub type Text = [Tensor<2, Int>; 3];

pub fn text(ids: &[u32]) -> Text {
    let ids = Tensor::<2, Int>::from_data(
        TensorData::new(ids.to_vec(), [1, ids.len()]),
        &Device::flex(),
    );
    [ids.clone(), ids.ones_like(), ids.zeros_like()]
}

/// The unit-length mean of the tokens.
pub fn embed(model: &minilm::Model, [ids, mask, types]: Text) -> Tensor<2> {
    let mean = model
        .forward(ids, mask, types)
        .mean_dim(1)
        .flatten::<2>(1, 2);
    mean.clone() / mean.square().sum_dim(1).sqrt()
}

pub fn values(y: Tensor<2>) -> Result<Vec<f32>> {
    Ok(y.into_data().try_into_vec()?)
}
