//! The exact u8 by i8 matrix product.
//!
//! A thread takes a block of rows, which stays in its L2 cache, and sweeps it with one panel of
//! weights after another. A tile runs the whole depth in registers, and finishes its sums there.

#![allow(unsafe_code)]

mod driver;
pub(crate) mod epilogue;
pub(crate) mod macrokernel;
mod matrix;
pub(crate) mod microkernel;
mod rows;
mod split;
pub(crate) mod tile;

pub(crate) use driver::{multiply, product};
pub(crate) use epilogue::{Affine, Codings, Columns, Epilogue, Merge, Outlet, Stages};
pub(crate) use matrix::{MAX_DEPTH, Matrix, check_depth, weight_zeros};
pub(crate) use rows::{RowSource, Staged};
pub(crate) use split::{Split, workers_for};
