//! The five operations, quantize and dequantize in 32-bit NEON.
//!
//! Its floats flush subnormals to zero. A routine declines whatever could meet one that matters, and scalar code then
//! gives the answer.

use super::assembly;
use super::neon::Neon32;
use crate::element::DType::{F32, I8, I16, I32, U8, U16, U32};
use crate::simd::Routine;

/// Adding it rounds a float below 2^22 to an integer, ties to even, and leaves that in the last bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// Repeats the `$line`s for each `$step` of `$len` elements. r0 is the output, and r1 and r2 the inputs. q12 to q15 are
/// the first four of the `$constants`, and q11 the fifth.
macro_rules! each {
    ($step:literal, $runs:ident, $len:ident, $constants:expr, $($line:expr),+ $(,)?) => {{
        let constants: [u32; 5] = $constants;
        assembly!([
            "vld1.32 {{d24[], d25[]}}, [r12]!", "vld1.32 {{d26[], d27[]}}, [r12]!", "vld1.32 {{d28[], d29[]}}, [r12]!",
            "vld1.32 {{d30[], d31[]}}, [r12]!", "vld1.32 {{d22[], d23[]}}, [r12]",
            "2:", $($line,)+ concat!("subs r3, r3, #", $step), "bne 2b",
        ],
            in("r0") $runs[0], in("r1") $runs[1], in("r2") $runs[2], in("r3") $len, in("r12") constants.as_ptr(),
        );
        true
    }};
}

/// Loads eight codes of type `$type` from `$from`, as i32 in `$low` and `$high`. It uses q0.
macro_rules! widen {
    ($type:literal, $from:literal, $low:literal, $high:literal) => {
        concat!(
            "vld1.8 {{d0}}, [",
            $from,
            "]!\nvmovl.",
            $type,
            " q0, d0\nvmovl.s16 ",
            $low,
            ", d0\nvmovl.s16 ",
            $high,
            ", d1"
        )
    };
}

/// As [`Arch::run_routine`](crate::arch::Arch::run_routine).
///
/// # Safety
/// The same.
#[inline(always)]
pub(super) unsafe fn run(neon: Neon32, routine: Routine, runs: [*mut u8; 3], len: usize) -> bool {
    macro_rules! floor {
        ($type:literal, $step:literal, $lanes:expr) => {
            each!(
                $step,
                runs,
                len,
                [$lanes, 0, 0, 0, 0],
                "vld1.8 {{q0}}, [r1]!",
                concat!("vmax.", $type, " q0, q0, q12"),
                "vst1.8 {{q0}}, [r0]!"
            )
        };
    }
    macro_rules! add {
        ($type:literal, $step:literal) => {
            each!(
                $step,
                runs,
                len,
                [0; 5],
                "vld1.8 {{q0}}, [r1]!",
                "vld1.8 {{q1}}, [r2]!",
                concat!("vadd.", $type, " q0, q0, q1"),
                "vst1.8 {{q0}}, [r0]!"
            )
        };
    }
    macro_rules! subtract {
        (@ U8 $from:literal $to:literal $half:literal) => {
            concat!("vld1.8 {{", $half, "}}, [", $from, "]!\nvmovl.u8 ", $to, ", ", $half)
        };
        (@ I16 $from:literal $to:literal $half:literal) => {
            concat!("vld1.16 {{", $to, "}}, [", $from, "]!")
        };
        ($a:ident, $b:ident, $instruction:literal) => {
            each!(8, runs, len, [0; 5], subtract!(@ $a "r1" "q0" "d0"), subtract!(@ $b "r2" "q1" "d2"), concat!($instruction, " q0, q0, q1"), "vst1.16 {{q0}}, [r0]!")
        };
    }
    macro_rules! add_codes {
        ($type:literal, $narrow:literal, $constants:expr) => {
            each!(
                8,
                runs,
                len,
                $constants,
                widen!($type, "r1", "q8", "q9"),
                widen!($type, "r2", "q2", "q3"),
                ".irp x, q2, q3, q8, q9",
                "vcvt.f32.s32 \\x, \\x",
                ".endr",
                "vmov q0, q14",
                "vmov q1, q14",
                "vfma.f32 q0, q2, q13",
                "vfma.f32 q1, q3, q13",
                "vfma.f32 q0, q8, q12",
                "vfma.f32 q1, q9, q12",
                "vadd.f32 q0, q0, q15",
                "vadd.f32 q1, q1, q15",
                "vsub.i32 q0, q0, q15",
                "vsub.i32 q1, q1, q15",
                "vqmovn.s32 d0, q0",
                "vqmovn.s32 d1, q1",
                concat!($narrow, " d0, q0\nvmax.", $type, " d0, d0, d22"),
                "vst1.8 {{d0}}, [r0]!"
            )
        };
    }
    // The clamp keeps a NaN, which converts to 0.
    macro_rules! quantize {
        ($narrow:literal, $constants:expr) => {
            each!(
                8,
                runs,
                len,
                $constants,
                "vld1.32 {{q2, q3}}, [r1]!",
                "vneg.f32 q10, q14",
                "vmin.f32 q2, q2, q14",
                "vmin.f32 q3, q3, q14",
                "vmax.f32 q2, q2, q10",
                "vmax.f32 q3, q3, q10",
                "vmul.f32 q0, q2, q13",
                "vmul.f32 q1, q3, q13",
                "vfma.f32 q0, q2, q12",
                "vfma.f32 q1, q3, q12",
                "vadd.f32 q0, q0, q15",
                "vadd.f32 q1, q1, q15",
                "vsub.f32 q0, q0, q15",
                "vsub.f32 q1, q1, q15",
                "vcvt.s32.f32 q0, q0",
                "vcvt.s32.f32 q1, q1",
                "vadd.i32 q0, q0, q11",
                "vadd.i32 q1, q1, q11",
                "vmovn.i32 d0, q0",
                "vmovn.i32 d1, q1",
                concat!($narrow, " d0, q0"),
                "vst1.8 {{d0}}, [r0]!"
            )
        };
    }
    macro_rules! dequantize {
        ($type:literal, $scale:expr, $zero:expr) => {
            each!(
                8,
                runs,
                len,
                [$scale.to_bits(), $zero as u32, 0, 0, 0],
                widen!($type, "r1", "q2", "q3"),
                ".irp x, q2, q3",
                "vsub.i32 \\x, \\x, q13",
                "vcvt.f32.s32 \\x, \\x",
                "vmul.f32 \\x, \\x, q12",
                ".endr",
                "vst1.32 {{q2, q3}}, [r0]!"
            )
        };
    }
    let bytes = |code: i32| u32::from_ne_bytes([code as u8; 4]);
    // SAFETY: the token proves NEON, and a guard each `vfma`. Each loop reads and writes `len` elements of its types.
    unsafe {
        match routine {
            Routine::Floor(U8, floor) => floor!("u8", 16, bytes(floor)),
            Routine::Floor(I8, floor) => floor!("s8", 16, bytes(floor)),
            Routine::Floor(I16, 0) => floor!("s16", 8, 0),
            Routine::Floor(I32, 0) => floor!("s32", 4, 0),
            // As integers less one, the floats below zero are those under the bits of `-inf`.
            Routine::Relu => each!(
                8,
                runs,
                len,
                [1, f32::NEG_INFINITY.to_bits(), 0, 0, 0],
                "vld1.32 {{q0, q1}}, [r1]!",
                ".irp x, q0, q1",
                "vsub.i32 q2, \\x, q12",
                "vcgt.s32 q2, q13, q2",
                "vbic \\x, \\x, q2",
                ".endr",
                "vst1.32 {{q0, q1}}, [r0]!"
            ),
            Routine::Leaky(slope)
                if slope.is_normal()
                    && !has_tiny(runs[1], len, 2.0 * f32::MIN_POSITIVE / slope.abs().min(1.0)) =>
            {
                each!(
                    8,
                    runs,
                    len,
                    [slope.to_bits(), 0, 0, 0, 0],
                    "vld1.32 {{q0, q1}}, [r1]!",
                    ".irp x, q0, q1",
                    "vclt.f32 q2, \\x, #0",
                    "vmul.f32 q3, \\x, q12",
                    "vbit \\x, q3, q2",
                    ".endr",
                    "vst1.32 {{q0, q1}}, [r0]!"
                )
            }
            Routine::Subtract([U8, U8], _) => subtract!(U8, U8, "vsub.i16"),
            Routine::Subtract([U8, I16], false) => subtract!(U8, I16, "vsub.i16"),
            Routine::Subtract([U8, I16], true) => subtract!(U8, I16, "vqsub.s16"),
            Routine::Subtract([I16, U8], false) => subtract!(I16, U8, "vsub.i16"),
            Routine::Subtract([I16, U8], true) => subtract!(I16, U8, "vqsub.s16"),
            Routine::Subtract([I16, I16], false) => subtract!(I16, I16, "vsub.i16"),
            Routine::Subtract([I16, I16], true) => subtract!(I16, I16, "vqsub.s16"),
            Routine::AddCodes(codes, terms, low)
                if neon.has_fma() && terms.into_iter().all(is_coarse) =>
            {
                let [a, b, offset] = terms.map(f32::to_bits);
                let constants = [a, b, offset, ROUNDER.to_bits(), bytes(low)];
                match codes {
                    U8 => add_codes!("u8", "vqmovun.s16", constants),
                    _ => add_codes!("s8", "vqmovn.s16", constants),
                }
            }
            // Whatever is flushed here is far below half a step.
            Routine::Quantize(codes, divisor, zero) if neon.has_fma() => {
                let [scale, high, low] = divisor.terms();
                let constants = [
                    high.to_bits(),
                    low.to_bits(),
                    (512.0 * scale).to_bits(),
                    ROUNDER.to_bits(),
                    zero as u32,
                ];
                match codes {
                    U8 => quantize!("vqmovun.s16", constants),
                    _ => quantize!("vqmovn.s16", constants),
                }
            }
            Routine::Dequantize(U8, scale, zero) => dequantize!("u8", scale, zero),
            Routine::Dequantize(I8, scale, zero) => dequantize!("s8", scale, zero),
            Routine::Add(U8) => add!("i8", 16),
            Routine::Add(U16) => add!("i16", 8),
            Routine::Add(U32) => add!("i32", 4),
            Routine::Add(F32)
                if !has_tiny(runs[1], len, COARSE) && !has_tiny(runs[2], len, COARSE) =>
            {
                add!("f32", 4)
            }
            _ => false,
        }
    }
}

/// From here up, floats are multiples of the least normal one, and so are their sums.
const COARSE: f32 = f32::MIN_POSITIVE * (1 << 23) as f32;

fn is_coarse(x: f32) -> bool {
    x == 0.0 || x.abs() >= COARSE
}

/// Whether any of the floats is nearer zero than `limit`, and is not zero.
///
/// # Safety
/// The CPU must have NEON, and there must be `len` floats, a multiple of 8 above 0.
#[inline(always)]
unsafe fn has_tiny(floats: *const u8, len: usize, limit: f32) -> bool {
    let least: u32;
    // SAFETY: the caller's contract.
    unsafe {
        // Without its sign and less one, a zero is the greatest of all.
        assembly!([
            "vmov.i8 q2, #255", "vmov q3, q2",
            "2:", "vld1.32 {{q0, q1}}, [r1]!",
            ".irp x, q0, q1", "vshl.i32 \\x, \\x, #1", "vadd.i32 \\x, \\x, q3", "vmin.u32 q2, q2, \\x", ".endr",
            "subs r3, r3, #8", "bne 2b",
            "vpmin.u32 d4, d4, d5", "vpmin.u32 d4, d4, d4", "vmov.32 r0, d4[0]",
        ],
            lateout("r0") least, in("r1") floats, in("r3") len,
        );
    }
    least < (limit.to_bits() << 1) - 1
}

/// As [`Arch::zip_four`](crate::arch::Arch::zip_four).
///
/// # Safety
/// The same.
#[inline(always)]
pub(super) unsafe fn zip_four<T, const INVERSE: bool>(
    _: Neon32,
    whole: *mut T,
    [a, b, c, d]: [*mut T; 4],
    len: usize,
) -> usize {
    let (steps, size) = (len * size_of::<T>() / 8, size_of::<T>());
    if steps == 0 || size > 4 {
        return 0;
    }
    // SAFETY: the token proves NEON, and each step takes 8 of each part's bytes.
    unsafe {
        assembly!([
            "2:",
            ".irp bits, 8, 16, 32", ".if \\bits == {BITS}",
            ".if {INVERSE}",
            "vld4.\\bits {{d0-d3}}, [r12]!",
            "vst1.8 {{d0}}, [r0]!", "vst1.8 {{d1}}, [r1]!", "vst1.8 {{d2}}, [r2]!", "vst1.8 {{d3}}, [r3]!",
            ".else",
            "vld1.8 {{d0}}, [r0]!", "vld1.8 {{d1}}, [r1]!", "vld1.8 {{d2}}, [r2]!", "vld1.8 {{d3}}, [r3]!",
            "vst4.\\bits {{d0-d3}}, [r12]!",
            ".endif", ".endif", ".endr",
            "subs r4, r4, #1", "bne 2b",
        ],
            BITS = const 8 * size_of::<T>(),
            INVERSE = const INVERSE as u8,
            in("r0") a, in("r1") b, in("r2") c, in("r3") d, in("r12") whole, inout("r4") steps => _,
        );
    }
    steps * 8 / size
}
