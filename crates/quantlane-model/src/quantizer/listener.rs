//! Telling the user how far a long step has come.

use std::sync::Arc;

use quantlane::{Progress, Step};

#[derive(Clone, Default)]
pub(crate) struct Listener(pub(crate) Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Listener {
    pub(crate) fn tell(&self, step: Step, done: usize, total: Option<usize>) {
        if let Some(callback) = &self.0 {
            callback(Progress::new(step, done, total));
        }
    }

    /// Starts `step`, and gives a function to call after each piece.
    pub(crate) fn start(&self, step: Step, total: Option<usize>) -> impl FnMut() + use<> {
        self.resume(step, 0, total)
    }

    /// [`start`](Self::start), with some pieces `done`.
    pub(crate) fn resume(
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
