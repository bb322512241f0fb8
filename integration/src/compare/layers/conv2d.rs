//! The convolution layer beside ONNX Runtime's. Both take and give channels-last u8.

use anyhow::{Context, Result};
use quantlane::{
    Conv2dOptions, LayerOptions, PackedFilters, QConv2d, QParams, QWeights, Quantized, View,
};

use super::data::{Weights, ZERO_POINT, activations, largest};
use super::geometry::Geometry;
use super::runtime::{Form, list};
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::{Contender, Field, Layer};
use crate::compare::onnx::Graph;
use crate::compare::threads;

const X_SCALE: f32 = 0.02;
const Y_ZERO_POINT: u8 = 128;

/// Scaling an exact sum in f32 may put it on the other side of a tie.
const ONE_CODE: Tolerance = Tolerance::Absolute(1.0);

pub struct Conv2d {
    geometry: Geometry,
    x: Vec<u8>,
    codes: Vec<i8>,
    scales: Vec<f32>,
    /// In units of the sums, as ONNX has it.
    bias: Vec<i32>,
    y_scale: f32,
}

impl Conv2d {
    pub fn new(geometry: Geometry, weights: Weights) -> Self {
        let (mut rng, channels) = (fastrand::Rng::with_seed(3), 0..geometry.outputs);
        let mut conv = Self {
            geometry,
            x: activations(geometry.image().iter().product()),
            codes: weights.codes(geometry.outputs, geometry.depth()),
            scales: channels
                .clone()
                .map(|_| (1.0 + rng.f32()) / 1000.0)
                .collect(),
            bias: channels.map(|_| rng.i32(-5000..5000)).collect(),
            y_scale: 1.0,
        };
        // Nothing is clamped, since that would hide wrong sums.
        conv.y_scale = largest(&conv.values(&conv.x)) / 127.0;
        conv
    }

    pub fn beside_onnxruntime(&self, form: Form, threads: usize) -> Result<Field> {
        let geometry = self.geometry;
        let graph = Graph::parse("QLinearConv", &self.graph(form), threads)?;
        let reference = |x: &[u8]| self.reference(x);
        let theirs =
            form.contender::<u8>(graph, (&geometry.image(), &self.x), reference, ONE_CODE)?;

        self.check_sums().context("the reference's sums disagree")?;
        let (cx, layer, x) = (threads::context()?, self.layer()?, self.x.clone());
        let (params, packed_bytes) = (
            QParams::u8(X_SCALE, ZERO_POINT.into())?,
            layer.size_in_bytes(),
        );
        let call =
            move || Ok(layer.forward_quantized(&cx, &Quantized::new(geometry.view(&x)?, params))?);
        let ours = Contender::new("quantlane", call, |y| Ok(geometry.answer(y.into_codes())))?;
        ours.answer()?
            .check(&reference(&self.x), ONE_CODE)
            .context("the reference disagrees")?;

        let results: usize = geometry.result().iter().product();
        Ok(Field {
            ours,
            theirs: vec![theirs],
            tolerance: ONE_CODE,
            bytes: Some(self.x.len() + self.codes.len() + results),
            reference: None,
            layer: Some(Layer {
                macs: results * geometry.depth(),
                weights: self.codes.len(),
                packed_bytes,
                float: None,
            }),
        })
    }

    /// The operator that ONNX Runtime's optimizer puts inside a network, with no transposes.
    fn graph(&self, form: Form) -> String {
        let (geometry, y_scale) = (self.geometry, self.y_scale);
        let (image, result, channels) = (geometry.image(), geometry.result(), geometry.outputs);
        let Conv2dOptions {
            stride,
            padding,
            groups,
            ..
        } = geometry.options();
        let weights = form.weights(&geometry.filters(), &self.codes);
        let (scales, bias) = (list(&self.scales), list(&self.bias));
        format!(
            "(uint8{image:?} x) => (uint8{result:?} y)
            <{weights}, float[{channels}] w_scale = {{{scales}}}, int32[{channels}] b = {{{bias}}},
            float x_scale = {{{X_SCALE}}}, uint8 x_zero = {{{ZERO_POINT}}},
            float y_scale = {{{y_scale}}}, uint8 y_zero = {{{Y_ZERO_POINT}}}>
            {{ y = com.microsoft.QLinearConv
                <channels_last = 1, strides = {stride:?}, pads = {padding:?}, group = {groups}>
                (x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, b) }}"
        )
    }

    fn layer(&self) -> Result<QConv2d> {
        let bias = self.bias.iter().zip(&self.scales);
        let bias = Vec::from_iter(bias.map(|(&bias, scale)| bias as f32 * X_SCALE * scale));
        let shape = self.geometry.filters();
        let weights = QWeights::new(self.codes.clone(), &shape, &self.scales, Some(&bias))?;
        let output = QParams::u8(self.y_scale, Y_ZERO_POINT.into())?;
        let layer = QConv2d::new(&threads::context()?, &weights, self.geometry.options())?;
        Ok(layer.with_options(LayerOptions::new().with_output(output))?)
    }

    /// A code is too coarse to show that the sums under it are exact.
    fn check_sums(&self) -> Result<()> {
        let (cx, geometry) = (threads::context()?, self.geometry);
        let codes = View::new(&self.codes, &geometry.filters())?;
        let filters = PackedFilters::new(&cx, &codes, &[], geometry.options())?;
        let ours = quantlane::conv2d_integer(&cx, &geometry.view(&self.x)?, ZERO_POINT, &filters)?;
        let exact = Answer::new(&geometry.result(), &geometry.sums(&self.x, &self.codes));
        geometry.answer(ours).check(&exact, Tolerance::Exact)
    }

    fn values(&self, x: &[u8]) -> Vec<f32> {
        let channels = self.bias.iter().zip(&self.scales).cycle();
        let sums = self.geometry.sums(x, &self.codes).into_iter().zip(channels);
        sums.map(|(sum, (bias, scale))| (sum + bias) as f32 * X_SCALE * scale)
            .collect()
    }

    fn reference(&self, x: &[u8]) -> Answer {
        let code = |value: f32| ((value / self.y_scale).round() + f32::from(Y_ZERO_POINT)) as u8;
        let codes = Vec::from_iter(self.values(x).into_iter().map(code));
        Answer::new(&self.geometry.result(), &codes)
    }
}
