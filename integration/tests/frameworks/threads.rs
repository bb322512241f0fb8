//! Calls from many threads and from inside the frameworks' pools, and the settings that limit them.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use candle_core::utils::{barrier_pool, with_threadpool};
use quantlane::ScatterMode;
use rayon::prelude::*;

use crate::builtin::builtin;
use crate::burn::Burn;
use crate::candle::Candle;
use crate::child::{alone, with_each_setting};
use crate::framework::Tensor;
use crate::host::DType::F32;
use crate::host::{Host, Shape};
use crate::op::Op;

in_both_frameworks!(callers_get_right_answers_and_start_no_thread);

/// Large enough for four threads.
const SHAPE: Shape = [2, 128, 512];
const CALLERS: usize = 16;

/// The threads in this process, where the system lists them.
fn live_threads() -> Option<usize> {
    cfg!(target_os = "linux").then(|| std::fs::read_dir("/proc/self/task").unwrap().count())
}

fn callers_get_right_answers_and_start_no_thread<T: Tensor + Send + Sync>() {
    alone(|| {
        let inputs = [1, 2].map(|seed| T::new(&Host::sample(F32, SHAPE, seed)));
        let index = Vec::from_iter((0..SHAPE[1] as i64).map(|i| i * i % 100));
        let ops = [
            Op::LeakyRelu(0.5),
            Op::scatter(1, &index, ScatterMode::Add),
            Op::Interleave,
        ];
        let expected = ops.each_ref().map(|op| builtin(op, &inputs).read());

        // With every pool started, the callers are the only threads still to come.
        rayon::broadcast(|_| ());
        with_threadpool(|| ());
        barrier_pool();
        let pools = live_threads();
        let calls = AtomicUsize::new(0);
        let call = |caller: usize, extra_threads: usize| {
            let which = caller % ops.len();
            // Back to back, so that callers overlap and helpers pass from one call to the next.
            let results = [(); 8].map(|()| T::ours(&ops[which], &inputs).unwrap());
            assert!(live_threads() <= pools.map(|count| count + extra_threads));
            assert!(
                results[caller % results.len()].read() == expected[which],
                "{}",
                ops[which].name()
            );
            calls.fetch_add(1, Relaxed);
        };

        let in_rayon = || (0..CALLERS).into_par_iter().for_each(|i| call(i, 0));
        in_rayon();
        with_threadpool(in_rayon);
        barrier_pool().execute_chunked(CALLERS, |range| range.for_each(|i| call(i, 0)));
        let start = Barrier::new(CALLERS);
        thread::scope(|scope| {
            for i in 0..CALLERS {
                let (start, call) = (&start, &call);
                scope.spawn(move || {
                    start.wait();
                    call(i, CALLERS);
                });
            }
        });
        assert_eq!(calls.into_inner(), 4 * CALLERS);
    });
}

/// How many jobs one large call gives to rayon. Every other thread of the pool is kept waiting, so
/// they all stay in the caller's queue.
fn helpers<T: Tensor + Sync>() -> usize {
    let inputs = [T::new(&Host::full(F32, SHAPE, 1.0))];
    let all = Barrier::new(rayon::current_num_threads());
    let counts = rayon::broadcast(|worker| {
        all.wait();
        let jobs = (worker.index() == 0).then(|| {
            T::ours(&Op::Relu, &inputs).ok()?;
            let ran = |_: &usize| rayon::yield_local() == Some(rayon::Yield::Executed);
            Some((0..).take_while(ran).count())
        });
        all.wait();
        jobs.flatten()
    });
    counts[0].expect("the call failed")
}

#[test]
fn thread_settings_are_obeyed() {
    // Each setting, with the helpers that it leaves to candle and to Burn.
    let cases = [
        ("RAYON_NUM_THREADS=4 CANDLE_NUM_THREADS=", [3, 3]),
        ("RAYON_NUM_THREADS=4 CANDLE_NUM_THREADS=2", [1, 3]),
        ("RAYON_NUM_THREADS=4 CANDLE_NUM_THREADS=1", [0, 3]),
        ("RAYON_NUM_THREADS=1 CANDLE_NUM_THREADS=", [0, 0]),
    ];
    with_each_setting(cases.map(|(setting, _)| setting), |setting| {
        let (_, expected) = cases.into_iter().find(|case| case.0 == setting).unwrap();
        assert_eq!([helpers::<Candle>(), helpers::<Burn>()], expected);
    });
}
