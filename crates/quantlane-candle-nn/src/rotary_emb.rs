//! Rotary positions.

use candle_core::{D, Result, Tensor};
pub use candle_nn::rotary_emb::*;

use crate::inference::is_ours;

type Theirs = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// As [`candle_nn::rotary_emb::rope`].
pub fn rope(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    turn(x, [cos, sin], 2, false, candle_nn::rotary_emb::rope)
}

/// As [`candle_nn::rotary_emb::rope_i`].
pub fn rope_i(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    turn(x, [cos, sin], 2, true, candle_nn::rotary_emb::rope_i)
}

/// As [`candle_nn::rotary_emb::rope_thd`].
pub fn rope_thd(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    turn(x, [cos, sin], 1, false, candle_nn::rotary_emb::rope_thd)
}

/// The tokens are `axis` of `x`. A table is `[tokens, pairs]` or `[batch, tokens, pairs]`, and may have more tokens.
fn turn(
    x: &Tensor,
    [cos, sin]: [&Tensor; 2],
    axis: usize,
    interleaved: bool,
    theirs: Theirs,
) -> Result<Tensor> {
    let fits = |table: &Tensor| match (x.dims(), table.dims()) {
        (shape @ &[batch, _, _, depth], &[ref outer @ .., tokens, pairs]) => {
            (outer.is_empty() || outer == [batch]) && tokens >= shape[axis] && 2 * pairs == depth
        }
        _ => false,
    };
    if !(is_ours(&[x, cos, sin]) && fits(cos) && fits(sin) && cos.rank() == sin.rank()) {
        return theirs(x, cos, sin);
    }
    let [cos, sin] = [cos, sin].map(|table| {
        let table = table.narrow(D::Minus2, 0, x.dim(axis)?)?;
        if table.rank() == 2 {
            table.unsqueeze(0)?.unsqueeze(3 - axis)
        } else {
            table.unsqueeze(3 - axis)
        }
    });
    quantlane_candle::rope_with_tables(x, &cos?, &sin?, interleaved)
}
