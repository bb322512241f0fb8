//! WebAssembly with SIMD128. Relaxed SIMD is not used, since its results may differ between hosts.

pub(super) mod simd128;

use fearless_simd::{Level, WasmSimd128};

use super::Arch;
use super::packed_rows::PackedRows;

pub(crate) struct Wasm;

impl Arch for Wasm {
    type Baseline = WasmSimd128;
    type Scratch = PackedRows;

    #[inline(always)]
    fn baseline() -> WasmSimd128 {
        Level::baseline()
            .as_wasm_simd128()
            .expect("the target has SIMD128")
    }
}
