//! What quantizing each layer costs and gains.

use std::fmt;
use std::time::Duration;

/// How far quantizing moves a model's output, and which layers do it. It prints as a table.
///
/// An error is the root mean square of the change in the output, as a share of the float output's,
/// over all the samples. Times are for one pass over the samples, so they are rough.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The linear layers and convolutions, in the model's order. One that is left in float and has
    /// no int8 form is not listed.
    pub layers: Vec<LayerReport>,
    /// The error of the whole model, as quantizing it now would leave it.
    pub error: f64,
    /// The time of the whole model in float.
    pub float_time: Duration,
    /// Its time once it is quantized.
    pub int8_time: Duration,
}

/// One row of a [`Report`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerReport {
    /// The layer's name.
    pub name: String,
    /// The error of the model's output when this layer alone is quantized.
    pub error: f64,
    /// Whether it is to be left in float.
    pub kept_float: bool,
    /// The memory that it takes in f32.
    pub float_bytes: usize,
    /// The memory that it takes in int8.
    pub int8_bytes: usize,
    /// Its time in float.
    pub float_time: Duration,
    /// Its time in int8.
    pub int8_time: Duration,
}

impl fmt::Display for Report {
    /// The layers that hurt most come first.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = |bytes: fn(&LayerReport) -> usize| self.layers.iter().map(bytes).sum();
        let whole = LayerReport {
            name: "whole model".into(),
            error: self.error,
            kept_float: false,
            float_bytes: sum(|row| row.float_bytes),
            int8_bytes: sum(|row| {
                if row.kept_float {
                    row.float_bytes
                } else {
                    row.int8_bytes
                }
            }),
            float_time: self.float_time,
            int8_time: self.int8_time,
        };
        let mut rows = Vec::from_iter(&self.layers);
        rows.sort_by(|a, b| b.error.total_cmp(&a.error));
        rows.push(&whole);

        let name = |row: &LayerReport| row.name.escape_debug().to_string();
        let width = rows
            .iter()
            .map(|row| name(row).chars().count())
            .max()
            .unwrap_or(0);
        write!(
            f,
            "{:width$}     error     f32 kB    int8 kB     f32 ms    int8 ms",
            "layer"
        )?;
        for row in rows {
            write!(f, "\n{:width$} {:8.3}%", name(row), row.error * 100.0)?;
            for bytes in [row.float_bytes, row.int8_bytes] {
                write!(f, " {:10.1}", bytes as f64 / 1e3)?;
            }
            for time in [row.float_time, row.int8_time] {
                write!(f, " {:10.3}", time.as_secs_f64() * 1e3)?;
            }
            if row.kept_float {
                write!(f, "  left in float")?;
            }
        }
        Ok(())
    }
}
