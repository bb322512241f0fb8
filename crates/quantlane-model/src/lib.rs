//! Quantlane's layers and its whole-model quantizer, written once for every framework.
//!
//! This crate is for adapters, and its API may change in any release. To run a model, use
//! `quantlane-candle` or `quantlane-burn`.
//!
//! An adapter implements [`Backend`] for its tensors and [`FloatLayer`] for its framework's own layers.
//! Each of its drop-in layers holds a [`Layer`], which runs either that float layer or a [`Kernel`].
//! A [`Registry`] names a model's layers, and fills them from a file. [`Steps`] then holds them, and
//! switches them between their states. The macros write the methods that differ between adapters only
//! in their types. An adapter whose framework can record a model lowers that to a [`graph`].

mod backend;
mod error;
pub mod graph;
mod layer;
mod nn;
mod quantizer;
mod run;
mod scatter;
mod shape;
mod signatures;
mod stopwatch;
mod storable;

pub use backend::{Backend, Data, FloatType, Images, Outcome, Work};
pub use layer::float::{FloatLayer, Parameters, transposed_weights};
pub use layer::identity::{Builder, Origin, Sketch};
pub use layer::kernel::Kernel;
pub use layer::snapshot::Snapshot;
pub use layer::spec::{Kind, Spec};
pub use layer::state::{Layer, State};
pub use layer::table::Table;
pub use nn::attention::{AttentionConfig, Sequences};
pub use nn::cache::Cache;
pub use nn::feature_map::FeatureMap;
pub use nn::rope::RopeTables;
pub use quantizer::registry::{Loose, Registry, Stored};
pub use quantizer::save::{Borrower, exact_floats};
pub use quantizer::steps::Steps;
pub use run::{run_layer, run_norm};
pub use scatter::{ScatterRoutes, scatter_routes};
pub use shape::{by_head, spans};
pub use stopwatch::timed;
pub use storable::{Holder, Storable};
