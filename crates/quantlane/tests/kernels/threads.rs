//! Answers do not depend on the pool, however many threads it has and whatever it does with jobs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use quantlane::{Context, Threads, View};

use crate::check;
use crate::support::Setting;

type Job = Box<dyn FnOnce() + Send>;

/// A pool that claims `count` threads, and leaves each job to `run`.
struct Custom<F> {
    count: usize,
    run: F,
    jobs: AtomicUsize,
}

impl<F: Fn(Job) + Sync> Custom<F> {
    const fn new(count: usize, run: F) -> Self {
        let jobs = AtomicUsize::new(0);
        Self { count, run, jobs }
    }
}

impl<F: Fn(Job) + Sync> Threads for Custom<F> {
    fn count(&self) -> usize {
        self.count
    }

    fn spawn(&self, job: Job) {
        self.jobs.fetch_add(1, Relaxed);
        (self.run)(job);
    }
}

/// Runs every check with a pool, from a thread that has used no other. Returns the number of jobs.
fn check_all_with(count: usize, run: fn(Job)) -> usize {
    let pool: &Custom<_> = Box::leak(Box::new(Custom::new(count, run)));
    let checks = move || {
        let setting = Setting {
            threads: pool,
            ..Setting::DEFAULT
        };
        let rng = &mut Rng::with_seed(count as u64);
        setting.apply(|| {
            check::ALL
                .iter()
                .for_each(|(_, check)| check(rng, &[517, 521]))
        });
    };
    thread::spawn(checks).join().unwrap();
    pool.jobs.load(Relaxed)
}

/// One call with work enough for eight threads.
fn large_call(pool: &dyn Threads) {
    let (cx, x) = (Context::new().unwrap(), vec![-1i8; 1 << 20]);
    let y = quantlane::relu(&cx.with_threads(pool), &View::from(&x[..])).unwrap();
    assert!(y.into_vec() == vec![0; x.len()]);
}

#[test]
fn any_number_of_threads() {
    for count in [0, 1, 2, 7, usize::MAX] {
        let jobs = check_all_with(count, |job| drop(thread::spawn(job)));
        assert_eq!(jobs > 0, count > 1, "{jobs} jobs for {count} threads");
    }
}

#[test]
fn a_pool_that_drops_its_jobs() {
    assert!(check_all_with(4, drop) > 0);
}

#[test]
fn a_pool_that_runs_its_jobs_inline() {
    assert!(check_all_with(5, |job| job()) > 0);
}

#[test]
fn a_stuck_pool_does_not_starve_another() {
    let queue = Mutex::new(Vec::new());
    let stuck = Custom::new(4, |job| queue.lock().unwrap().push(job));
    let other = Custom::new(4, drop);
    let calls = || {
        (0..100).for_each(|_| large_call(&stuck));
        large_call(&other);
        large_call(&stuck);
    };
    thread::scope(|scope| drop(scope.spawn(calls)));
    assert_eq!([stuck.jobs.into_inner(), other.jobs.into_inner()], [256, 3]);
}

#[test]
fn jobs_that_never_start_do_not_pile_up_and_are_harmless_later() {
    static QUEUE: Mutex<Vec<Job>> = Mutex::new(Vec::new());
    let pool = Custom::new(4, |job| QUEUE.lock().unwrap().push(job));
    std::thread::scope(|scope| drop(scope.spawn(|| (0..200).for_each(|_| large_call(&pool)))));
    assert_eq!(pool.jobs.into_inner(), 256);
    assert!(check_all_with(3, |job| QUEUE.lock().unwrap().push(job)) > 0);
    // The calls, their tensors and their thread are all gone by now.
    QUEUE.lock().unwrap().drain(..).for_each(|job| job());
}

#[test]
fn a_stalled_pool_does_not_keep_work_from_another() {
    let queue = Mutex::new(Vec::new());
    large_call(&Custom::new(4, |job| queue.lock().unwrap().push(job)));
    let idle = Custom::new(4, |job: Job| job());
    large_call(&idle);
    assert!(idle.jobs.into_inner() > 0, "the idle pool got no job");
}

#[test]
fn a_small_call_stays_on_its_thread() {
    let pool = Custom::new(8, drop);
    let cx = Context::new().unwrap().with_threads(&pool);
    quantlane::relu(&cx, &View::from(&[1.0f32; 4096])).unwrap();
    assert_eq!(pool.jobs.into_inner(), 0);
}

#[test]
fn a_pool_that_panics_spoils_no_later_call() {
    let broken = Custom::new(4, |_| panic!("the pool is shut down"));
    assert!(std::panic::catch_unwind(|| large_call(&broken)).is_err());
    large_call(&crate::support::Pool);
}
