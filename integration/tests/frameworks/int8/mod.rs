//! The integer products, pooling, layers, calibration and files.

mod chain;
mod files;
mod integer;
mod layers;
mod refusals;
mod spec;

pub use spec::{Norm, Spec};

use std::path::Path;

use quantlane::{Conv2dOptions, LayerOptions, Pool2dOptions, QParams, QWeights};

use crate::framework::Tensor;
use crate::host::{DType, Host};
use crate::layouts::Layout;
use crate::op::Refusal;

pub type Shape = [usize; 4];
pub type Outcome<T> = Result<T, Refusal>;

/// A layer of either kind, float or quantized.
#[derive(Clone)]
pub enum Either<L, C> {
    Linear(L),
    Conv(C),
}

/// What the checks put in a file.
pub struct Model<I: Image> {
    pub conv: I::Layer,
    pub linear: I::Layer,
    pub params: QParams,
    pub table: I,
    pub text: String,
}

/// A framework's rank-4 tensor, with its parameters if it holds codes.
pub trait Image: Clone + Send + Sync {
    type Rows: Tensor;
    /// A `QLinear` or a `QConv2d`.
    type Layer: Clone + Send + Sync;
    /// Whether the framework's convolution can treat axes and sides differently.
    const HAS_UNEVEN_WINDOWS: bool;

    /// A view of `rows`, repeated along a new first axis of stride 0.
    fn repeat(rows: &Self::Rows, count: usize) -> Self;
    fn reshape(&self, shape: Shape) -> Self;
    fn permute(&self, axes: Shape) -> Self;
    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self;
    /// `[n, c, h * w]`.
    fn rows(&self) -> Self::Rows;
    fn shape(&self) -> Shape;
    fn strides(&self) -> [isize; 4];
    fn params(&self) -> Option<QParams>;
    fn with_params(self, params: QParams) -> Self;
    /// The same values, computed from a leaf that requires gradients.
    fn tracked(&self) -> Self;
    fn backward(&self) -> Outcome<()>;
    /// The framework's own float layer, then its batch norm.
    fn builtin(&self, spec: &Spec) -> Self;
    fn builtin_max_pool(&self, kernel: [usize; 2], stride: [usize; 2]) -> Self;

    fn matmul_integer(&self, zero: u8, b: &[i8], shape: [usize; 2], zeros: &[i8]) -> Outcome<Self>;
    fn conv2d_integer(
        &self,
        zero: u8,
        w: &[i8],
        shape: Shape,
        zeros: &[i8],
        options: Conv2dOptions,
    ) -> Outcome<Self>;
    fn max_pool(&self, options: Pool2dOptions) -> Outcome<Self>;
    fn average_pool(&self) -> Outcome<Self>;
    fn quantize(&self, params: QParams) -> Outcome<Self>;
    fn dequantize(&self) -> Outcome<Self>;
    fn add(&self, other: &Self, output: QParams) -> Outcome<Self>;
    fn relu(&self) -> Outcome<Self>;
    /// Min/max parameters, or those of a percentile.
    fn calibrate(batches: &[Self], percent: Option<f64>) -> Outcome<QParams>;

    /// Converts the framework's own float layer, whose parameters track gradients.
    fn layer(spec: &Spec, options: LayerOptions) -> Outcome<Self::Layer>;
    fn weights(layer: &Self::Layer) -> QWeights;
    fn forward(&self, layer: &Self::Layer) -> Outcome<Self>;
    fn forward_quantized(&self, layer: &Self::Layer) -> Outcome<Self>;
    fn forward_residual(&self, layer: &Self::Layer, residual: &Self) -> Outcome<Self>;
    fn forward_residual_quantized(&self, layer: &Self::Layer, residual: &Self) -> Outcome<Self>;
    /// With no activation, as [`add`](Self::add).
    fn forward_add(&self, layer: &Self::Layer, residual: &Self, output: QParams) -> Outcome<Self>;
    fn save(model: &Model<Self>, path: &Path) -> Outcome<()>;
    fn load(path: &Path) -> Outcome<Model<Self>>;

    fn new(host: &Host, shape: Shape) -> Self {
        Self::repeat(&Self::Rows::new(host), 1).reshape(shape)
    }

    fn sample(dtype: DType, shape @ [n, c, h, w]: Shape, seed: u64) -> Self {
        Self::new(&Host::sample(dtype, [n, c, h * w], seed), shape)
    }

    /// Samples in each of the ways that an image can lie in memory.
    fn layouts(dtype: DType, shape @ [n, c, h, w]: Shape) -> Vec<Self> {
        let larger = Self::sample(dtype, shape.map(|len| len + 2), 1);
        let mut images = vec![
            Self::sample(dtype, shape, 2),
            Self::sample(dtype, [n, h, w, c], 3).permute([0, 3, 1, 2]),
            Self::sample(dtype, [w, h, c, n], 4).permute([3, 2, 1, 0]),
            (0..4).fold(larger, |x, dim| x.narrow(dim, 1, shape[dim])),
        ];
        let repeated = |layout: Layout| Self::repeat(&layout.sample(dtype, [c, h, w], 5), n);
        images.extend(Layout::ALL.map(repeated));
        images
    }

    fn read(&self) -> Host {
        self.rows().read()
    }

    /// The values less `zero`, as a row-major float tensor.
    fn centred(&self, zero: u8, dtype: DType) -> Self {
        let host = self.read();
        let values = host.values.iter().map(|value| value - f64::from(zero));
        Self::new(&Host::new(dtype, host.shape, values), self.shape())
    }

    fn is_channels_last(&self) -> bool {
        let [_, c, h, w] = self.shape().map(|len| len as isize);
        self.strides() == [h * w * c, 1, w * c, c]
    }
}

#[track_caller]
pub fn assert_identical<I: Image, J: Image>(found: &I, expected: &J) {
    assert_eq!(
        (found.shape(), found.params()),
        (expected.shape(), expected.params())
    );
    let (found, expected) = (found.read(), expected.read());
    assert!(
        found.is_identical(&expected),
        "{found:?} is not {expected:?}"
    );
}
