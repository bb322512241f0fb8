//! The compiler of models that nobody rewrites.
//!
//! A front end lowers one run of a model, for one set of input shapes, to a [`Graph`]. A [`Program`] holds
//! what outlives it: the parameters, and the layers that its passes have found. It turns each graph into a
//! [`Plan`], which runs on a [`Runtime`].

mod ir;
mod key;
mod library;
mod op;
mod operations;
mod params;
mod passes;
mod plan;
mod program;
mod record;
mod runtime;
mod strided;
mod weights;

pub use ir::{Graph, Id};
pub use key::Window;
pub use op::{Arithmetic, Norm, Op, Pool, Reduction, View};
pub use params::{Param, SMALL_PARAM};
pub use plan::Plan;
pub use program::Program;
pub use runtime::{Runtime, Type};
pub use strided::Strided;
