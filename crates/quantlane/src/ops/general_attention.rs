//! Attention with options: causal, cross, grouped, biased and scaled.

use crate::array::Array;
use crate::attention::{Call, Heads, Keys, Sequence, attend};
use crate::buffer::collected;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::gemm::MAX_DEPTH;
use crate::view::View;

const OP: &str = "attention";

/// The settings of [`attention`] and of a [`KvCache`](crate::KvCache).
///
/// ```
/// let options = quantlane::AttentionOptions::new(9).with_key_heads(3).with_causal(true);
/// assert_eq!(options.scale, None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionOptions {
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and values. Each serves `heads / key_heads` neighbouring query heads.
    pub key_heads: usize,
    /// Whether a query sees no key after its own. The last query's own key is the last one.
    pub causal: bool,
    /// The positive factor of the scores. By default it is `1 / sqrt(a head's depth)`.
    pub scale: Option<f32>,
    /// Whether both products are exact sums of bytes. That is two to three times as fast, and a cache takes about a
    /// quarter of the memory. The result is within about 2% on normal inputs, and as repeatable as in float.
    ///
    /// Each token's query, key and value become i8 with a scale of their own. If every query sees every key, keys and
    /// values are first centred on their means. Otherwise, and always in a [`KvCache`](crate::KvCache), queries and
    /// keys go through a Hadamard rotation. The softmax's terms, times their values' scales, become u8 relative to
    /// the greatest of each 64 keys.
    ///
    /// A query gives NaN if it, or a key, a value or a bias that it sees, is NaN or infinite. A bias of `-inf` hides
    /// its key, whatever that holds.
    pub integer: bool,
}

impl AttentionOptions {
    /// Refuses the shapes of `[q, k, v]`, the bias and the lengths that [`attention`] would.
    ///
    /// # Errors
    /// As that.
    pub fn check(
        self,
        shapes: [&[usize]; 3],
        bias: Option<&[usize]>,
        lengths: &[(usize, usize)],
    ) -> Result<()> {
        let blank = |shape: &[usize]| View::strided(&[0.0], 0, shape, &vec![0; shape.len()]);
        let [q, k, v] = shapes.map(blank);
        plan(
            [&q?, &k?, &v?],
            bias.map(blank).transpose()?.as_ref(),
            lengths,
            self,
        )
        .map(drop)
    }

    /// Plain attention with that many heads.
    pub const fn new(heads: usize) -> Self {
        Self {
            heads,
            key_heads: heads,
            causal: false,
            scale: None,
            integer: false,
        }
    }

    /// Sets [`key_heads`](Self::key_heads).
    #[must_use]
    pub const fn with_key_heads(self, key_heads: usize) -> Self {
        Self { key_heads, ..self }
    }

    /// Sets [`causal`](Self::causal).
    #[must_use]
    pub const fn with_causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Sets [`scale`](Self::scale).
    #[must_use]
    pub const fn with_scale(self, scale: f32) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// Sets [`integer`](Self::integer).
    #[must_use]
    pub const fn with_integer(self, integer: bool) -> Self {
        Self { integer, ..self }
    }

    /// Checks packed operands against each other. `longest` is the most queries and the most keys that
    /// a sequence has.
    pub(crate) fn packed<'a>(
        self,
        op: &'static str,
        [q, k, v]: [&View<'a, f32>; 3],
        bias: Option<&View<f32>>,
        longest: [usize; 2],
    ) -> Result<(Call<'a>, [Heads<'a>; 2])> {
        let (
            Self {
                heads, key_heads, ..
            },
            shapes,
        ) = (self, [q, k, v].map(View::shape));
        self.check_heads(op)?;
        let depth =
            |width: usize, heads| (width > 0 && width.is_multiple_of(heads)).then(|| width / heads);
        let depths = match shapes {
            [&[_, q], &[keys, k], &[values, v]] if keys == values => {
                [depth(q, heads), depth(k, key_heads), depth(v, key_heads)]
            }
            _ => [None; 3],
        };
        let ([Some(_), _, Some(value_depth)], true) = (depths, depths[0] == depths[1]) else {
            bail!(
                Shape,
                op,
                "q, k and v have shapes {shapes:?}, not [queries, {heads} * d], [keys, {key_heads} * d] and [keys, {key_heads} * e]"
            );
        };
        let (call, wanted) = (
            self.call(op, Heads::new(q, heads), value_depth)?,
            [heads, longest[0], longest[1]],
        );
        let fits = |shape: &[usize]| {
            shape.len() == 3
                && shape
                    .iter()
                    .zip(wanted)
                    .all(|(&len, to)| len == 1 || len == to)
        };
        if let Some(shape) = bias.map(View::shape).filter(|shape| !fits(shape)) {
            bail!(
                Shape,
                op,
                "the bias has shape {shape:?}, which does not broadcast to {wanted:?}"
            );
        }
        Ok((call, [k, v].map(|x| Heads::new(x, key_heads))))
    }

    fn check_heads(self, op: &'static str) -> Result<()> {
        let Self {
            heads, key_heads, ..
        } = self;
        if heads == 0 || !heads.is_multiple_of(key_heads) {
            bail!(
                Shape,
                op,
                "{heads} heads do not split among {key_heads} key heads"
            );
        }
        Ok(())
    }

    /// Checks the settings, for operands that fit them.
    pub(crate) fn call<'a>(
        self,
        op: &'static str,
        q: Heads<'a>,
        value_depth: usize,
    ) -> Result<Call<'a>> {
        self.check_heads(op)?;
        let (
            Self {
                heads,
                key_heads,
                integer,
                ..
            },
            depth,
        ) = (self, q.shape()[3]);
        let scale = self.scale.unwrap_or(1.0 / (depth.max(1) as f32).sqrt());
        if !(scale.is_normal() && scale > 0.0) {
            bail!(
                Argument,
                op,
                "the scale {scale:?} is not finite and positive"
            );
        }
        if integer && depth > MAX_DEPTH {
            bail!(
                Shape,
                op,
                "a head of depth {depth} is deeper than {MAX_DEPTH}, and may overflow"
            );
        }
        Ok(Call {
            op,
            q,
            key_heads,
            group: heads / key_heads,
            value_depth,
            scale,
            integer,
        })
    }
}

/// `softmax(scale * q · kᵀ + bias) · v`, for each head of each sequence.
///
/// | Operand | Shape |
/// |---|---|
/// | `q` | `[queries, heads * d]` |
/// | `k` | `[keys, key_heads * d]` |
/// | `v` | `[keys, key_heads * e]` |
/// | `bias` | `[heads, most queries, most keys]`, where any length may be 1 |
/// | The result | `[queries, heads * e]` |
///
/// The sequences follow each other with no padding, and `lengths` has the queries and the keys of
/// each. Each takes its bias from the start of both axes. A bias of `-inf` hides a key, and a query
/// with no key to see gives zeros.
///
/// A query's result has the same bits in any batch, on any CPU, and through a
/// [`KvCache`](crate::KvCache). Memory is linear in the length.
///
/// ```
/// use quantlane::{AttentionOptions, Context, View};
///
/// let zeros = View::new(&[0.0f32; 2], &[2, 1])?;
/// let v = View::new(&[1.0f32, 3.0], &[2, 1])?;
/// let causal = AttentionOptions::new(1).with_causal(true);
/// let y = quantlane::attention(&Context::new()?, &zeros, &zeros, &v, None, &[(2, 2)], causal)?;
/// assert_eq!(y.into_vec(), [1.0, 2.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the shapes do not fit the heads or `lengths`.
/// - [`Argument`](crate::ErrorKind::Argument) if the scale is not finite and positive.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn attention(
    cx: &Context,
    q: &View<f32>,
    k: &View<f32>,
    v: &View<f32>,
    bias: Option<&View<f32>>,
    lengths: &[(usize, usize)],
    options: AttentionOptions,
) -> Result<Array<f32>> {
    let (call, keys, sequences) = plan([q, k, v], bias, lengths, options)?;
    attend(
        cx,
        &call,
        Keys::Given(keys),
        &sequences,
        &[q.shape()[0], options.heads.saturating_mul(call.value_depth)],
    )
}

/// Makes every check of [`attention`].
fn plan<'a>(
    [q, k, v]: [&View<'a, f32>; 3],
    bias: Option<&View<'a, f32>>,
    lengths: &[(usize, usize)],
    options: AttentionOptions,
) -> Result<(Call<'a>, [Heads<'a>; 2], Vec<Sequence<'a>>)> {
    let longest = lengths.iter().fold([0, 0], |most, &(queries, keys)| {
        [queries.max(most[0]), keys.max(most[1])]
    });
    let (call, operands) = options.packed(OP, [q, k, v], bias, longest)?;
    let totals = lengths.iter().fold([0, 0], |sum, &(queries, keys)| {
        [sum[0] + queries as u128, sum[1] + keys as u128]
    });
    let rows = [q, k].map(|x| x.shape()[0] as u128);
    if totals != rows {
        bail!(
            Shape,
            OP,
            "lengths sum to {totals:?}, but q and k have {rows:?} rows"
        );
    }
    let mut end = (0, 0);
    let sequences = lengths.iter().map(|&(queries, keys)| {
        let start = end;
        end = (start.0 + queries, start.1 + keys);
        Sequence::new(start.0..end.0, start.1..end.1, options.causal, bias)
    });
    Ok((call, operands, collected(OP, sequences)?))
}
