//! The drop-in layers' calls, on any [`Backend`](crate::Backend).

pub(crate) mod attention;
pub(crate) mod blocks;
pub(crate) mod cache;
pub(crate) mod feature_map;
pub(crate) mod forward;
pub(crate) mod joins;
pub(crate) mod pooling;
pub(crate) mod rope;
