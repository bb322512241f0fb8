//! A kernel from a layer's floats, its recipe and what calibration saw.

use quantlane::{
    Context, LayerNorm, LayerOptions, Outliers, QConv2d, QConvTranspose, QLinear, QWeights, Recipe,
    Result, RmsNorm, Rounding, View, WeightMethod,
};

use crate::layer::float::Parameters;
use crate::layer::kernel::Kernel;
use crate::layer::observer::Statistics;
use crate::layer::spec::{Kind, Spec};
use crate::layer::table::Table;
use crate::shape::as_images;

impl Kernel {
    /// That of a join, if calibration saw that its result can be codes.
    pub(crate) fn join(recipe: Recipe, stats: &Statistics) -> Result<Option<Self>> {
        let params = stats.output_params(recipe)?;
        Ok(stats.gives_codes.then_some(Self::Join(params)))
    }

    /// That of a layer with weights.
    pub(crate) fn new(
        cx: &Context,
        spec: &Spec,
        floats: Parameters,
        recipe: Recipe,
        stats: &Statistics,
    ) -> Result<Self> {
        let mut options = LayerOptions::new().with_activation(spec.activation);
        (options.input, options.output) =
            (stats.input_params(recipe)?, stats.output_params(recipe)?);
        floats.with_folded(cx, |weight, bias| match &spec.kind {
            Kind::Linear | Kind::Embedding => {
                let mean = Vec::from_iter(stats.directions.iter().map(|&sum| sum as f32));
                let method = match (recipe.outliers, &stats.magnitudes[..]) {
                    (Outliers::Ignore, _) => WeightMethod::Nearest,
                    (Outliers::Smooth, magnitudes @ [_, ..]) => WeightMethod::Compensated {
                        magnitudes,
                        mean: &mean,
                    },
                    _ => WeightMethod::Rotated,
                };
                let weights = QWeights::from_float_by(cx, weight, bias, method)?;
                if matches!(spec.kind, Kind::Embedding) {
                    return Table::new(weights).map(Self::Embedding);
                }
                QLinear::new(cx, &weights)?
                    .with_options(options)
                    .map(Self::Linear)
            }
            Kind::Conv(window) => {
                let method = match recipe.rounding {
                    Rounding::Cancelling => WeightMethod::Cancelling,
                    _ => WeightMethod::Nearest,
                };
                let (window, weight) = (window.clone()?, as_images(weight)?);
                let weights = QWeights::from_float_by(cx, &weight, bias, method)?;
                Ok(Self::Conv {
                    conv: QConv2d::new(cx, &weights, window)?.with_options(options)?,
                    adds_shortcut: stats.adds_shortcut,
                })
            }
            &Kind::ConvTranspose(window) => {
                let weights = QWeights::from_float(cx, weight, bias, None)?;
                QConvTranspose::new(cx, &weights, window)?
                    .with_options(options)
                    .map(|conv| Self::ConvTranspose(conv.into()))
            }
            &Kind::Norm(epsilon) => {
                LayerNorm::new(cx, weight, bias.map(View::from).as_ref(), epsilon).map(Self::Norm)
            }
            &Kind::RmsNorm(epsilon) => RmsNorm::new(cx, weight, epsilon).map(Self::RmsNorm),
            Kind::Join | Kind::Gate | Kind::Attention => unreachable!("these have no weights"),
        })
    }
}
