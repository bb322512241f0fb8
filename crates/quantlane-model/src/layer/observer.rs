//! What calibration sees of the layers.
//!
//! A range covers every call of its layer, so it holds whoever reads the result. What the readers
//! are decides only whether the range is used.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quantlane::{Calibrator, Context, Error, ErrorKind, QParams, Recipe, Result, View};

use crate::error::OP;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// None of it depends on the order of the samples.
#[derive(Clone)]
pub(crate) struct Statistics {
    /// The largest finite magnitude of each input of a linear layer. Empty until it has run.
    pub(crate) magnitudes: Vec<f32>,
    /// The sum of its rows, in fixed point. Each is first scaled to one size, or a token with huge values would be all of it.
    pub(crate) directions: Vec<i64>,
    pub(crate) input: Calibrator,
    pub(crate) output: Calibrator,
    /// Whether a block got floats from outside the blocks.
    pub(crate) takes_floats: bool,
    /// Whether something that can take codes read the output.
    pub(crate) gives_codes: bool,
    /// Whether a block's output went straight into a sum, by `forward_join`.
    pub(crate) adds_shortcut: bool,
    /// Whether any call had more than a [flat](is_flat) image to go on.
    pub(crate) varied: bool,
}

impl Default for Statistics {
    fn default() -> Self {
        Self {
            magnitudes: Vec::new(),
            directions: Vec::new(),
            input: Calibrator::min_max(),
            output: Calibrator::min_max(),
            takes_floats: false,
            gives_codes: false,
            adds_shortcut: false,
            varied: false,
        }
    }
}

impl Statistics {
    pub(crate) fn input_params(&self, recipe: Recipe) -> Result<Option<QParams>> {
        self.params(self.takes_floats, &self.input, recipe)
    }

    pub(crate) fn output_params(&self, recipe: Recipe) -> Result<Option<QParams>> {
        self.params(self.gives_codes, &self.output, recipe)
    }

    /// A range that says nothing of other inputs would clip them, so the layer goes without: that is
    /// one from a dummy sample, or one of zeros alone.
    fn params(&self, wanted: bool, range: &Calibrator, recipe: Recipe) -> Result<Option<QParams>> {
        let useful = |stats: &QParams| wanted && self.varied && stats.scale() > f32::MIN_POSITIVE;
        let widen = |stats: QParams| {
            let scale = (stats.scale() * recipe.headroom).max(f32::MIN_POSITIVE);
            QParams::u8(scale, stats.zero_point())
        };
        range.params().ok().filter(useful).map(widen).transpose()
    }
}

/// What the layers share while one sample runs.
#[derive(Default)]
pub(crate) struct Sample {
    /// Whether any layer has run.
    pub(crate) reached: bool,
    /// Whether the first tensor that reached a layer was [flat](is_flat).
    flat: Option<bool>,
    /// What rules it out. It waits here, since the caller may not pass on a layer's error.
    pub(crate) fault: Option<Error>,
}

/// A layer's [`Statistics`], while samples run on any thread.
pub(crate) struct Observer {
    pub(crate) stats: Mutex<Statistics>,
    pub(crate) sample: Arc<Mutex<Sample>>,
}

impl Observer {
    pub(crate) fn stats(&self) -> MutexGuard<'_, Statistics> {
        lock(&self.stats)
    }

    /// Takes in the input of a drop-in layer. The rows of a linear one are `depth` long.
    pub(crate) fn observe_tensor(
        &self,
        cx: &Context,
        x: &View<f32>,
        depth: Option<usize>,
    ) -> Result<()> {
        if depth.is_none() && lock(&self.sample).flat.is_some() {
            return Ok(());
        }
        let values = x.to_vec(cx)?;
        lock(&self.sample)
            .flat
            .get_or_insert_with(|| is_flat(&values, x.shape()));
        let Some(depth @ 1..) = depth else {
            return Ok(());
        };
        let Statistics {
            magnitudes,
            directions,
            ..
        } = &mut *self.stats();
        magnitudes.resize(depth, 0.0);
        directions.resize(depth, 0);
        let finite = |x: &f32| if x.is_finite() { *x } else { 0.0 };
        for row in values.chunks(depth) {
            let top = row
                .iter()
                .fold(f32::MIN_POSITIVE, |top, x| top.max(finite(x).abs()));
            for ((largest, sum), x) in magnitudes
                .iter_mut()
                .zip(&mut *directions)
                .zip(row.iter().map(finite))
            {
                *largest = largest.max(x.abs());
                *sum += (x / top * 65_536.0) as i64;
            }
        }
        Ok(())
    }

    /// Takes in images that reach a block from outside the blocks, and says whether they or their
    /// sample are [flat](is_flat). `about` names the block in an error.
    pub(crate) fn observe_images(
        &self,
        cx: &Context,
        x: &View<f32>,
        about: impl Fn(Error) -> Error,
    ) -> Result<bool> {
        let (values, mut sample) = (x.to_vec(cx)?, lock(&self.sample));
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            let why = format_args!("its input holds {value}, which has no range");
            let fault = about(Error::new(ErrorKind::Quantization, OP, why));
            sample.fault.get_or_insert(fault);
        }
        let flat = is_flat(&values, x.shape());
        Ok(*sample.flat.get_or_insert(flat) || flat)
    }
}

/// Whether the row-major `values` are those of a dummy sample: all alike, or images of one colour.
fn is_flat(values: &[f32], shape: &[usize]) -> bool {
    let run = match *shape {
        [_, _, height, width] if height * width > 1 => height * width,
        _ => values.len().max(1),
    };
    values
        .chunks(run)
        .all(|run| run.iter().all(|&x| x == run[0]))
}
