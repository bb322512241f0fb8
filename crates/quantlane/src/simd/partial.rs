//! Loads and stores of a vector's first lanes, for the ragged ends of rows.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::{BLOCK, Block, Codes, Floats, LANES};
use crate::arch::{Arch, Native};

/// `bytes` from `from`, then zeros. `MOST` is the count that callers usually pass.
///
/// # Safety
/// They must be readable, and `bytes <= MOST * LANES <= BLOCK`.
#[inline(always)]
pub(crate) unsafe fn read<S: Simd, const MOST: usize>(
    simd: S,
    from: *const u8,
    bytes: usize,
) -> Codes<S> {
    if Native::has_masks(simd) {
        // SAFETY: the caller's contract, and the level has masks.
        return unsafe { Native::masked_load(simd, from, bytes) };
    }
    /// Out of line, so that the usual case stays in registers.
    #[cold]
    unsafe fn short(from: *const u8, bytes: usize) -> Block<u8> {
        let mut block = [0; BLOCK];
        // SAFETY: the contract of `read`.
        unsafe { from.copy_to_nonoverlapping(block.as_mut_ptr(), bytes) };
        block
    }
    // SAFETY: the caller's contract.
    unsafe {
        if bytes < MOST * LANES {
            return Codes::load_array(simd, short(from, bytes));
        }
        let mut units = [[0u8; LANES]; 4];
        from.copy_to_nonoverlapping(units.as_mut_ptr().cast(), MOST * LANES);
        Codes::load_array(simd, bytemuck::cast(units))
    }
}

/// Writes the first `bytes` of `codes`. `MOST` is as for [`read`].
///
/// # Safety
/// They must be writable, and `bytes <= MOST * LANES <= BLOCK`.
#[inline(always)]
pub(crate) unsafe fn write<S: Simd, const MOST: usize>(codes: Codes<S>, to: *mut u8, bytes: usize) {
    if Native::has_masks(codes.simd) {
        // SAFETY: the caller's contract, and the level has masks.
        return unsafe { Native::masked_store(codes, to, bytes) };
    }
    // SAFETY: the caller's contract.
    unsafe {
        if bytes == MOST * LANES {
            to.copy_from_nonoverlapping(codes.to_array().as_ptr(), MOST * LANES);
        } else {
            let mut spilled = MaybeUninit::<[[u8; LANES]; MOST]>::uninit();
            let spilled = spilled.as_mut_ptr().cast::<u8>();
            spilled.copy_from_nonoverlapping(codes.to_array().as_ptr(), MOST * LANES);
            to.copy_from_nonoverlapping(spilled, bytes);
        }
    }
}

/// The first unit of `values`, filled up with zeros.
#[inline(always)]
pub(crate) fn floats<S: Simd>(simd: S, values: &[f32]) -> Floats<S> {
    let bytes = size_of_val(values).min(BLOCK);
    // SAFETY: the slice has that many bytes.
    unsafe { read::<S, 4>(simd, values.as_ptr().cast(), bytes) }.bitcast()
}

/// The first block of `codes`, filled up with zeros.
#[inline(always)]
pub(crate) fn codes<S: Simd>(simd: S, codes: &[u8]) -> Codes<S> {
    // SAFETY: the slice has that many bytes.
    unsafe { read::<S, 4>(simd, codes.as_ptr(), codes.len().min(BLOCK)) }
}

/// Writes as many of `codes` as fit to the start of `out`.
#[inline(always)]
pub(crate) fn store_codes<S: Simd>(codes: Codes<S>, out: &mut [u8]) {
    // SAFETY: the slice has that many bytes.
    unsafe { write::<S, 4>(codes, out.as_mut_ptr(), out.len().min(BLOCK)) }
}
