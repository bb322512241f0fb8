//! One layer of a model: what it is, the forms that it runs in, and how a file holds it.

pub(crate) mod build;
pub(crate) mod float;
pub(crate) mod identity;
pub(crate) mod kernel;
pub(crate) mod observer;
pub(crate) mod profile;
pub(crate) mod snapshot;
pub(crate) mod spec;
pub(crate) mod state;
pub(crate) mod store;
pub(crate) mod table;
