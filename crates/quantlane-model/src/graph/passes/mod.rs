//! The passes, one to a file.
//!
//! Each matches a pattern backwards from its last node, and gives that node a shorter way to the same value. A
//! fusion needs the values inside it to have no other reader, or they would be computed twice.

mod activations;
mod attention;
mod constants;
mod epilogue;
mod gates;
mod hoist;
mod images;
mod layers;
mod matching;
mod merge;
mod norms;
mod recurrent;
mod rotary;
mod views;

use quantlane::Result;

use super::ir::Graph;
use super::library::Library;
use super::runtime::Runtime;

/// Leaves `g` sorted.
pub(crate) fn optimize<R: Runtime>(g: &mut Graph<R>, library: &mut Library<R>) -> Result<()> {
    g.sort();
    views::simplify(g);
    constants::fold(g, library)?;

    // What has no weights, however it was spelt.
    g.rewrite(|g, v| {
        activations::recognize(g, v)
            .or_else(|| norms::recognize(g, v))
            .or_else(|| rotary::recognize(g, v))
    });
    views::simplify(g);
    attention::recognize_all(g);
    views::simplify(g);
    g.rewrite(attention::share_key_heads);

    layers::recognize_all(g, library);
    g.rewrite(recurrent::recognize);
    views::simplify(g);
    hoist::hoist(g);
    images::recognize_all(g);
    // Before the epilogue takes its activation, so that the two layers of a gate can merge.
    g.rewrite(gates::recognize);
    g.rewrite(epilogue::fuse);
    merge::merge(g, library);

    views::simplify(g);
    constants::fold(g, library)
}
