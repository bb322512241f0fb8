//! Self-attention over sequences that are packed with no padding.

use std::sync::Mutex;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use crate::buffer::{Buffer, zeros};
use crate::error::{Result, bail};
use crate::layout::{Layout, Order};
use crate::simd::{BLOCK, Block, dispatch, four, load, round_to_i32, store};
use crate::{Array, Context, View, ViewMut, strided};

const OP: &str = "self_attention";

/// The queries that run together: twelve sums, which leaves AVX2 just enough registers.
const ROWS: usize = 3;

/// `softmax(q · kᵀ / sqrt(d)) · v`, for each head of each sequence.
///
/// All three operands, and the result, are `[tokens, heads * d]`. The sequences follow each other
/// along the first axis, with the given `lengths`. A token attends to all of its own sequence and
/// to nothing else, so a sequence's result has the same bits in any batch, and on any CPU.
///
/// ```
/// use quantlane::{Context, View};
///
/// let zeros = View::new(&[0.0f32; 3], &[3, 1])?;
/// let v = View::new(&[1.0f32, 3.0, 7.0], &[3, 1])?;
/// let y = quantlane::self_attention(&Context::new()?, &zeros, &zeros, &v, 1, &[2, 1])?;
/// assert_eq!(y.into_vec(), [2.0, 2.0, 7.0]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if the operands are not matrices of one shape, `heads` does
/// not divide their width, or `lengths` does not sum to their height.
/// [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn self_attention(
    cx: &Context,
    q: &View<f32>,
    k: &View<f32>,
    v: &View<f32>,
    heads: usize,
    lengths: &[usize],
) -> Result<Array<f32>> {
    let shapes = [q, k, v].map(View::shape);
    let (&[tokens, width], true) = (shapes[0], shapes[0] == shapes[1] && shapes[0] == shapes[2])
    else {
        bail!(
            Shape,
            OP,
            "q, k and v have shapes {shapes:?}, not one [tokens, width]"
        );
    };
    if heads == 0 || !width.is_multiple_of(heads) {
        bail!(
            Shape,
            OP,
            "a width of {width} does not split into {heads} heads"
        );
    }
    let total: u128 = lengths.iter().map(|&len| len as u128).sum();
    if total != tokens as u128 {
        bail!(
            Shape,
            OP,
            "lengths sum to {total}, but q has {tokens} tokens"
        );
    }
    let layout = Layout::dense(OP, &[tokens, width], Order::RowMajor)?;
    let mut values = zeros(OP, layout.len())?;
    if values.is_empty() {
        return Ok(Array::from_parts(values, layout));
    }

    let mut end = 0;
    let sequences = lengths.iter().filter(|&&len| len > 0).map(|&len| {
        end += len;
        (end - len, len)
    });
    let (sequences, depth) = (Vec::from_iter(sequences), width / heads);
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let (out, status) = (Mutex::new(&mut values), Mutex::new(Ok(())));
    let workers = cx.workers_for(layout.len().saturating_mul(2 * longest));
    cx.share(workers, sequences.len() * heads, &|mut tasks| {
        let result = Head::new(longest, depth).and_then(|mut head| {
            tasks.try_for_each(|task| {
                let ((first, len), column) = (sequences[task / heads], task % heads * depth);
                head.load(&cx.alone(), [q, k, v], (first, len), column)?;
                dispatch!(cx.level(), simd => head.attend(simd, len));
                let mut out = out.lock().expect("no task panics");
                let rows = out[first * width..]
                    .chunks_mut(width)
                    .zip(head.q.chunks(head.pitch));
                rows.take(len)
                    .for_each(|(out, row)| out[column..][..depth].copy_from_slice(&row[..depth]));
                Ok(())
            })
        });
        if result.is_err() {
            *status.lock().expect("no task panics") = result;
        }
    });
    status.into_inner().expect("no task panics")?;
    Ok(Array::from_parts(values, layout))
}

/// One head of one sequence, in rows that are padded to whole blocks. Padding holds leftovers,
/// which reach only padding of the results.
struct Head {
    depth: usize,
    pitch: usize,
    /// `[token][pitch]`. Each query is replaced by its result.
    q: Buffer<f32>,
    /// `[depth][token]`.
    k: Buffer<f32>,
    /// `[token][pitch]`.
    v: Buffer<f32>,
    /// `[ROWS][token]`.
    scores: Buffer<f32>,
}

impl Head {
    fn new(tokens: usize, depth: usize) -> Result<Self> {
        let (pitch, padded) = (
            depth.next_multiple_of(BLOCK),
            tokens.next_multiple_of(BLOCK),
        );
        Ok(Self {
            depth,
            pitch,
            q: Buffer::try_new(OP, &[tokens.next_multiple_of(ROWS), pitch])?,
            k: Buffer::try_new(OP, &[depth, padded])?,
            v: Buffer::try_new(OP, &[tokens, pitch])?,
            scores: Buffer::try_new(OP, &[ROWS, padded])?,
        })
    }

    fn load(
        &mut self,
        cx: &Context,
        [q, k, v]: [&View<f32>; 3],
        (first, len): (usize, usize),
        column: usize,
    ) -> Result<()> {
        let (by_token, by_depth) = (
            [self.pitch as isize, 1],
            [1, len.next_multiple_of(BLOCK) as isize],
        );
        for (from, to, strides) in [
            (q, &mut self.q, by_token),
            (k, &mut self.k, by_depth),
            (v, &mut self.v, by_token),
        ] {
            let (data, layout) = from.parts();
            let part = layout.narrow(0, first, len).narrow(1, column, self.depth);
            let from = View::strided(data, part.offset, &part.shape, &part.strides)?;
            strided::copy(
                cx,
                OP,
                from.source(),
                &mut ViewMut::strided(to, 0, &part.shape, &strides)?,
            )?;
        }
        Ok(())
    }

    #[inline(always)]
    fn attend<S: Simd>(&mut self, simd: S, len: usize) {
        let (depth, pitch, padded) = (self.depth, self.pitch, len.next_multiple_of(BLOCK));
        let scores = &mut self.scores[..ROWS * padded];
        for queries in self.q.chunks_mut(ROWS * pitch).take(len.div_ceil(ROWS)) {
            multiply(
                simd,
                queries,
                depth,
                &self.k,
                scores,
                [1.0 / (depth as f32).sqrt(); ROWS],
            );
            let mut factors = [0.0; ROWS];
            for (factor, scores) in factors.iter_mut().zip(scores.chunks_mut(padded)) {
                scores[len..].fill(f32::NEG_INFINITY);
                *factor = 1.0 / exponentiate(simd, scores.as_chunks_mut().0);
            }
            multiply(simd, scores, len, &self.v, queries, factors);
        }
    }
}

/// Sets the [`ROWS`] rows of `out` to their factors times `a · b`, which is `depth` deep. The rows
/// of `b` are as long as those of `out`: whole blocks.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    a: &[f32],
    depth: usize,
    b: &[f32],
    out: &mut [f32],
    factors: [f32; ROWS],
) {
    let (a_pitch, blocks) = (a.len() / ROWS, out.len() / ROWS / BLOCK);
    let (a0, a1, a2) = (
        &a[..depth],
        &a[a_pitch..][..depth],
        &a[2 * a_pitch..][..depth],
    );
    let (b, out) = (b.as_chunks::<BLOCK>().0, out.as_chunks_mut::<BLOCK>().0);
    for block in 0..blocks {
        let mut sums = [[f32x8::splat(simd, 0.0); 4]; ROWS];
        for k in 0..depth {
            let (b, a) = (&b[k * blocks + block], [a0[k], a1[k], a2[k]]);
            let _ = four!(|i| {
                let b: f32x8<S> = load(simd, b, i);
                for (sums, a) in sums.iter_mut().zip(a) {
                    sums[i] = b.mul_add_precise(a, sums[i]);
                }
            });
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let _ = four!(|i| store(sums[i] * factors[row], &mut out[row * blocks + block], i));
        }
    }
}

/// Replaces each score with `exp(score - the greatest)`, and returns their sum. A NaN makes the sum
/// NaN, whatever `max` made of it.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [Block<f32>]) -> f32 {
    let mut max = f32x8::splat(simd, f32::NEG_INFINITY);
    for block in scores.iter() {
        let x: [f32x8<S>; 4] = four!(|i| load(simd, block, i));
        max = max.max(x[0].max(x[1]).max(x[2].max(x[3])));
    }
    let (max, mut sum) = (max.reduce_max(), f32x8::splat(simd, 0.0));
    for block in scores {
        let e = four!(|i| exp(simd, load::<S, f32x8<S>>(simd, block, i) - max));
        let _ = four!(|i| store(e[i], block, i));
        sum += (e[0] + e[1]) + (e[2] + e[3]);
    }
    sum.reduce_sum()
}

/// `exp(x)` for `x <= 0`, as a power of two times Taylor's series of the rest. It is 0 below -60:
/// that is nothing beside the greatest score's 1, and keeps slow subnormals out of the products.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: f32x8<S>) -> f32x8<S> {
    let twos = round_to_i32(simd, (x * std::f32::consts::LOG2_E).max(-126.0));
    let rest = twos
        .to_float::<f32x8<S>>()
        .mul_add_precise(-std::f32::consts::LN_2, x);
    let mut series = f32x8::splat(simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add_precise(rest, coefficient);
    }
    let power: i32x8<S> = (twos + 127) << 23;
    x.simd_lt(-60.0).select(
        f32x8::splat(simd, 0.0),
        series * power.bitcast::<f32x8<S>>(),
    )
}
