//! The strided walk: how views of any layout reach kernels that see only plain runs.
//!
//! This is the crate's pointer arithmetic. What it exports, apart from [`Grid`], is safe, given what [`Source`] and
//! [`Sink`](operand::Sink) guarantee.

#![allow(unsafe_code)]

mod combine;
mod copy;
mod grid;
mod indices;
mod map;
mod operand;
mod plan;
mod plane;
mod reduce;
mod scatter;
pub(crate) mod small;

pub(crate) use copy::{Direction, copy, regroup};
pub(crate) use grid::Grid;
pub(crate) use indices::Indices;
pub(crate) use map::zip;
pub(crate) use operand::{Allocation, Io, Output, Source};
pub use scatter::ScatterMode;
pub(crate) use scatter::scatter;
