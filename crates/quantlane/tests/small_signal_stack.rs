//! Linux refuses AMX to a process whose signal stack could not hold its registers. This is a
//! program of its own, since the answer lasts for the process.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(unsafe_code)]

use std::io::Write;

use quantlane::{Context, ErrorKind, Isa, PackedMatrix, View};

#[test]
fn products_fall_back_to_vnni() {
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    if !cpu.contains("amx_int8") || !Isa::Avx512Vnni.is_available() {
        // Straight to the stream, which the test harness does not capture.
        return writeln!(std::io::stderr(), "skipped: this CPU has no AMX").unwrap();
    }
    let room = vec![0u8; 8192].leak();
    let stack = libc::stack_t {
        ss_sp: room.as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: room.len(),
    };
    // SAFETY: the memory is never freed, and nothing else uses it.
    let error = unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    assert_eq!(error, 0);

    let refusal = Context::for_isa(Isa::Amx).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Isa);
    let cx = Context::for_isa(Isa::available().last().unwrap()).unwrap();
    assert_eq!(cx.isa(), Isa::Avx512Vnni);
    let b = PackedMatrix::new(&cx, &View::new(&[-3; 64 * 64], &[64, 64]).unwrap(), &[]).unwrap();
    let a = View::new(&[7; 32 * 64], &[32, 64]).unwrap();
    let sums = quantlane::matmul_integer(&cx, &a, 2, &b).unwrap();
    assert_eq!(sums.into_vec(), [5 * -3 * 64; 32 * 64]);
}
