//! The list of instruction sets.

// A line has the variant of `Isa`, its name, its rank by speed, where it is compiled, and its
// `Kernels`, fastest first. A new line goes last, since the order gives the discriminants.
super::table::instruction_sets! { $
    /// `portable`: generic code, with only the instructions that every CPU of the target has.
    Portable, "portable", 0, cfg(true), portable => Portable;
    /// `AVX2`: x86-64 with AVX2, FMA and F16C.
    Avx2, "AVX2", 10, cfg(target_arch = "x86_64"), x86::avx2 => Haswell;
    /// `AVX512-VNNI`: 512-bit vectors with 8-bit dot products. On Cascade Lake and Cooper Lake only
    /// the products are that wide.
    Avx512Vnni, "AVX512-VNNI", 40, cfg(target_arch = "x86_64"), x86::avx512_vnni => IceLake, CascadeLake;
    /// `AVX-VNNI`: AVX2, with 256-bit dot products of 8-bit values.
    AvxVnni, "AVX-VNNI", 30, cfg(target_arch = "x86_64"), x86::avx_vnni => AlderLake;
    /// `NEON`: any 64-bit Arm CPU.
    Neon, "NEON", 110, cfg(target_arch = "aarch64"), arm::neon => Neon;
    /// `NEON-dotprod`: NEON, with 8-bit dot products.
    NeonDotprod, "NEON-dotprod", 120, cfg(target_arch = "aarch64"), arm::dotprod => Dotprod;
    /// `NEON-i8mm`: NEON, with 8-bit matrix products.
    NeonI8mm, "NEON-i8mm", 130, cfg(target_arch = "aarch64"), arm::i8mm => I8mm;
    /// `AVX512-BW`: AVX2, with 512-bit products. Skylake's Xeons have it, and no VNNI.
    Avx512Bw, "AVX512-BW", 20, cfg(target_arch = "x86_64"), x86::avx512_bw => Skylake;
    /// `AMX`: `AVX512-VNNI`, with matrix registers for the products. Xeons have it since Sapphire
    /// Rapids. It needs Linux 5.16, and checking for it asks Linux to let the process use it.
    Amx, "AMX", 50, cfg(target_arch = "x86_64"), x86::amx => Amx;
    /// `NEON-32`: 32-bit Arm with NEON, on Linux or Android.
    Neon32, "NEON-32", 100, cfg(all(target_arch = "arm", target_endian = "little", any(target_os = "linux", target_os = "android"))), arm32::neon => Neon32;
    /// `SIMD128`: WebAssembly that is built with `-C target-feature=+simd128`.
    Simd128, "SIMD128", 200, cfg(all(target_arch = "wasm32", target_feature = "simd128")), wasm::simd128 => Simd128;
}
