//! Rotated and smoothed layers: what they gain, what they refuse, and how a file keeps them.

use quantlane::{
    Context, ErrorKind, LayerOptions, ModelFile, QLinear, QParams, QWeights, Quantized, View,
    WeightMethod,
};

use crate::{assert_refused, bits, contexts};

const OUTPUTS: usize = 24;
const ROWS: usize = 32;

struct Case {
    depth: usize,
    weight: Vec<f32>,
    /// Its input 5 is a hundred times as large as the rest.
    x: Vec<f32>,
    ranges: Vec<f32>,
}

impl Case {
    fn new(depth: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(3);
        let ranges = Vec::from_iter((0..depth).map(|i| if i == 5 { 100.0 } else { 1.0 }));
        let x = (0..ROWS * depth)
            .map(|i| (2.0 * rng.f32() - 1.0) * ranges[i % depth])
            .collect();
        // Trained weights are small where their input is large.
        let weight = (0..OUTPUTS * depth)
            .map(|i| (rng.f32() - 0.5) / ranges[i % depth])
            .collect();
        Self {
            depth,
            weight,
            x,
            ranges,
        }
    }

    fn weights(&self, cx: &Context, method: WeightMethod) -> quantlane::Result<QWeights> {
        QWeights::from_float_by(
            cx,
            &View::new(&self.weight, &[OUTPUTS, self.depth])?,
            None,
            method,
        )
    }

    fn layer(&self, cx: &Context, method: WeightMethod) -> QLinear {
        QLinear::new(cx, &self.weights(cx, method).unwrap()).unwrap()
    }

    fn run(&self, cx: &Context, layer: &QLinear) -> Vec<f32> {
        layer
            .forward(cx, &View::new(&self.x, &[ROWS, self.depth]).unwrap())
            .unwrap()
            .into_vec()
    }

    fn error(&self, cx: &Context, method: WeightMethod) -> f32 {
        let exact = self.x.chunks(self.depth).flat_map(|x| {
            self.weight
                .chunks(self.depth)
                .map(move |w| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>())
        });
        let y = self.run(cx, &self.layer(cx, method));
        exact
            .zip(y)
            .map(|(exact, y)| (exact - y).powi(2))
            .sum::<f32>()
            .sqrt()
    }
}

#[test]
fn each_treatment_cuts_the_error_at_any_width() {
    let cx = Context::new().unwrap();
    for depth in [48, 64, 100, 384, 1000] {
        let case = Case::new(depth);
        let methods = [
            WeightMethod::Nearest,
            WeightMethod::Rotated,
            WeightMethod::Smoothed(&case.ranges),
        ];
        let [plain, rotated, smoothed] = methods.map(|method| case.error(&cx, method));
        // In a short row the weights' own rounding is most of the error, and rotation leaves that.
        let gain = if depth > 256 { 2.0 } else { 0.8 };
        assert!(
            rotated < plain / gain && smoothed < rotated / 3.0,
            "{depth}: {plain} {rotated} {smoothed}"
        );
    }
}

#[test]
fn compensation_cancels_the_error_on_the_mean_input() {
    let cx = Context::new().unwrap();
    for depth in [250, 384, 1000] {
        let case = Case::new(depth);
        let (magnitudes, mean) = (&case.ranges[..], &case.x[..depth]);
        // The weights' own error, on the mean and on the other rows.
        let errors = |method: WeightMethod<'_>| {
            let rounded = case.weights(&cx, method).unwrap().dequantize(&cx).unwrap();
            let error = |x: &[f32]| {
                let rows = rounded.chunks(depth).zip(case.weight.chunks(depth));
                rows.map(|(q, w)| {
                    (0..depth)
                        .map(|i| (q[i] - w[i]) * x[i])
                        .sum::<f32>()
                        .powi(2)
                })
                .sum::<f32>()
            };
            [error(mean), case.x.chunks(depth).skip(1).map(error).sum()]
        };
        let without = errors(WeightMethod::Compensated {
            magnitudes,
            mean: &vec![0.0; depth],
        });
        let with = errors(WeightMethod::Compensated { magnitudes, mean });
        assert!(
            with[0] < without[0] / 4.0 && with[1] < without[1] * 1.2,
            "{depth}: {with:?} {without:?}"
        );
        for multiple in [2f32.powi(-100), -2f32.powi(120)] {
            let mean = &Vec::from_iter(mean.iter().map(|x| x * multiple));
            assert_eq!(errors(WeightMethod::Compensated { magnitudes, mean }), with);
        }
    }
}

#[test]
fn compensation_evens_out_an_input_with_large_weights() {
    let (mut case, cx) = (Case::new(384), Context::new().unwrap());
    case.weight
        .iter_mut()
        .skip(9)
        .step_by(384)
        .for_each(|weight| *weight *= 50.0);
    let (magnitudes, mean) = (&case.ranges[..], &[0.0; 384][..]);
    let [smoothed, evened] = [
        WeightMethod::Smoothed(magnitudes),
        WeightMethod::Compensated { magnitudes, mean },
    ]
    .map(|method| case.error(&cx, method));
    assert!(evened < 0.8 * smoothed, "{evened} {smoothed}");
}

#[test]
fn a_file_keeps_the_treatment_for_every_cpu() {
    let (case, cx) = (Case::new(100), Context::new().unwrap());
    for (method, word) in [
        (WeightMethod::Rotated, "rotated"),
        (WeightMethod::Smoothed(&case.ranges), "smoothed"),
    ] {
        let (layer, mut file) = (case.layer(&cx, method), ModelFile::new());
        file.insert_linear("fc", &layer).unwrap();
        let bytes = file.to_bytes().unwrap();
        let header = String::from_utf8_lossy(&bytes);
        assert!(header.contains(&format!(r#"\"outliers\":\"{word}\""#)));
        assert_eq!(header.contains("fc.input_factors"), word == "smoothed");
        for other in contexts() {
            let loaded = ModelFile::from_bytes(&bytes)
                .unwrap()
                .linear(&other, "fc")
                .unwrap();
            assert!(loaded.to_weights().is_rotated() && loaded.to_weights() == layer.to_weights());
            assert_eq!(bits(case.run(&other, &loaded)), bits(case.run(&cx, &layer)));
        }
    }
}

#[test]
fn what_cannot_be_rotated_is_refused() {
    let (case, cx) = (Case::new(8), Context::new().unwrap());
    let smoothed = |ranges| case.weights(&cx, WeightMethod::Smoothed(ranges));
    assert_refused(
        smoothed(&[1.0; 7]),
        ErrorKind::Shape,
        "7 magnitudes for 8 inputs",
    );
    assert_refused(smoothed(&[f32::NAN; 8]), ErrorKind::Quantization, "input 0");
    let compensated = |mean| {
        case.weights(
            &cx,
            WeightMethod::Compensated {
                magnitudes: &[1.0; 8],
                mean,
            },
        )
    };
    assert_refused(
        compensated(&[1.0; 9]),
        ErrorKind::Shape,
        "9 means for 8 inputs",
    );
    assert_refused(
        compensated(&[f32::INFINITY; 8]),
        ErrorKind::Quantization,
        "input 0 has a mean of inf",
    );
    let filters = View::new(&case.weight, &[OUTPUTS, 2, 2, 2]).unwrap();
    let rotated = QWeights::from_float_by(&cx, &filters, None, WeightMethod::Rotated);
    assert_refused(rotated, ErrorKind::Shape, "cannot be rotated");

    let (layer, params) = (
        case.layer(&cx, WeightMethod::Rotated),
        QParams::u8(1.0, 0).unwrap(),
    );
    let codes = Quantized::new(View::from(&[0u8; 8]), params);
    assert_refused(layer.forward(&cx, &codes), ErrorKind::DType, "rotated");
    assert_refused(
        layer.with_options(LayerOptions::new().with_input(params)),
        ErrorKind::Quantization,
        "rotated",
    );
}
