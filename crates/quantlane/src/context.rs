//! Where an operation runs.

use std::sync::OnceLock;
use std::{fmt, slice};

use crate::arch::{AnyKernels, Level};
use crate::error::Result;
use crate::isa::{Cpu, Isa};
use crate::tasks::{Shares, Tasks};
use crate::threads::{self, Threads};

/// The instruction set and the threads that operations run on. Neither changes a result.
///
/// ```
/// use quantlane::{Context, Isa};
///
/// let fastest = Context::new()?;
/// assert!(fastest.isa().is_available());
/// assert_eq!(Context::for_isa(Isa::Portable)?.isa(), Isa::Portable);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Context<'a> {
    cpu: Cpu,
    threads: Option<&'a dyn Threads>,
}

impl Context<'static> {
    pub(crate) const PORTABLE: Self = Self::on(Cpu::PORTABLE);

    /// Runs on the calling thread, with the [selected](Isa::selected) instruction set.
    ///
    /// # Errors
    /// [`Isa`](crate::ErrorKind::Isa) if `QUANTLANE_ISA` names a set that this CPU does not run.
    #[inline]
    pub fn new() -> Result<Self> {
        Cpu::selected().map(Self::on)
    }

    /// Runs on the calling thread with `isa`, whatever `QUANTLANE_ISA` says.
    ///
    /// # Errors
    /// [`Isa`](crate::ErrorKind::Isa) if this CPU does not run it.
    pub fn for_isa(isa: Isa) -> Result<Self> {
        Cpu::new(isa).map(Self::on)
    }

    const fn on(cpu: Cpu) -> Self {
        Self { cpu, threads: None }
    }
}

impl Context<'_> {
    /// Lets large operations share their work with `threads`. Small ones stay on the caller's.
    #[must_use]
    pub fn with_threads(self, threads: &dyn Threads) -> Context<'_> {
        Context {
            cpu: self.cpu,
            threads: Some(threads),
        }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.cpu.isa()
    }

    #[inline]
    pub(crate) fn level(&self) -> Level {
        self.cpu.level()
    }

    pub(crate) fn kernels(&self) -> AnyKernels {
        self.cpu.kernels()
    }

    /// See [`Cpu::older`].
    pub(crate) fn older(&self) -> Option<Self> {
        self.cpu.older().map(|cpu| Self { cpu, ..*self })
    }

    /// The same instruction set, for work that is already one thread's share.
    pub(crate) fn alone(&self) -> Context<'static> {
        Context::on(self.cpu)
    }

    /// How many threads are worth using on a job that moves `bytes`, or takes as long as one.
    pub(crate) fn workers_for(&self, bytes: usize) -> usize {
        /// Some microseconds of work: less would not repay waking a thread.
        const BYTES_PER_WORKER: usize = 256 << 10;
        match (self.threads, bytes / BYTES_PER_WORKER) {
            (Some(threads), useful @ 2..) => threads.count().clamp(1, useful),
            _ => 1,
        }
    }

    /// Runs `worker` on up to `workers` threads, which between them draw each of `0..tasks` once.
    pub(crate) fn share(&self, workers: usize, tasks: usize, worker: &(dyn Fn(Tasks) + Sync)) {
        let workers = workers.min(tasks);
        match self.threads {
            Some(pool) if workers > 1 => {
                let shares = Shares::new(workers, tasks);
                threads::fork_join(pool, workers, &|index| worker(shares.tasks(index)));
            }
            _ => worker(Tasks::all(tasks)),
        }
    }

    /// [`share`](Self::share), for workers that can fail. Gives one of their errors.
    pub(crate) fn try_share(
        &self,
        workers: usize,
        tasks: usize,
        worker: &(dyn Fn(Tasks) -> Result<()> + Sync),
    ) -> Result<()> {
        let failure = OnceLock::new();
        self.share(workers, tasks, &|tasks| {
            if let Err(error) = worker(tasks) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `f` on each numbered chunk of `len` values, on up to `workers` threads. Gives one of
    /// its errors.
    #[allow(unsafe_code)]
    pub(crate) fn try_share_chunks<T: Send>(
        &self,
        workers: usize,
        values: &mut [T],
        len: usize,
        f: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        /// The first value, which each thread reaches its own chunks from.
        struct Start<T>(*mut T);
        // SAFETY: threads share no chunk, so this only sends them values.
        unsafe impl<T: Send> Sync for Start<T> {}

        let (start, total) = (&Start(values.as_mut_ptr()), values.len());
        self.try_share(workers, total.div_ceil(len), &|mut tasks| {
            tasks.try_for_each(|index| {
                let (first, Start(start)) = (index * len, start);
                // SAFETY: this is a chunk of `values`, and `share` gives its number out once.
                let chunk =
                    unsafe { slice::from_raw_parts_mut(start.add(first), len.min(total - first)) };
                f(index, chunk)
            })
        })
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("isa", &self.isa())
            .field("threads", &self.threads.map_or(1, Threads::count))
            .finish()
    }
}
