//! What quantizing each layer costs and gains, and what stays in float.

use std::fmt;
use std::time::Duration;

/// What quantizing does to a model's output, its time and its file. It prints as tables.
///
/// An error is the root mean square of the change in the output, as a share of the float output's,
/// over all the samples. Times are for one pass over the samples, so they are rough.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The linear layers, convolutions and tables, in the model's order. One that is left in float
    /// and has no int8 form is not listed.
    pub layers: Vec<LayerReport>,
    /// Every tensor that stays in float, the largest first.
    pub floats: Vec<FloatTensor>,
    /// The error of the whole model, as quantizing it now would leave it.
    pub error: f64,
    /// The time of the whole model in float.
    pub float_time: Duration,
    /// Its time once it is quantized.
    pub int8_time: Duration,
    /// The part of that which is outside Quantlane's layers, in the framework's own operations.
    pub outside_time: Duration,
    /// The length of its file: the layers' `file_bytes`, the floats' `bytes`, and `header_bytes`.
    pub file_bytes: usize,
    /// What the file's header, the joins' scales and the norms' epsilons take.
    pub header_bytes: usize,
}

/// One row of a [`Report`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LayerReport {
    /// The layer's name.
    pub name: String,
    /// The error of the model's output when this layer alone is quantized.
    pub error: f64,
    /// Whether that is an estimate, from the error of the layer's own output. Measuring takes a pass
    /// over the samples, which in a large model only the worst layers get.
    pub estimated: bool,
    /// How often the samples ran it. If never, its error is unknown, and given as 0.
    pub calls: usize,
    /// Whether it is to be left in float.
    pub kept_float: bool,
    /// The memory that it takes in f32.
    pub float_bytes: usize,
    /// The memory that it takes in int8.
    pub int8_bytes: usize,
    /// What it takes in the file. That is 0 if it is left in float, and so is among the
    /// [`floats`](Report::floats).
    pub file_bytes: usize,
    /// Its time in float.
    pub float_time: Duration,
    /// Its time in int8.
    pub int8_time: Duration,
}

/// A tensor that stays in float.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatTensor {
    /// Its entry in the file.
    pub name: String,
    /// What it takes there, as f32.
    pub bytes: usize,
    /// Why it stays.
    pub reason: FloatReason,
}

impl FloatTensor {
    /// One with these fields.
    pub fn new(name: String, bytes: usize, reason: FloatReason) -> Self {
        Self {
            name,
            bytes,
            reason,
        }
    }
}

/// Why a tensor stays in float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FloatReason {
    /// `keep_float` named its layer.
    Kept,
    /// `meet_budget` chose its layer.
    Budget,
    /// The model fetches its layer's tensors for another use too.
    Shared,
    /// The model's constructor reads its layer's weights, so it needs them again to load.
    Read,
    /// It is a norm's, and those always do.
    Norm,
    /// No layer of Quantlane's holds it: it is the model's own, or a layer's of the framework.
    Foreign,
    /// Its layer, in a compiled model, is too small to gain by int8.
    Small,
}

impl fmt::Display for FloatReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kept => "by keep_float",
            Self::Budget => "to meet the budget",
            Self::Shared => "the model also fetches it for another use",
            Self::Read => "the constructor reads it",
            Self::Norm => "a norm",
            Self::Small => "too small to gain",
            Self::Foreign => "not in a Quantlane layer",
        })
    }
}

impl Report {
    /// [`outside_time`](Self::outside_time) as a share of [`int8_time`](Self::int8_time), from 0 to 1.
    pub fn outside_share(&self) -> f64 {
        self.outside_time.as_secs_f64() / self.int8_time.as_secs_f64().max(f64::MIN_POSITIVE)
    }

    /// The layers and the floats together.
    fn whole(&self) -> LayerReport {
        let floats: usize = self.floats.iter().map(|tensor| tensor.bytes).sum();
        let quantized = self.layers.iter().filter(|row| !row.kept_float);
        let sum =
            |bytes: fn(&LayerReport) -> usize| quantized.clone().map(bytes).sum::<usize>() + floats;
        LayerReport {
            name: "whole model".into(),
            error: self.error,
            estimated: false,
            calls: 1,
            kept_float: false,
            float_bytes: sum(|row| row.float_bytes),
            int8_bytes: sum(|row| row.int8_bytes),
            file_bytes: self.file_bytes,
            float_time: self.float_time,
            int8_time: self.int8_time,
        }
    }
}

impl fmt::Display for Report {
    /// The layers that hurt most come first, and `~` marks an estimate.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut rows, whole) = (Vec::from_iter(&self.layers), self.whole());
        rows.sort_by(|a, b| b.error.total_cmp(&a.error));
        let escaped = |name: &str| name.escape_debug().to_string();
        let names = rows
            .iter()
            .map(|row| &row.name)
            .chain(self.floats.iter().map(|tensor| &tensor.name));
        let width = names
            .map(|name| escaped(name).chars().count())
            .fold(whole.name.len(), usize::max);
        let kilobytes = |bytes: usize| bytes as f64 / 1e3;
        let layer = |f: &mut fmt::Formatter<'_>, row: &LayerReport| {
            let error = format!(
                "{}{:.3}%",
                if row.estimated { "~" } else { "" },
                row.error * 100.0
            );
            write!(f, "{:width$} {error:>9}", escaped(&row.name))?;
            for bytes in [row.float_bytes, row.int8_bytes, row.file_bytes] {
                write!(f, " {:10.1}", kilobytes(bytes))?;
            }
            for time in [row.float_time, row.int8_time] {
                write!(f, " {:10.3}", time.as_secs_f64() * 1e3)?;
            }
            let never = if row.calls == 0 { "  never ran" } else { "" };
            writeln!(
                f,
                "{never}{}",
                if row.kept_float {
                    "  left in float"
                } else {
                    ""
                }
            )
        };

        writeln!(
            f,
            "{:width$}     error     f32 kB    int8 kB    file kB     f32 ms    int8 ms",
            "layer"
        )?;
        rows.into_iter().try_for_each(|row| layer(f, row))?;
        for FloatTensor {
            name,
            bytes,
            reason,
        } in &self.floats
        {
            writeln!(
                f,
                "{:width$} {:42.1}  in float: {reason}",
                escaped(name),
                kilobytes(*bytes)
            )?;
        }
        writeln!(
            f,
            "{:width$} {:42.1}",
            "header",
            kilobytes(self.header_bytes)
        )?;
        layer(f, &whole)?;
        write!(
            f,
            "{:.0}% of the int8 time is outside Quantlane's layers.",
            self.outside_share() * 100.0
        )
    }
}
