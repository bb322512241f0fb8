//! How far a quantizer's long step has come.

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

impl Progress {
    /// That of a `step` which has `done` so many of its pieces.
    pub fn new(step: Step, done: usize, total: Option<usize>) -> Self {
        Self { step, done, total }
    }
}
