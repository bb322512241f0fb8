//! The exact u8 by i8 matrix product.
//!
//! A thread takes a block of rows, which stays in its L2 cache. The macrokernel multiplies it by one
//! panel of weights after another, `MR` rows by `NR` columns at a time. The microkernel runs the
//! whole depth in registers, and the epilogue finishes its sums there.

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
pub(crate) use epilogue::{Affine, Columns, Epilogue, Merge, OutputBlock, RowQParams, Stages};
pub(crate) use matrix::{MAX_DEPTH, Matrix, check_depth, weight_zeros};
pub(crate) use rows::{RowSource, Staged};
pub(crate) use split::{Split, workers_for};
