//! Sharing one call's work with a borrowed thread pool.
//!
//! The caller starts on the work at once and posts helpers to the pool, which join in if they get
//! a thread in time. It never waits for a helper that has not started, and never runs the pool's
//! other jobs. So a busy, nested or sleeping pool costs speed, but cannot deadlock a call, even
//! one that holds a framework's tensor lock.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

/// A thread pool that operations may borrow. This crate starts no thread of its own.
///
/// ```
/// struct Rayon;
///
/// impl quantlane::Threads for Rayon {
///     fn count(&self) -> usize {
///         rayon::current_num_threads()
///     }
///     fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
///         rayon::spawn(job);
///     }
/// }
///
/// let cx = quantlane::Context::new()?.with_threads(&Rayon);
/// # Ok::<(), quantlane::Error>(())
/// ```
pub trait Threads: Sync {
    /// The most threads that one operation may use, the caller's included.
    fn count(&self) -> usize;

    /// Queues `job` to run on another thread. An operation finishes even if its jobs never run.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);
}

/// Some tens of microseconds. A helper waits this long for its caller's next operation, since
/// the layers of a model follow each other faster than a sleeping thread wakes.
const SPINS: u32 = 2000;

/// The most helpers that one calling thread leaves waiting in a pool that is too busy for them.
const MAX_QUEUED: usize = 256;

/// What one calling thread shares with its helpers.
#[derive(Default)]
struct Team {
    /// Helpers hold the read lock while they work, so taking the write lock waits for them.
    job: RwLock<Option<&'static (dyn Fn() + Sync)>>,
    /// Counts the jobs posted, so that an idle helper can spin without touching the lock.
    round: AtomicUsize,
    /// Helpers that have a thread.
    running: AtomicUsize,
    /// A ticket for each pool. A helper holds a clone until it starts, or its pool drops it.
    tickets: Mutex<Vec<Arc<u64>>>,
}

impl Team {
    /// A clone of the ticket of `pool`, unless too many of its helpers are waiting.
    fn ticket(&self, pool: &dyn Threads) -> Option<Arc<u64>> {
        // The hash covers the type too, since pools of no size share an address.
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(std::ptr::from_ref(pool));
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ticket) = tickets.iter().find(|ticket| ***ticket == id) {
            return (Arc::strong_count(ticket) <= MAX_QUEUED).then(|| Arc::clone(ticket));
        }
        tickets.retain(|ticket| Arc::strong_count(ticket) > 1);
        tickets.push(Arc::new(id));
        tickets.last().cloned()
    }

    fn set_job(&self, job: Option<&'static (dyn Fn() + Sync)>) {
        for _ in 0..SPINS {
            match self.job.try_write() {
                Ok(mut slot) => return *slot = job,
                Err(TryLockError::WouldBlock) => std::hint::spin_loop(),
                Err(TryLockError::Poisoned(_)) => break,
            }
        }
        *self.job.write().unwrap_or_else(PoisonError::into_inner) = job;
    }
}

/// Withdraws the team's job when dropped, by return or by panic.
struct Posted<'a>(&'a Team);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.set_job(None);
    }
}

/// A helper's life.
fn assist(team: &Team) {
    team.running.fetch_add(1, Relaxed);
    loop {
        let round = team.round.load(Relaxed);
        if let Ok(slot) = team.job.read()
            && let Some(job) = *slot
        {
            job();
        }
        let posted = |_| {
            std::hint::spin_loop();
            team.round.load(Relaxed) != round
        };
        if !(0..SPINS).any(posted) {
            break;
        }
    }
    team.running.fetch_sub(1, Relaxed);
}

/// Runs `work` on this thread and on up to `workers - 1` of the pool's, and returns when every run
/// that began has ended. Each run gets a number, from this thread's 0. A helper's panic resumes here.
pub(crate) fn fork_join(pool: &dyn Threads, workers: usize, work: &(dyn Fn(usize) + Sync)) {
    thread_local!(static TEAM: Cell<Option<Arc<Team>>> = const { Cell::new(None) });
    let team = TEAM.try_with(Cell::take).ok().flatten().unwrap_or_default();

    let joined = AtomicUsize::new(1);
    let failure = Mutex::new(None);
    let help = || {
        // Helpers left from a wider call must not exceed this one's limit.
        let index = joined.fetch_add(1, Relaxed);
        if index < workers
            && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| work(index)))
        {
            *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    };
    {
        let _posted = Posted(&team);
        // SAFETY: only the lifetime changes. Helpers use the reference under the read lock alone,
        // and `_posted` removes it under the write lock before `help` goes out of scope.
        team.set_job(Some(unsafe {
            std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&help)
        }));
        team.round.fetch_add(1, Relaxed);
        let wanted = (team.running.load(Relaxed)..workers - 1).take(MAX_QUEUED);
        for ticket in wanted.map_while(|_| team.ticket(pool)) {
            let team = Arc::clone(&team);
            pool.spawn(Box::new(move || {
                drop(ticket);
                assist(&team);
            }));
        }
        work(0);
    }
    // This fails only while the thread exits, when there is no next call to keep the team for.
    let _ = TEAM.try_with(|slot| slot.set(Some(team)));
    if let Some(payload) = failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
        panic::resume_unwind(payload);
    }
}
