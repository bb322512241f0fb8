//! The compiler's front end: a user's model is recorded, lowered to a graph, and run as a plan.

mod capture;
mod compiled;
mod kinds;
mod lower;
mod model;
mod panics;
mod plans;
mod runtime;
mod tensors;

pub use compiled::{Compiled, compile};
pub use model::{Constructed, Model};
pub use tensors::Tensors;
