//! A whole model that is written once: its layers' states, and the steps between them.
//!
//! An adapter's drop-in layer holds a [`Layer`], which runs either the framework's own layer or a
//! [`Kernel`]. An [`Assembly`] names a model's layers, and fills them from a file. [`Steps`] then
//! holds them, and switches them between their states. All that an adapter adds is its
//! [`Builtin`] layers and its [`Images`].

mod assembly;
mod attending;
mod budget;
mod kernel;
mod layer;
mod measure;
mod pattern;
mod pooling;
mod progress;
mod recipe;
mod report;
mod spec;
mod steps;
mod table;
mod value;
mod watch;

pub use assembly::Assembly;
pub use attending::{Attending, Past, Turns};
pub use kernel::Kernel;
pub use layer::{Layer, State};
pub use progress::{Progress, Step};
pub use recipe::{Outliers, Recipe, Rounding};
pub use report::{LayerReport, Report};
pub use spec::{Builtin, Kind, Parameters, Spec, exact_floats};
pub use steps::Steps;
pub use value::{Data, Images, Value, Work};
