//! Rotary position embeddings.

use std::sync::Arc;

use crate::array::Array;
use crate::buffer::zeroed;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::simd::dispatch;
use crate::simd::math::{cos_sin, fractional_power};
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "rope";

/// Past this, f32 no longer tells one position from the next.
const MAX_POSITIONS: usize = 1 << 24;

/// With [`MAX_POSITIONS`], this keeps angles in the range of [`cos_sin`].
const MAX_FREQUENCY: f32 = 64.0;

/// Far above any model's, which is 64 to 512.
const MAX_DEPTH: usize = 1 << 16;

/// How [`rope`] turns a head: one frequency for each pair of its values. Clones share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    frequencies: Arc<[f32]>,
    pub(crate) interleaved: bool,
}

impl Rope {
    /// For heads of `depth` values, whose pair `i` turns by `base^(-2i / depth)` with each position.
    /// A pair is a value in the first half and its like in the second, as in transformers.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) unless `depth` is even and from 2 to 65,536, and
    /// [`Argument`](crate::ErrorKind::Argument) unless `base` is finite and at least 1.
    pub fn new(depth: usize, base: f64) -> Result<Self> {
        check_depth(depth)?;
        if !(1.0..=f64::from(f32::MAX)).contains(&base) {
            bail!(Argument, OP, "the base {base:?} is below 1 or not finite");
        }
        let frequency = |pair| 1.0 / fractional_power(base, 2 * pair, depth) as f32;
        Self::from_frequencies(&Vec::from_iter((0..depth / 2).map(frequency)))
    }

    /// For a model that scales its frequencies, which are in radians for each position.
    ///
    /// # Errors
    /// As [`new`](Self::new) for twice their number, and [`Argument`](crate::ErrorKind::Argument)
    /// unless each is from 0 to 64.
    pub fn from_frequencies(frequencies: &[f32]) -> Result<Self> {
        check_depth(2 * frequencies.len())?;
        if let Some(bad) = frequencies
            .iter()
            .find(|f| !(0.0..=MAX_FREQUENCY).contains(*f))
        {
            bail!(
                Argument,
                OP,
                "the frequency {bad:?} is not from 0 to {MAX_FREQUENCY}"
            );
        }
        Ok(Self {
            frequencies: frequencies.into(),
            interleaved: false,
        })
    }

    /// Whether a pair is two neighbours, as in GPT-J, and not one value from each half.
    #[must_use]
    pub fn with_interleaved(self, interleaved: bool) -> Self {
        Self {
            interleaved,
            ..self
        }
    }

    /// The frequency of each pair.
    pub fn frequencies(&self) -> &[f32] {
        &self.frequencies
    }

    /// Whether a pair is two neighbours.
    pub fn is_interleaved(&self) -> bool {
        self.interleaved
    }

    /// Turns each head of a token's `row`. `turns` is room for a cosine and a sine for each pair.
    #[inline(always)]
    fn turn(&self, row: &mut [f32], position: f32, turns: &mut [f32]) {
        let pairs = self.frequencies.len();
        let (cos, sin) = turns.split_at_mut(pairs);
        for ((cos, sin), frequency) in cos.iter_mut().zip(&mut *sin).zip(&*self.frequencies) {
            (*cos, *sin) = cos_sin(position * frequency);
        }
        for head in row.chunks_exact_mut(2 * pairs) {
            if self.interleaved {
                for (([a, b], &cos), &sin) in
                    head.as_chunks_mut().0.iter_mut().zip(&*cos).zip(&*sin)
                {
                    (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
                }
            } else {
                let (first, second) = head.split_at_mut(pairs);
                for (((a, b), &cos), &sin) in first.iter_mut().zip(second).zip(&*cos).zip(&*sin) {
                    (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
                }
            }
        }
    }
}

fn check_depth(depth: usize) -> Result<()> {
    if !(depth.is_multiple_of(2) && (2..=MAX_DEPTH).contains(&depth)) {
        bail!(
            Shape,
            OP,
            "a head's depth of {depth} is not even and from 2 to {MAX_DEPTH}"
        );
    }
    Ok(())
}

/// Turns each pair `(a, b)` of each head into `(a cos - b sin, a sin + b cos)`.
///
/// `x` is `[tokens, heads * depth]`, and its first token has the position `start`. The angle is
/// `position * frequency` in f32. Its cosine and sine have the same bits on every CPU.
///
/// ```
/// use quantlane::{Context, Rope, View};
///
/// let x = View::new(&[1.0f32, 0.0, 1.0, 0.0], &[2, 2])?;
/// let y = quantlane::rope(&Context::new()?, &x, &Rope::new(2, 10_000.0)?, 0)?;
/// assert_eq!(y.into_vec(), [1.0, 0.0, 0.540_302_3, 0.841_470_96]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) unless `x` is a matrix of whole heads.
/// - [`Argument`](crate::ErrorKind::Argument) if a position is 2^24 or more.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn rope(cx: &Context, x: &View<f32>, rope: &Rope, start: usize) -> Result<Array<f32>> {
    let depth = 2 * rope.frequencies.len();
    let (tokens, width) = match *x.shape() {
        [tokens, width] if width.is_multiple_of(depth) => (tokens, width),
        ref shape => bail!(
            Shape,
            OP,
            "x has shape {shape:?}, not [tokens, heads * {depth}]"
        ),
    };
    if start.saturating_add(tokens) > MAX_POSITIONS {
        bail!(
            Argument,
            OP,
            "{tokens} tokens from position {start} reach past 2^24"
        );
    }
    let mut data = to_vec(cx, OP, x)?;
    if width > 0 {
        let (workers, rows) = (
            cx.workers_for(data.len().saturating_mul(8)),
            8192usize.div_ceil(width),
        );
        cx.try_share_chunks(workers, &mut data, rows * width, |task, part| {
            let mut turns = zeroed(OP, depth)?;
            dispatch!(cx.level(), _simd => {
                for (token, row) in (start + task * rows..).zip(part.chunks_exact_mut(width)) {
                    rope.turn(row, token as f32, &mut turns);
                }
            });
            Ok(())
        })?;
    }
    let layout = Layout::covering(OP, data.len(), x.shape())?;
    Ok(Array::from_parts(data, layout))
}
