//! A row of the comparison, from its label to its measurement.

use std::fmt;
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use quantlane_example_support::timing::{Pace, race};
use serde::Serialize;

use crate::answer::{Answer, Tolerance};
use crate::threads;

/// The untimed call leaves a contender's own data in the caches.
const ONE_THREAD: Pace = Pace {
    budget: Duration::from_millis(300),
    warm_up: Some(Duration::ZERO),
    ..Pace::QUICK
};

/// A pool spins for a while after its last job, on a core that the next contender needs. Once
/// all are asleep, the warm-up wakes the right one.
const SEVERAL_THREADS: Pace = Pace {
    turn: Duration::from_millis(8),
    min_rounds: 11,
    before_turn: threads::wait_until_quiet,
    warm_up: Some(Duration::from_millis(8)),
    ..Pace::QUICK
};

/// What names a row.
#[derive(Serialize)]
pub struct Label {
    pub op: &'static str,
    pub case: String,
    pub through: &'static str,
    pub threads: usize,
    pub peer: &'static str,
}

/// The text that `--filter` searches.
impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {}",
            self.op, self.case, self.through, self.peer
        )
    }
}

/// One way to a result. It owns its operands.
pub struct Contender {
    way: &'static str,
    call: Box<dyn Fn() -> Result<()>>,
    answer: Option<Answer>,
}

impl Contender {
    /// `export` reads the result of one untimed call. A timed call includes dropping its result.
    pub fn new<T>(
        way: &'static str,
        call: impl Fn() -> Result<T> + 'static,
        export: impl FnOnce(T) -> Result<Answer>,
    ) -> Result<Self> {
        Ok(Self {
            answer: Some(call().and_then(export).context(way)?),
            ..Self::yardstick(way, call)
        })
    }

    /// A contender whose result is not compared, as in a race with a copy.
    pub fn yardstick<T>(way: &'static str, call: impl Fn() -> Result<T> + 'static) -> Self {
        Self {
            way,
            call: Box::new(move || call().map(|result| drop(black_box(result)))),
            answer: None,
        }
    }
}

/// Everyone in a row's race.
pub struct Field {
    pub ours: Contender,
    /// The peer's ways to the result. The fastest counts.
    pub theirs: Vec<Contender>,
    pub tolerance: Tolerance,
    /// The bytes that one call must read and write.
    pub bytes: usize,
}

/// The outcome of a race. Times are medians, per call.
#[derive(Serialize)]
pub struct Measurement {
    /// The median of the rounds' ratios, so not quite the ratio of the two times.
    pub speedup: f64,
    pub seconds: f64,
    pub peer_seconds: f64,
    pub peer_way: &'static str,
    pub bytes: usize,
}

/// A row that has not been set up yet, and so costs nothing to skip.
pub struct Case {
    pub label: Label,
    set_up: Box<dyn Fn() -> Result<Field>>,
}

impl Case {
    pub fn new(label: Label, set_up: impl Fn() -> Result<Field> + 'static) -> Self {
        let set_up = Box::new(set_up);
        Self { label, set_up }
    }

    /// Sets the row up, checks the answers, and runs the race.
    pub fn measure(&self) -> Result<Measurement> {
        let field = (self.set_up)()?;
        for peer in &field.theirs {
            if let Some(theirs) = &peer.answer {
                let ours = field.ours.answer.as_ref().context("we gave no answer")?;
                ours.check(theirs, field.tolerance)
                    .with_context(|| format!("{:?} disagrees", peer.way))?;
            }
        }
        let pace = match self.label.threads {
            1 => ONE_THREAD,
            _ => SEVERAL_THREADS,
        };
        let contenders = std::iter::once(&field.ours).chain(&field.theirs);
        let calls: Vec<_> = contenders.map(|contender| &*contender.call).collect();
        let mut times = race(pace, &calls)?;
        let ours = times.remove(0);
        let (peer, theirs) = std::iter::zip(&field.theirs, times)
            .min_by(|(_, a), (_, b)| a.median().total_cmp(&b.median()))
            .context("the peer has no way to the result")?;
        Ok(Measurement {
            speedup: ours.speedup_over(&theirs),
            seconds: ours.median(),
            peer_seconds: theirs.median(),
            peer_way: peer.way,
            bytes: field.bytes,
        })
    }
}
