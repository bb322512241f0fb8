//! What the gradient of a scatter needs to know.

use std::collections::HashSet;

use quantlane::{Context, Index, Result, ScatterMode, View};

use crate::error::reserved;

/// Where each update of a scatter went.
#[derive(Clone, Debug)]
pub struct ScatterRoutes {
    /// Each update's slice, counted from the start.
    pub slices: Vec<i64>,
    /// For each update, 1 if it reaches the result and 0 if a later one overwrites it.
    pub survives: Vec<u8>,
}

/// The routes of a scatter that has run, by `index` along an axis of `len` slices.
///
/// # Errors
/// If there is no memory for them.
pub fn scatter_routes<I: Index + Into<i64>>(
    cx: &Context,
    index: &View<I>,
    len: usize,
    mode: ScatterMode,
) -> Result<ScatterRoutes> {
    let index = index.to_vec(cx)?;
    let (mut slices, mut survives) = (
        reserved("scatter", index.len())?,
        reserved("scatter", index.len())?,
    );
    slices.extend(
        index
            .into_iter()
            .map(Into::into)
            .map(|i: i64| if i < 0 { i + len as i64 } else { i }),
    );
    survives.resize(slices.len(), 1);
    if mode == ScatterMode::Overwrite {
        let mut later = HashSet::new();
        for (slice, survives) in slices.iter().zip(&mut survives).rev() {
            *survives = u8::from(later.insert(slice));
        }
    }
    Ok(ScatterRoutes { slices, survives })
}
