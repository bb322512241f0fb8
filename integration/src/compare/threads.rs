//! Threads for the kernels, and waiting for other pools to leave the cores.

use std::time::Duration;

use quantlane::{Context, Threads};

/// The kernels' context, with as many threads as the frameworks have in this process.
pub fn context() -> quantlane::Result<Context<'static>> {
    Ok(Context::new()?.with_threads(&Rayon))
}

struct Rayon;

impl Threads for Rayon {
    fn count(&self) -> usize {
        rayon::current_num_threads()
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        rayon::spawn(job);
    }
}

/// Sleeps until no thread of this process is spinning.
///
/// # Panics
/// If one never stops, since every later figure would be wrong.
pub fn wait_until_quiet() {
    // Another thread's time may be booked only at a scheduler tick.
    const NAP: Duration = Duration::from_millis(10);
    let quiet = (0..500).any(|_| {
        let before = cpu_time();
        std::thread::sleep(NAP);
        cpu_time() - before < NAP / 10
    });
    assert!(quiet, "a thread pool keeps spinning");
}

#[expect(unsafe_code, reason = "std has no clock of CPU time")]
fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the call to write to.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    assert_eq!(status, 0, "the process has no CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
