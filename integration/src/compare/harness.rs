//! A row of the comparison, from its label to its measurement.

use std::cell::RefCell;
use std::fmt;
use std::hint::black_box;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use quantlane::{Element, ViewMut};
use quantlane_example_support::timing::{Pace, race};
use serde::Serialize;

use crate::compare::answer::{Answer, Tolerance};
use crate::compare::reference::{Fidelity, Reference};
use crate::compare::threads;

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

/// One call of a model outlasts a turn, so the usual budget would give few rounds.
const MODEL_BUDGET: Duration = Duration::from_millis(1500);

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

/// One way to a result. It owns its operands, and clones share them.
#[derive(Clone)]
pub struct Contender {
    way: &'static str,
    call: Rc<dyn Fn() -> Result<()>>,
    answer: Option<Answer>,
    may_saturate: bool,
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
            call: Rc::new(move || call().map(|result| drop(black_box(result)))),
            answer: None,
            may_saturate: false,
        }
    }

    /// Has this peer's wrong values counted, where they would fail the row.
    pub fn saturating(self) -> Self {
        Self {
            may_saturate: true,
            ..self
        }
    }

    pub fn answer(&self) -> Result<&Answer> {
        let missing = || format!("{:?} gave no answer", self.way);
        self.answer.as_ref().with_context(missing)
    }
}

/// A contender that has `kernel` write to the same buffer on every call.
pub fn writing<T: Element + Into<f64>>(
    shape: &[usize],
    kernel: impl Fn(&quantlane::Context, &mut ViewMut<T>) -> quantlane::Result<()> + 'static,
) -> Result<Contender> {
    let buffer = Rc::new(RefCell::new(vec![T::default(); shape.iter().product()]));
    let call = {
        let (cx, buffer, shape) = (threads::context()?, Rc::clone(&buffer), shape.to_vec());
        move || {
            Ok(kernel(
                &cx,
                &mut ViewMut::new(&mut buffer.borrow_mut(), &shape)?,
            )?)
        }
    };
    Contender::new("quantlane", call, |()| {
        Ok(Answer::new(shape, &buffer.borrow()))
    })
}

/// Everyone in a row's race.
pub struct Field {
    pub ours: Contender,
    /// The peer's ways to the result. The fastest counts.
    pub theirs: Vec<Contender>,
    /// How far the peer may be from us, or our f32 model from the `reference` if there is one.
    pub tolerance: Tolerance,
    /// The bytes that one call must read and write, which for a model is not defined.
    pub bytes: Option<usize>,
    pub layer: Option<Layer>,
    pub reference: Option<Reference>,
}

impl Field {
    /// A race with no figures but its times.
    pub fn new(ours: Contender, theirs: Vec<Contender>, tolerance: Tolerance) -> Self {
        Self {
            ours,
            theirs,
            tolerance,
            bytes: None,
            layer: None,
            reference: None,
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(reference) = &self.reference {
            reference.check_float(self.tolerance)?;
            return self.contenders().try_for_each(|contender| {
                reference
                    .check(contender.answer()?, std::ptr::eq(contender, &self.ours))
                    .with_context(|| format!("{:?} strays from f32", contender.way))
            });
        }
        if let Some(float) = self.float() {
            for contender in self.contenders() {
                contender
                    .answer()?
                    .check(float, self.tolerance)
                    .with_context(|| format!("{:?} strays from f32", contender.way))?;
            }
        }
        for peer in self.theirs.iter().filter(|peer| !peer.may_saturate) {
            if let Some(theirs) = &peer.answer {
                let ours = self.ours.answer()?;
                ours.check(theirs, self.tolerance)
                    .with_context(|| format!("{:?} disagrees", peer.way))?;
            }
        }
        Ok(())
    }

    /// The f32 result that the contenders approximate, if they do.
    fn float(&self) -> Option<&Answer> {
        match &self.reference {
            Some(reference) => Some(&reference.expected),
            None => self.layer.as_ref()?.float.as_ref(),
        }
    }

    /// Ours comes first.
    fn contenders(&self) -> impl Iterator<Item = &Contender> {
        std::iter::once(&self.ours).chain(&self.theirs)
    }
}

/// The size of a product with packed weights.
pub struct Layer {
    /// The multiply-adds of one call, by the definition of the operation.
    pub macs: usize,
    pub weights: usize,
    pub packed_bytes: usize,
    /// The result of the f32 layer, if this one was quantized from one.
    pub float: Option<Answer>,
}

/// What only a layer's row reports.
#[derive(Serialize)]
pub struct LayerFigures {
    pub gmacs: f64,
    pub peer_gmacs: f64,
    pub bytes_per_weight: f64,
    /// The share of the peer's outputs that are outside the row's tolerance.
    pub peer_wrong_share: f64,
}

/// Each side's [`Answer::error`] against the f32 result.
#[derive(Serialize)]
pub struct Accuracy {
    pub error: f64,
    pub peer_error: f64,
}

/// The outcome of a race. Times are medians, per call.
#[derive(Serialize)]
pub struct Measurement {
    /// The median of the rounds' ratios, so not quite the ratio of the two times.
    pub speedup: f64,
    pub seconds: f64,
    pub peer_seconds: f64,
    pub peer_way: &'static str,
    pub bytes: Option<usize>,
    #[serde(flatten)]
    pub layer: Option<LayerFigures>,
    #[serde(flatten)]
    pub accuracy: Option<Accuracy>,
    #[serde(flatten)]
    pub fidelity: Option<Fidelity>,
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
        field.check()?;
        let mut pace = match self.label.threads {
            1 => ONE_THREAD,
            _ => SEVERAL_THREADS,
        };
        if field.reference.is_some() {
            pace.budget = MODEL_BUDGET;
        }
        let calls: Vec<_> = field
            .contenders()
            .map(|contender| &*contender.call)
            .collect();
        let mut times = race(pace, &calls)?;
        let ours = times.remove(0);
        let (peer, theirs) = std::iter::zip(&field.theirs, times)
            .min_by(|(_, a), (_, b)| a.median().total_cmp(&b.median()))
            .context("the peer has no way to the result")?;
        let figures = |layer: Layer| -> Result<_> {
            let answer = field.ours.answer()?;
            Ok(LayerFigures {
                gmacs: layer.macs as f64 / ours.median() / 1e9,
                peer_gmacs: layer.macs as f64 / theirs.median() / 1e9,
                bytes_per_weight: layer.packed_bytes as f64 / layer.weights as f64,
                peer_wrong_share: answer.share_differing(peer.answer()?, field.tolerance),
            })
        };
        let accuracy = |float| -> Result<_> {
            Ok(Accuracy {
                error: field.ours.answer()?.error(float),
                peer_error: peer.answer()?.error(float),
            })
        };
        let fidelity = |reference: Reference| -> Result<_> {
            Ok(reference.fidelity(field.ours.answer()?, peer.answer()?))
        };
        Ok(Measurement {
            speedup: ours.speedup_over(&theirs),
            seconds: ours.median(),
            peer_seconds: theirs.median(),
            peer_way: peer.way,
            bytes: field.bytes,
            accuracy: field.float().map(accuracy).transpose()?,
            layer: field.layer.map(figures).transpose()?,
            fidelity: field.reference.map(fidelity).transpose()?,
        })
    }
}
