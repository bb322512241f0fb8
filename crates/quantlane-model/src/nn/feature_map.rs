//! What the blocks pass to each other: floats or codes, and where they came from.

use std::sync::{Arc, Mutex};

use quantlane::{Output, Quantized, dequantize};

use crate::backend::{Data, FloatType, Images, Outcome, Work};
use crate::layer::observer::{Observer, lock};
use crate::layer::profile::Profile;
use crate::run::{apply_either, as_codes};
use crate::stopwatch::Instant;

/// What one block passes to the next.
pub struct FeatureMap<B: Images> {
    /// The images. Floats from a kernel are f32, whatever the model's type.
    pub data: Data<B>,
    pub(crate) trace: Trace,
}

/// Where a feature map came from.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    /// The type that it has in the float model. Codes from outside the blocks have none.
    pub(crate) dtype: Option<FloatType>,
    /// Whether a kernel had a part in it. A framework's sums would then spoil its one answer.
    pub(crate) exact: bool,
    /// In calibration, that of the layer which made it, if that layer can give codes.
    pub(crate) maker: Option<Arc<Observer>>,
    /// In calibration, whether it comes of a dummy sample.
    pub(crate) flat: bool,
    /// In a report, that of the layer which made it. Pooling counts towards that layer's time.
    pub(crate) profile: Option<Arc<Mutex<Profile>>>,
}

impl<B: Images> Clone for FeatureMap<B> {
    fn clone(&self) -> Self {
        Self {
            data: self.data.clone(),
            trace: self.trace.clone(),
        }
    }
}

impl<B: Images> FeatureMap<B> {
    /// One that comes from outside the blocks.
    pub fn new(data: Data<B>) -> Self {
        let trace = match &data {
            Data::Floats(x) => Trace {
                dtype: Some(B::dtype(x)),
                ..Trace::default()
            },
            Data::Codes(_) => Trace {
                exact: true,
                ..Trace::default()
            },
        };
        Self { data, trace }
    }

    /// Its values, of the type that they have in the float model.
    pub fn to_floats(&self) -> Outcome<B::Floats, B> {
        self.timed(|| self.in_model_type(self.floats()?))
    }

    /// Its values, with no rounding to that type.
    pub(crate) fn floats(&self) -> Outcome<B::Floats, B> {
        match &self.data {
            Data::Floats(x) => Ok(x.clone()),
            Data::Codes(_) => self
                .apply("dequantize", None, &|cx, x| {
                    dequantize(cx, as_codes(&x[0])).map(Output::Floats)
                })
                .map(Data::into_floats),
        }
    }

    /// Runs `work` on it, and on any `other`. Floats go in and come out as f32.
    pub(crate) fn apply(
        &self,
        op: &'static str,
        other: Option<&Self>,
        work: Work,
    ) -> Outcome<Data<B>, B> {
        let operand = |x: &Self| match &x.data {
            Data::Floats(x) if B::dtype(x) != FloatType::F32 => {
                B::cast(x.clone(), FloatType::F32).map(Data::Floats)
            }
            data => Ok(data.clone()),
        };
        apply_either(
            op,
            &["x", "the other term"],
            operand(self)?,
            other.map(operand).transpose()?,
            work,
        )
    }

    pub(crate) fn in_model_type(&self, x: B::Floats) -> Outcome<B::Floats, B> {
        match self.trace.dtype {
            Some(dtype) if dtype != B::dtype(&x) => B::cast(x, dtype),
            _ => Ok(x),
        }
    }

    pub(crate) fn shape(&self) -> Vec<usize> {
        match &self.data {
            Data::Floats(x) => B::shape(x),
            Data::Codes(x) => B::codes_shape(x.codes()),
        }
    }

    pub(crate) fn codes(&self) -> Option<&Quantized<B::Codes>> {
        match &self.data {
            Data::Floats(_) => None,
            Data::Codes(x) => Some(x),
        }
    }

    /// In calibration, whether it can be codes once the model is quantized.
    pub(crate) fn can_be_codes(&self) -> bool {
        self.trace.maker.is_some() || self.codes().is_some()
    }

    /// In calibration, tells the layer that made it that a reader would rather have codes.
    pub(crate) fn ask_for_codes(&self) {
        if let Some(maker) = &self.trace.maker {
            maker.stats().gives_codes = true;
        }
    }

    pub(crate) fn timed<R>(&self, step: impl FnOnce() -> R) -> R {
        let Some(profile) = &self.trace.profile else {
            return step();
        };
        let (start, result) = (Instant::now(), step());
        lock(profile).time += start.elapsed();
        result
    }
}
