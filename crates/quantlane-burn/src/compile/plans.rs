//! The plans that a model has needed lately, by its inputs' shapes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::backend::flex::FlexTensor;
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};
use quantlane::Result;
use quantlane_model::graph::{Plan, Program};

use super::capture::Recorder;
use super::kinds::try_to_flex;
use super::lower::lower;
use super::panics::{self, OP};
use super::runtime::Dynamic;
use super::tensors::{Flat, Numbers};
use crate::apply::{Closure, apply_untyped};
use crate::operand::Operand;

/// A call's input.
pub(super) struct Inputs {
    tensors: Vec<FlexTensor>,
    numbers: Numbers,
}

impl Inputs {
    /// Refuses a tensor that is not on Flex, or tracks gradients.
    pub(super) fn new(Flat { tensors, numbers }: Flat) -> Result<Self> {
        let tensors = tensors
            .into_iter()
            .map(|x| try_to_flex(x).or_else(|x| unwrapped(*x)));
        Ok(Self {
            tensors: tensors.collect::<Result<_>>()?,
            numbers,
        })
    }
}

/// The Flex tensor inside one that has autodiff, by the way that makes every operation's checks.
#[cold]
fn unwrapped(x: DispatchTensor) -> Result<FlexTensor> {
    let inner = std::cell::OnceCell::new();
    let forward = |_: &quantlane::Context, x: &mut Operand, _: &[Operand]| {
        inner.get_or_init(|| x.tensor.clone());
        Ok(())
    };
    apply_untyped(
        &Closure {
            op: OP,
            names: &["an input"],
            forward,
        },
        x,
        [],
    )?;
    Ok(inner.into_inner().expect("the operation has run"))
}

/// A plan, and what it is for.
pub(super) struct Planned {
    inputs: Vec<(Shape, DType)>,
    given: Numbers,
    pub(super) plan: Plan<Dynamic>,
    /// All of the result but its tensors.
    pub(super) numbers: Numbers,
}

impl Planned {
    fn fits(&self, inputs: &Inputs) -> bool {
        let is_like = |((shape, dtype), x): (&(Shape, DType), &FlexTensor)| {
            x.layout().shape() == shape && x.dtype() == *dtype
        };
        self.given == inputs.numbers && self.inputs.iter().zip(&inputs.tensors).all(is_like)
    }

    pub(super) fn run(&self, inputs: &Inputs) -> Result<Vec<FlexTensor>> {
        panics::run(|| self.plan.run(&inputs.tensors))
    }
}

pub(super) struct Plans {
    /// With whether it has been seen to keep no state. Threads that need a new plan take turns at it.
    recorder: Mutex<(Recorder, bool)>,
    /// The last used comes first.
    recent: Mutex<Vec<Arc<Planned>>>,
    pub(super) limit: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Plans {
    pub(super) fn new(recorder: Recorder) -> Self {
        Self {
            recorder: Mutex::new((recorder, false)),
            recent: Mutex::default(),
            limit: 64,
        }
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.recent).len()
    }

    /// Keeps the `count` that were used last.
    pub(super) fn truncate(&mut self, count: usize) {
        lock(&self.recent).truncate(count);
    }

    /// The plan for `inputs`, which is made if there is none.
    pub(super) fn get(&self, program: &Program<Dynamic>, inputs: &Inputs) -> Result<Arc<Planned>> {
        if let Some(planned) = self.find(inputs) {
            return Ok(planned);
        }
        let twice = !program.is_quantized();
        let (graph, numbers) = {
            let (recorder, is_checked) = &mut *lock(&self.recorder);
            program.with_params(|params| {
                let recording = recorder.record(
                    params,
                    &inputs.tensors,
                    &inputs.numbers,
                    twice || !*is_checked,
                )?;
                *is_checked = true;
                let numbers = recording.numbers.clone();
                lower(recording, params, &inputs.tensors).map(|graph| (graph, numbers))
            })?
        };
        let planned = Arc::new(Planned {
            inputs: inputs
                .tensors
                .iter()
                .map(|x| (x.shape(), x.dtype()))
                .collect(),
            given: inputs.numbers.clone(),
            plan: panics::run(|| program.plan(graph))?,
            numbers,
        });
        let mut recent = lock(&self.recent);
        recent.retain(|other| !other.fits(inputs));
        recent.insert(0, planned.clone());
        recent.truncate(self.limit);
        Ok(planned)
    }

    fn find(&self, inputs: &Inputs) -> Option<Arc<Planned>> {
        let mut recent = lock(&self.recent);
        let place = recent.iter().position(|planned| planned.fits(inputs))?;
        recent[..=place].rotate_right(1);
        Some(recent[0].clone())
    }
}
