//! Telling the user how far a long step has come.

use std::sync::Arc;

/// A long step of a model's `Quantizer`, and what it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Running the samples. It counts them.
    Calibrate,
    /// Making int8 layers. It counts them. Calibrating and measuring start with this step too.
    Quantize,
    /// Measuring each layer's error. It counts passes over the samples, and knows their total after
    /// the first.
    Report,
    /// Choosing the layers to leave in float. It counts passes, and cannot know their total.
    Choose,
    /// Unpacking layers for a file. It counts them.
    Save,
    /// Packing layers from a file. It counts the file's entries.
    Load,
}

/// What a progress callback gets, at the start of a step and after each piece of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The step that is running.
    pub step: Step,
    /// The pieces that are done.
    pub done: usize,
    /// All the pieces, if that is known.
    pub total: Option<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Listener(pub(super) Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Listener {
    pub(super) fn tell(&self, step: Step, done: usize, total: Option<usize>) {
        if let Some(callback) = &self.0 {
            callback(Progress { step, done, total });
        }
    }

    /// Starts `step`, and gives a function to call after each piece.
    pub(super) fn start(&self, step: Step, total: Option<usize>) -> impl FnMut() + use<> {
        self.resume(step, 0, total)
    }

    /// [`start`](Self::start), with some pieces `done`.
    pub(super) fn resume(
        &self,
        step: Step,
        mut done: usize,
        total: Option<usize>,
    ) -> impl FnMut() + use<> {
        let listener = self.clone();
        listener.tell(step, done, total);
        move || {
            done += 1;
            listener.tell(step, done, total);
        }
    }
}
