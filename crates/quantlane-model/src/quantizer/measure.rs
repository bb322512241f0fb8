//! Measuring what quantizing does to a model.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use quantlane::{
    Error, ErrorKind, FloatReason, FloatTensor, LayerReport, Report, Result, Step, View,
};

use crate::error::{OP, bail};
use crate::layer::float::FloatLayer;
use crate::layer::kernel::Kernel;
use crate::layer::state::State;
use crate::quantizer::bench::{Bench, Pass, Run};
use crate::quantizer::budget::choose;
use crate::quantizer::save::Borrower;
use crate::quantizer::steps::{
    ATTENTION, Member, Steps, Trial, check_reached, check_samples, floats,
};

/// About the thousands of multiplications that go into measuring layers one at a time: a second or so in float.
/// It is not a time, so that a report is the same on every run.
const WORK: usize = 50_000_000;
/// However large or small the model is, so many layers are measured.
const MEASURED: std::ops::RangeInclusive<usize> = 3..=64;

/// A layer that has a row in the report. The first attention stands for all.
struct Row {
    member: usize,
    /// The error of its own output.
    local: f64,
    /// The error of the model's, once that is measured.
    error: Option<f64>,
}

impl<F: FloatLayer> Steps<F> {
    /// Measures the model. `run` gives its output for each of `0..samples`. With a `budget`, it then
    /// leaves layers in float until the whole model's error is within that.
    pub fn report<E: From<Error>>(
        &mut self,
        samples: usize,
        run: Run<E>,
        budget: Option<f64>,
    ) -> Result<Report, E> {
        self.check_float()?;
        check_samples(samples)?;
        budget.map_or(Ok(()), check_budget)?;
        let mut kernels = self.kernels(Member::final_kernel)?;
        let mut products = Vec::new();
        for (i, member) in self.members.iter().enumerate() {
            if member.layer.spec().is_gemm() {
                if member.kept.is_some() {
                    // It may be left in float because it has no other form.
                    kernels[i] = member.final_kernel().ok().flatten();
                }
                products.extend(kernels[i].is_some().then_some(i));
            }
        }

        // The first pass ranks the layers. It also starts threads and touches new memory.
        self.listener.tell(Step::Report, 0, None);
        let floats = floats(&self.members);
        let mut bench = Bench::new(Trial::new(&self.members), samples, run);
        let is_gemm = |i: usize| self.members[i].layer.spec().is_gemm();
        let first = bench.pass(true, |i, state| {
            state.kernel = kernels[i].clone().filter(|_| is_gemm(i))
        })?;
        check_reached(first.profiles.iter().any(|profile| profile.calls > 0))?;
        let row = |&member: &usize| Row {
            member,
            local: first.profiles[member].squares.error(),
            error: (first.profiles[member].calls == 0).then_some(0.0),
        };
        let mut rows = Vec::from_iter(products.iter().map(row));
        let mut ranked = Vec::from_iter((0..rows.len()).filter(|&i| rows[i].error.is_none()));
        ranked.sort_by(|&a, &b| rows[b].local.total_cmp(&rows[a].local));
        let work = products.iter().map(|&i| {
            let depth: usize = self.members[i].layer.spec().shape.iter().skip(1).product();
            first.profiles[i].outputs.saturating_mul(depth) / 1000
        });
        let count = WORK / work.fold(1, usize::saturating_add);
        let mut count = count
            .clamp(*MEASURED.start(), *MEASURED.end())
            .min(ranked.len());
        // Attention has no error of its own to be ranked by, so it is always measured.
        let attention =
            Vec::from_iter((0..self.members.len()).filter(|&i| self.members[i].is_attention()));
        if attention.iter().any(|&i| first.profiles[i].calls > 0) {
            ranked.insert(0, rows.len());
            rows.push(Row {
                member: attention[0],
                local: f64::NAN,
                error: None,
            });
            count += 1;
        }
        let (worst, rest) = ranked.split_at(count);

        let mut advance = self.listener.resume(Step::Report, 1, Some(worst.len() + 3));
        let float = bench.pass(false, |_, _| {})?;
        advance();
        let alone = |bench: &mut Bench<F, E>, row: &mut Row| {
            let only = |i: usize, state: &mut State<F>| {
                state.kernel = match self.members[i].is_attention() {
                    true => self.members[row.member]
                        .is_attention()
                        .then_some(Kernel::IntegerAttention),
                    false => kernels[i].clone().filter(|_| i == row.member),
                }
            };
            row.error = Some(bench.pass(false, only)?.error);
            Ok::<_, E>(())
        };
        for &i in worst {
            alone(&mut bench, &mut rows[i])?;
            advance();
        }
        // The whole model, with some more layers left in float.
        let states = |kept: &[usize]| {
            let mut kernels = kernels.clone();
            for (i, member) in self.members.iter().enumerate() {
                kernels[i].take_if(|_| member.kept.is_some() || kept.contains(&i));
            }
            self.final_states(&floats, kernels)
        };
        let without = |bench: &mut Bench<F, E>, kept: &[usize]| {
            let states = states(kept)?;
            bench.pass(false, |i, state| *state = states[i].clone())
        };
        let (mut whole, mut kept) = (without(&mut bench, &[])?, Vec::new());
        advance();

        if let Some(budget) = budget.filter(|&budget| whole.error > budget) {
            let mut advance = self.listener.start(Step::Choose, None);
            for &i in rest {
                alone(&mut bench, &mut rows[i])?;
                advance();
            }
            let mut free = Vec::from_iter(ranked.iter().map(|&i| &rows[i]));
            free.retain(|row| self.members[row.member].kept.is_none());
            free.sort_by(|a, b| b.error.unwrap_or(0.0).total_cmp(&a.error.unwrap_or(0.0)));
            let chosen = choose(&Vec::from_iter(free.iter().map(|row| row.member)), |kept| {
                let pass = without(&mut bench, kept)?;
                advance();
                Ok::<_, E>(Some(pass).filter(|pass| pass.error <= budget))
            })?;
            (kept, whole) = chosen.ok_or_else(|| {
                let why =
                    format_args!("the error is above {budget:?} even with every product in float");
                Error::new(ErrorKind::Argument, OP, why)
            })?;
        }

        let last = states(&kept)?;
        bench.trial.set(|i, state| *state = last[i].clone());
        let report = self.tabulate(&rows, &kernels, [&first, &float, &whole], &kept)?;
        drop(bench);
        let rest = attention.iter().filter(|_| kept.contains(&attention[0]));
        for &i in kept.iter().chain(rest) {
            self.members[i].kept = Some(FloatReason::Budget);
        }
        Ok(report)
    }

    /// The report of a model whose layers are as quantizing would leave them. `chosen` are those that
    /// a budget has left in float.
    fn tabulate(
        &self,
        rows: &[Row],
        kernels: &[Option<Kernel>],
        [first, float, whole]: [&Pass; 3],
        chosen: &[usize],
    ) -> Result<Report> {
        // The sizes are those of the file itself, so that they cannot disagree with it.
        let zeros = |i: usize, _: &str, borrower: Borrower| {
            let shape = &self.loose[i].shape;
            borrower(&View::strided(&[0.0], 0, shape, &vec![0; shape.len()])?)
        };
        let (file, entries) = self.write(zeros, || ())?;
        let kept = |i: usize| {
            self.members[i]
                .kept
                .or(chosen.contains(&i).then_some(FloatReason::Budget))
        };
        let tensor = |name: String, reason| {
            file.entry_len(&name)
                .map(|bytes| FloatTensor::new(name, bytes, reason))
        };
        let (mut floats, loose_entries) = (
            Vec::new(),
            HashSet::<_>::from_iter(entries.iter().flatten()),
        );
        for (i, Member { name, layer, .. }) in self.members.iter().enumerate() {
            let reason = match layer.spec() {
                spec if spec.is_gemm() => kept(i),
                spec => (!spec.shape.is_empty()).then_some(FloatReason::Norm),
            };
            let parts = ["weight", "bias"].map(|part| format!("{name}.{part}"));
            let own = parts
                .into_iter()
                .filter(|part| !loose_entries.contains(part));
            floats.extend(
                reason
                    .into_iter()
                    .flat_map(|reason| own.clone().filter_map(move |part| tensor(part, reason))),
            );
        }
        for (loose, entry) in self.loose.iter().zip(&entries) {
            floats.extend(entry.clone().and_then(|entry| tensor(entry, loose.reason)));
        }

        floats.sort_by_key(|tensor| Reverse(tensor.bytes));

        // What the measured layers pass on of their own error stands for the others too.
        let finite = rows.iter().filter_map(|row| Some((row.error?, row.local)));
        let finite = finite.filter(|(error, local)| (error + local).is_finite());
        let (errors, locals) = finite.fold((0.0, f64::MIN_POSITIVE), |sums, row| {
            (sums.0 + row.0, sums.1 + row.1)
        });
        let layers = Vec::from_iter(rows.iter().map(
            |&Row {
                 member: i,
                 local,
                 error,
             }| {
                let (Member { name, layer, .. }, kept_float) =
                    (&self.members[i], kept(i).is_some());
                let mut row = LayerReport::default();
                (row.name, row.calls, row.kept_float) =
                    (name.clone(), first.profiles[i].calls, kept_float);
                (row.error, row.estimated) =
                    (error.unwrap_or(local * errors / locals), error.is_none());
                row.float_bytes = layer.spec().float_bytes();
                row.int8_bytes = kernels[i].as_ref().map_or(0, Kernel::bytes);
                row.file_bytes = file.entry_len(name).filter(|_| !kept_float).unwrap_or(0);
                row.float_time = float.profiles[i].time;
                row.int8_time = if kept_float {
                    first.profiles[i].kernel_time
                } else {
                    whole.profiles[i].time
                };
                if self.members[i].is_attention() {
                    let all =
                        || (0..self.members.len()).filter(|&i| self.members[i].is_attention());
                    (row.name, row.calls, row.file_bytes) = (
                        ATTENTION.into(),
                        all().map(|i| first.profiles[i].calls).sum(),
                        0,
                    );
                    [row.float_time, row.int8_time] =
                        [float, whole].map(|pass| all().map(|i| pass.profiles[i].time).sum());
                }
                row
            },
        ));
        let listed = layers
            .iter()
            .map(|row| row.file_bytes)
            .chain(floats.iter().map(|tensor| tensor.bytes));
        let (file_bytes, inside) = (
            file.saved_len()?,
            whole.profiles.iter().map(|profile| profile.time),
        );
        let mut report = Report::default();
        (report.error, report.float_time, report.int8_time) = (whole.error, float.time, whole.time);
        report.outside_time = whole
            .time
            .saturating_sub(whole.operations + inside.sum::<Duration>());
        (report.file_bytes, report.header_bytes) = (file_bytes, file_bytes - listed.sum::<usize>());
        (report.layers, report.floats) = (layers, floats);
        Ok(report)
    }
}

fn check_budget(budget: f64) -> Result<()> {
    if !(budget.is_finite() && budget > 0.0) {
        bail!(
            Argument,
            OP,
            "the error budget {budget:?} is not finite and positive"
        );
    }
    Ok(())
}
