//! Static quantization parameters, chosen from sample data.

use std::fmt;

use crate::error::{Result, bail};
use crate::layout::PerAxis;
use crate::quantized::QParams;
use crate::view::View;

const OP: &str = "Calibrator";

/// The most elements that a view may reach by repeating those of its buffer.
const MAX_OBSERVED: usize = 1 << 30;

/// The low bits of a [`key`], which the histogram drops. Seven bits of mantissa are left.
const BIN_BITS: u32 = 16;
const BINS: usize = 1 << (32 - BIN_BITS);

/// Watches the values that pass one point of a model, and picks u8 parameters for them.
///
/// Values that are not finite are ignored. The result depends only on which values were seen, not
/// on their order, layout or batching, and memory use does not grow with their number.
///
/// ```
/// use quantlane::{Calibrator, QParams, View};
///
/// let mut calibrator = Calibrator::min_max();
/// calibrator.observe(&View::from(&[-5.0f32, 1.0]))?;
/// calibrator.observe(&View::from(&[122.5, f32::NAN]))?;
/// assert_eq!(calibrator.params()?, QParams::u8(0.5, 10)?);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct Calibrator {
    /// The least and greatest finite [`key`]. They are out of order until there is one.
    min: i32,
    max: i32,
    histogram: Option<Histogram>,
}

impl Calibrator {
    /// Spans every value seen.
    pub fn min_max() -> Self {
        Self {
            min: i32::MAX,
            max: i32::MIN,
            histogram: None,
        }
    }

    /// Clips outliers: at 99.99, the lowest 0.01% of the values and the highest 0.01%.
    ///
    /// Each end is rounded outwards by less than 1%, but never past the values seen. The counts
    /// take 512 KiB.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless `percent` is above 50 and at most 100.
    pub fn percentile(percent: f64) -> Result<Self> {
        if !(percent > 50.0 && percent <= 100.0) {
            bail!(
                Argument,
                OP,
                "percent {percent:?} is not above 50 and at most 100"
            );
        }
        let counts = vec![0; BINS];
        Ok(Self {
            histogram: Some(Histogram { percent, counts }),
            ..Self::min_max()
        })
    }

    /// Takes in the elements of `x`.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if `x` is broadcast to more than 2³⁰ elements.
    pub fn observe(&mut self, x: &View<f32>) -> Result<()> {
        let (data, layout) = x.parts();
        if layout.len() > data.len().max(MAX_OBSERVED) {
            bail!(
                Shape,
                OP,
                "x of shape {:?} is broadcast to more than {MAX_OBSERVED} elements",
                x.shape()
            );
        }
        if layout.len() == 0 {
            return Ok(());
        }
        // Order does not matter, so walk up through memory, and count a broadcast without walking it.
        let (mut start, mut repeats) = (layout.offset, 1);
        let mut axes = PerAxis::<(usize, usize)>::new();
        for (&len, &stride) in layout.shape.iter().zip(&layout.strides) {
            if len == 1 || stride == 0 {
                repeats *= len as u64;
            } else {
                start -= (len - 1) * stride.min(0).unsigned_abs();
                axes.push((len, stride.unsigned_abs()));
            }
        }
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let (mut run, mut outer) = (1, &axes[..]);
        while let [(len, stride), rest @ ..] = outer
            && *stride == run
        {
            (run, outer) = (run * len, rest);
        }
        self.walk(&data[start..], outer, run, repeats);
        Ok(())
    }

    /// Parameters that span the chosen range, as [`QParams::u8_spanning`] does.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) if no finite value has been seen.
    pub fn params(&self) -> Result<QParams> {
        if self.min > self.max {
            bail!(Quantization, OP, "no finite value has been observed");
        }
        let (low, high) = match &self.histogram {
            Some(histogram) => histogram.range(self.min, self.max),
            None => (self.min, self.max),
        };
        QParams::u8_spanning(value(low), value(high))
    }

    /// Records `run` neighbours at each position of `axes`: lengths and strides, innermost first.
    fn walk(&mut self, data: &[f32], axes: &[(usize, usize)], run: usize, repeats: u64) {
        match *axes {
            [] => self.record(data[..run].iter(), repeats),
            [(len, stride)] if run == 1 => {
                self.record(data.iter().step_by(stride).take(len), repeats)
            }
            [ref inner @ .., (len, stride)] => {
                (0..len).for_each(|i| self.walk(&data[i * stride..], inner, run, repeats));
            }
        }
    }

    fn record<'a>(&mut self, values: impl Iterator<Item = &'a f32> + Clone, repeats: u64) {
        // Integer selects with no branch, so that the loop vectorizes.
        (self.min, self.max) = values.clone().fold((self.min, self.max), |(min, max), &x| {
            let or = |other| if x.is_finite() { key(x) } else { other };
            (min.min(or(i32::MAX)), max.max(or(i32::MIN)))
        });
        if let Some(histogram) = &mut self.histogram {
            let counts = &mut histogram.counts[..BINS];
            values.for_each(|&x| counts[bin(key(x))] += repeats);
        }
    }
}

impl fmt::Debug for Calibrator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seen = (self.min <= self.max).then(|| value(self.min)..=value(self.max));
        f.debug_struct(OP)
            .field(
                "percent",
                &self.histogram.as_ref().map(|histogram| histogram.percent),
            )
            .field("seen", &seen)
            .finish()
    }
}

/// Its bins are fixed, so no batch can move them. Values that are not finite have bins to
/// themselves, beyond those of any finite value.
#[derive(Clone)]
struct Histogram {
    percent: f64,
    counts: Vec<u64>,
}

impl Histogram {
    /// What is left of the keys from `min` to `max` once both tails are clipped.
    fn range(&self, min: i32, max: i32) -> (i32, i32) {
        let bins = (min >> BIN_BITS..=max >> BIN_BITS).map(|top| top << BIN_BITS);
        let count = |first_key: i32| self.counts[bin(first_key)];
        let total: u64 = bins.clone().map(count).sum();
        // 100 - 99.9 falls just short of 0.1, and should still clip one value in a thousand.
        let share = (100.0 - self.percent) / 100.0 * (1.0 + 1e-9);
        let tail = ((total as f64 * share) as u64).min((total - 1) / 2);
        let past_tail = || {
            let mut seen = 0;
            move |&first_key: &i32| {
                seen += count(first_key);
                seen > tail
            }
        };
        let low = bins.clone().find(past_tail()).unwrap_or(min);
        let high = bins.rev().find(past_tail()).unwrap_or(max);
        (low.max(min), (high | ((1 << BIN_BITS) - 1)).min(max))
    }
}

/// An integer that orders as `x` does.
fn key(x: f32) -> i32 {
    flip_if_negative(x.to_bits() as i32)
}

/// The inverse of [`key`].
fn value(key: i32) -> f32 {
    f32::from_bits(flip_if_negative(key) as u32)
}

fn flip_if_negative(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

fn bin(key: i32) -> usize {
    (key as u32 >> BIN_BITS) as usize
}
