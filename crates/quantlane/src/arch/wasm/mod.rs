//! WebAssembly with SIMD128, on which the portable kernels run.

use fearless_simd::{Level, WasmSimd128};

use super::Arch;

pub(crate) struct Wasm;

impl Arch for Wasm {
    type Baseline = WasmSimd128;
    type Scratch = ();

    #[inline(always)]
    fn baseline() -> WasmSimd128 {
        Level::baseline()
            .as_wasm_simd128()
            .expect("the target has SIMD128")
    }
}
