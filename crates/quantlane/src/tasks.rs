//! Divides one call's tasks among its threads, with work stealing.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

/// The numbers `0..count`, as one run for each thread.
///
/// A thread works through its own run in order, so what it prefetches is what it needs next, and
/// layer after layer it meets the part of an image that its cache already holds. Then it helps with
/// the other runs, so no task waits for a thread that is slow or never comes.
pub(crate) struct Shares(SmallVec<[Share; 4]>);

/// On a cache line of its own.
#[repr(align(64))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Shares {
    /// More threads than this take turns at the runs, which bounds the search for work.
    const MAX: usize = 64;

    pub(crate) fn new(workers: usize, count: usize) -> Self {
        let workers = workers.clamp(1, Self::MAX);
        let start = |index: usize| index * (count / workers) + index.min(count % workers);
        let share = |index| Share {
            next: AtomicUsize::new(start(index)),
            end: start(index + 1),
        };
        Self((0..workers).map(share).collect())
    }

    /// The tasks of thread number `index`.
    pub(crate) fn tasks(&self, index: usize) -> Tasks<'_> {
        Tasks {
            shares: &self.0,
            left: index..index + self.0.len(),
        }
    }
}

/// The tasks that one thread draws.
pub(crate) struct Tasks<'a> {
    shares: &'a [Share],
    /// The shares still to visit, or the tasks themselves if nothing is shared.
    left: Range<usize>,
}

impl Tasks<'_> {
    /// Every task, for a call on one thread.
    pub(crate) fn all(count: usize) -> Self {
        Self {
            shares: &[],
            left: 0..count,
        }
    }
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.shares.is_empty() {
            return self.left.next();
        }
        while !self.left.is_empty() {
            let share = &self.shares[self.left.start % self.shares.len()];
            let task = share.next.fetch_add(1, Relaxed);
            if task < share.end {
                return Some(task);
            }
            self.left.start += 1;
        }
        None
    }
}
