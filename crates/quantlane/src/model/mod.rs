//! A whole model that is written once: its layers' states, and the steps between them.
//!
//! An adapter's drop-in layer holds a [`Layer`], which runs either the framework's own layer or a
//! [`Kernel`]. An [`Assembly`] names a model's layers, and fills them from a file. [`Steps`] then
//! holds them, and switches them between their states. All that an adapter adds is its
//! [`Builtin`] layers and its [`Images`].

mod assembly;
mod attending;
mod bench;
mod blocks;
mod budget;
mod identity;
mod joins;
mod kernel;
mod layer;
mod measure;
mod meter;
mod pattern;
mod pooling;
mod progress;
mod recipe;
mod report;
mod save;
mod snapshot;
mod spec;
mod steps;
mod table;
mod tensors;
mod value;
mod watch;

pub use assembly::{Assembly, Loose};
pub use attending::{Attending, Past, Turns};
pub use identity::{Origin, Sketch};
pub use kernel::Kernel;
pub use layer::{Layer, State, values};
pub use progress::{Progress, Step};
pub use recipe::{Outliers, Recipe, Rounding};
pub use report::{FloatReason, FloatTensor, LayerReport, Report};
pub use save::Borrower;
pub use snapshot::Snapshot;
pub use spec::{Builtin, Kind, Parameters, Spec, broadcast_shapes, exact_floats};
pub use steps::Steps;
pub use tensors::{Data, FloatType, Images, Tensors, Work};
pub use value::Value;
