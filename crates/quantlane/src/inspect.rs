//! What tests need to see inside the kernels. Not part of the public API: it may change in any
//! release.

use crate::context::Context;
use crate::ops::conv2d::PackedFilters;
use crate::ops::matmul::PackedMatrix;

/// The context's instruction set as an older CPU runs it, if that takes other code.
pub fn on_older_cpu<'a>(cx: &Context<'a>) -> Option<Context<'a>> {
    cx.older()
}

/// The names of the tile that multiplies by `matrix`, and of the paths that it takes there.
pub fn matrix_paths(matrix: &PackedMatrix) -> Vec<&'static str> {
    distinct(|names| matrix.0.describe(names))
}

/// The name of the convolution's method, then those of its tile and its paths.
pub fn filter_paths(filters: &PackedFilters) -> Vec<&'static str> {
    distinct(|names| filters.0.describe(names))
}

fn distinct(describe: impl FnOnce(&mut Vec<&'static str>)) -> Vec<&'static str> {
    let (mut names, mut seen) = (Vec::new(), std::collections::HashSet::new());
    describe(&mut names);
    names.retain(|name| seen.insert(*name));
    names
}
