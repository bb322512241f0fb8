//! The comparisons, and their table.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::output::{Agreement, Output};
use crate::timing::{Pace, Times, race};

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// ReLU of `centred`.
    Relu,
    /// Leaky ReLU of `centred`.
    LeakyRelu,
    /// `pixels - background`, saturating.
    WideningSub,
    /// `pixels + mirrored`, as codes.
    QuantizedAdd,
    /// `updates` added to the `rows` of `centred`.
    Scatter,
    /// The interleave of `pixels`.
    Interleave,
}

impl Operation {
    /// The function's name, which is also that of its saved result, and the case that is run.
    fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Relu => ("relu", "f32"),
            Self::LeakyRelu => ("leaky_relu", "f32"),
            Self::WideningSub => ("widening_sub", "u8 - i16, saturating"),
            Self::QuantizedAdd => ("quantized_add", "u8"),
            Self::Scatter => ("scatter", "f32, adding rows"),
            Self::Interleave => ("interleave_4x4", "u8"),
        }
    }
}

/// The comparisons made so far. It displays as a table.
#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
}

struct Row {
    operation: Operation,
    result: Output,
    agreement: Agreement,
    ours: Times,
    builtin: Times,
}

impl Report {
    /// Checks `ours` against each of the `builtins`, and times it against the fastest of them.
    /// `export` copies a result out of its tensor, and is not timed.
    ///
    /// # Errors
    /// The first that a closure returns. A disagreement is not one: it goes in the table.
    pub fn compare<T>(
        &mut self,
        operation: Operation,
        export: fn(T) -> Result<Output>,
        ours: &dyn Fn() -> Result<T>,
        builtins: &[&dyn Fn() -> Result<T>],
    ) -> Result<()> {
        let result = export(ours()?)?;
        let rounded = operation == Operation::QuantizedAdd;
        let mut agreement = Agreement::Exact;
        for builtin in builtins {
            agreement = agreement.max(Agreement::of(&result, &export(builtin()?)?, rounded));
        }
        let mut times = race(Pace::QUICK, &[&[ours], builtins].concat())?;
        let ours = times.remove(0);
        let fastest = times
            .into_iter()
            .min_by(|a, b| a.median().total_cmp(&b.median()));
        let builtin = fastest.context("there is no built-in way to compare with")?;
        self.rows.push(Row {
            operation,
            result,
            agreement,
            ours,
            builtin,
        });
        Ok(())
    }

    pub(super) fn results(&self) -> impl Iterator<Item = (&'static str, &Output)> {
        self.rows
            .iter()
            .map(|row| (row.operation.labels().0, &row.result))
    }

    pub(super) fn verdict(&self) -> Result<()> {
        let failed = self.rows.iter().filter(|row| !row.agreement.holds());
        let names: Vec<_> = failed.map(|row| row.operation.labels().0).collect();
        ensure!(
            names.is_empty(),
            "the built-in way disagrees on {}",
            names.join(", ")
        );
        Ok(())
    }
}

impl Row {
    fn cells(&self) -> [String; 6] {
        let (name, case) = self.operation.labels();
        [
            format!("{name} ({case})"),
            format!("{:?}", self.result.shape),
            self.agreement.to_string(),
            format!("{:.1} us", self.builtin.median() * 1e6),
            format!("{:.1} us", self.ours.median() * 1e6),
            format!("{:.1}x", self.ours.speedup_over(&self.builtin)),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = [
            "operation",
            "shape",
            "agreement",
            "built-in",
            "quantlane",
            "speed-up",
        ];
        let mut lines = vec![header.map(String::from)];
        lines.extend(self.rows.iter().map(Row::cells));
        let [w0, w1, w2, w3, w4, w5] = std::array::from_fn(|column| {
            lines
                .iter()
                .map(|cells| cells[column].len())
                .max()
                .unwrap_or(0)
        });
        for [name, shape, agreement, builtin, ours, speedup] in &lines {
            write!(f, "{name:w0$}  {shape:w1$}  {agreement:w2$}  ")?;
            writeln!(f, "{builtin:>w3$}  {ours:>w4$}  {speedup:>w5$}")?;
        }
        writeln!(
            f,
            "\nTimes and speed-ups are medians over alternating rounds."
        )?;
        if self
            .rows
            .iter()
            .any(|row| matches!(row.agreement, Agreement::WithinOneCode { .. }))
        {
            writeln!(
                f,
                "Within 1 code: the built-in way does not fuse, and rounds ties up."
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::five_ops::Values;

    /// The table and the verdict when our result is `[7]`.
    fn against(operation: Operation, builtin: &[u8]) -> (String, bool) {
        let export = |codes: Vec<u8>| {
            Ok(Output {
                shape: vec![codes.len()],
                values: Values::U8(codes),
            })
        };
        let (ours, builtin) = (|| Ok(vec![7]), || Ok(builtin.to_vec()));
        let mut report = Report::default();
        report
            .compare(operation, export, &ours, &[&ours, &builtin])
            .unwrap();
        (report.to_string(), report.verdict().is_ok())
    }

    #[test]
    fn only_quantized_addition_may_be_one_code_off() {
        for (operation, builtin, cell, passes) in [
            (Operation::Interleave, &[7][..], "exact", true),
            (Operation::Interleave, &[8], "NO (1 differ)", false),
            (
                Operation::QuantizedAdd,
                &[8],
                "within 1 code (1 differ)",
                true,
            ),
            (Operation::QuantizedAdd, &[9], "NO (1 differ)", false),
            (
                Operation::QuantizedAdd,
                &[7, 7],
                "NO (shape or dtype)",
                false,
            ),
        ] {
            let (table, passed) = against(operation, builtin);
            assert!(table.contains(cell), "{table}");
            assert_eq!(passed, passes, "{table}");
        }
    }
}
