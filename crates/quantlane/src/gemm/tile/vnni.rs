//! The VNNI tile, written over the one instruction that its two encodings share.

use std::arch::x86_64::*;

use super::{CHUNK, Format, Operands, PANEL, Tile, sweep};

const fn with(run: unsafe fn(Operands)) -> Tile {
    Tile {
        format: Format::Interleaved(4),
        activation_offset: 0,
        run,
    }
}

pub(super) const VEX: Tile = with(run_vex);
pub(super) const EVEX: Tile = with(run_evex);

/// `vpdpbusd`: adds to each i32 the products of its four u8 of `a` and four i8 of `b`.
trait DotProduct {
    /// # Safety
    /// The CPU must have the instruction.
    unsafe fn add(sums: __m256i, a: __m256i, b: __m256i) -> __m256i;
}

macro_rules! encoding {
    ($type:ident, $run:ident, $features:literal, $instruction:ident) => {
        struct $type;

        impl DotProduct for $type {
            #[inline(always)]
            unsafe fn add(sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
                // SAFETY: the caller's contract.
                unsafe { $instruction(sums, a, b) }
            }
        }

        #[target_feature(enable = $features)]
        unsafe fn $run(mut operands: Operands) {
            // Twelve sums in flight cover the instruction's latency.
            sweep!(operands, tile::<$type>, [6, 4, 2, 1]);
        }
    };
}

encoding!(Vex, run_vex, "avx2,avxvnni", _mm256_dpbusd_avx_epi32);
encoding!(
    Evex,
    run_evex,
    "avx2,avx512vnni,avx512vl",
    _mm256_dpbusd_epi32
);

/// # Safety
/// The operands must have `R` rows, and the CPU must have `D`'s instruction.
#[inline(always)]
unsafe fn tile<D: DotProduct, const R: usize>(operands: &Operands) -> [[__m256i; 2]; R] {
    let mut sums = [[bytemuck::cast([0i32; 8]); 2]; R];
    for k in (0..operands.chunks * CHUNK).step_by(4) {
        // SAFETY: the panel and every row reach `k + 4`.
        unsafe {
            let weights: [__m256i; 2] = operands.weights(k * PANEL);
            for (row, sums) in sums.iter_mut().enumerate() {
                let quad = bytemuck::cast([operands.activations::<i32>(row, k); 8]);
                *sums = [
                    D::add(sums[0], quad, weights[0]),
                    D::add(sums[1], quad, weights[1]),
                ];
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::Matrix;
    use crate::{Context, PackedMatrix, View, matmul_integer};

    /// `vpdpbusd`, as Intel's manual defines it.
    unsafe fn software(sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        let mut sums: [i32; 8] = bytemuck::cast(sums);
        let (a, b): ([u8; 32], [i8; 32]) = (bytemuck::cast(a), bytemuck::cast(b));
        for i in 0..32 {
            sums[i / 4] = sums[i / 4].wrapping_add(i32::from(a[i]) * i32::from(b[i]));
        }
        bytemuck::cast(sums)
    }

    // SSE2 is part of x86-64, so this one runs anywhere.
    encoding!(StandIn, run_stand_in, "sse2", software);

    #[test]
    fn the_tile_is_exact_with_a_software_stand_in() {
        let (cx, mut rng) = (Context::new().unwrap(), fastrand::Rng::with_seed(1));
        for case in 0..300 {
            let (m, k, n) = (case % 15 + 1, rng.usize(..150), rng.usize(1..50));
            let (a, b): (Vec<u8>, Vec<i8>) = match case % 7 {
                0 => (vec![255; m * k], vec![127; k * n]),
                1 => (vec![255; m * k], vec![-128; k * n]),
                _ => (
                    (0..m * k).map(|_| rng.u8(..)).collect(),
                    (0..k * n).map(|_| rng.i8(..)).collect(),
                ),
            };
            let zero = rng.u8(..);
            let term = |i: usize, d: usize| {
                (i32::from(a[i / n * k + d]) - i32::from(zero)) * i32::from(b[d * n + i % n])
            };
            let expected: Vec<i32> = (0..m * n)
                .map(|i| (0..k).map(|d| term(i, d)).sum())
                .collect();

            let matrix = Matrix::new(
                &cx,
                "test",
                with(run_stand_in),
                &View::new(&b, &[k, n]).unwrap(),
                None,
            );
            let packed = PackedMatrix(matrix.unwrap().into());
            let product = matmul_integer(&cx, &View::new(&a, &[m, k]).unwrap(), zero, &packed);
            assert_eq!(product.unwrap().into_vec(), expected, "{m}x{k}x{n}");
        }
    }
}
