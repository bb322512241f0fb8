//! The keys and values that every step of a decoder attends to.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::array::Array;
use crate::attention::{Call, Heads, Keys, Memory, Sequence, attend};
use crate::buffer::{collected, reserved};
use crate::context::Context;
use crate::error::Result;
use crate::ops::batched_attention::{AttentionMask, keys_by_head, with_sequences};
use crate::ops::general_attention::AttentionOptions;
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "CrossAttentionCache";

/// An encoder's keys and values, packed once as [`batched_attention`](crate::batched_attention) reads them fastest. Clones share them,
/// so each beam of a search may have one.
///
/// ```
/// use quantlane::{AttentionOptions, Context, CrossAttentionCache, View};
///
/// let (cx, k, v) = (Context::new()?, View::new(&[0.0f32; 2], &[1, 2, 1])?, View::new(&[1.0f32, 3.0], &[1, 2, 1])?);
/// let cache = CrossAttentionCache::new(&cx, &k, &v, AttentionOptions::new(1))?;
/// assert_eq!(cache.attend(&cx, &View::new(&[5.0f32; 3], &[3, 1, 1])?, None)?.into_vec(), [2.0; 3]);
/// # Ok::<(), quantlane::Error>(())
/// ```
#[derive(Clone)]
pub struct CrossAttentionCache {
    held: Arc<Held>,
    options: AttentionOptions,
}

struct Held {
    /// The keys and the values, as they were given. Another mask may need them packed anew.
    operands: [Array<f32>; 2],
    /// What the last call's sequences needed.
    packed: Mutex<Vec<(Part, Arc<[Memory]>)>>,
}

/// An entry of the batch, some of its keys, and whether every query sees them all.
type Part = (usize, Range<usize>, bool);

impl CrossAttentionCache {
    /// One that holds a copy of `k` and `v`.
    ///
    /// # Errors
    /// As [`batched_attention`](crate::batched_attention).
    pub fn new(
        cx: &Context,
        k: &View<f32>,
        v: &View<f32>,
        options: AttentionOptions,
    ) -> Result<Self> {
        keys_by_head([k, v], options)?;
        let [k, v] = [k, v].map(|x| Array::new(to_vec(cx, OP, x)?, x.shape()));
        Ok(Self {
            held: Arc::new(Held {
                operands: [k?, v?],
                packed: Mutex::default(),
            }),
            options,
        })
    }

    /// [`batched_attention`](crate::batched_attention) of `q` to what it holds, with the same bits.
    ///
    /// # Errors
    /// As that.
    pub fn attend(
        &self,
        cx: &Context,
        q: &View<f32>,
        mask: Option<&AttentionMask<View<u8>, View<f32>>>,
    ) -> Result<Array<f32>> {
        let operands = self
            .held
            .operands
            .each_ref()
            .map(|x| Heads::new(&x.view(), self.options.key_heads));
        with_sequences(
            cx,
            (q, operands),
            mask,
            self.options,
            |call, sequences, shape| {
                let (known, mut needed) = (
                    self.packed().clone(),
                    reserved::<(Part, Arc<[Memory]>)>(OP, sequences.len())?,
                );
                for sequence in sequences {
                    let part = (
                        sequence.batch % operands[0].shape()[0],
                        sequence.keys.clone(),
                        sequence.is_dense(),
                    );
                    let found = known
                        .iter()
                        .chain(&needed)
                        .find(|other| other.0 == part)
                        .map(|found| found.1.clone());
                    needed.push((
                        part,
                        found.map_or_else(|| pack(cx, call, operands, sequence), Ok)?,
                    ));
                }
                self.packed().clone_from(&needed);
                attend(
                    cx,
                    call,
                    Keys::Packed(&collected(OP, needed.iter().map(|own| &own.1[..]))?),
                    sequences,
                    shape,
                )
            },
        )
    }

    fn packed(&self) -> MutexGuard<'_, Vec<(Part, Arc<[Memory]>)>> {
        self.held
            .packed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The options that it was made with.
    pub fn options(&self) -> AttentionOptions {
        self.options
    }

    /// The memory that it takes.
    pub fn size_in_bytes(&self) -> usize {
        let mut packed = self.packed().clone();
        packed.dedup_by(|a, b| a.0 == b.0);
        let floats: usize = self
            .held
            .operands
            .iter()
            .map(|x| x.shape().iter().product::<usize>())
            .sum();
        floats * size_of::<f32>()
            + packed
                .iter()
                .flat_map(|own| own.1.iter())
                .map(Memory::bytes)
                .sum::<usize>()
    }
}

/// Each key head of a `sequence`.
fn pack(
    cx: &Context,
    call: &Call,
    operands: [Heads; 2],
    sequence: &Sequence,
) -> Result<Arc<[Memory]>> {
    let mut heads = reserved(OP, call.key_heads)?;
    for _ in 0..call.key_heads {
        heads.push(Memory::new(call, sequence.keys.len())?);
    }
    let workers = cx.workers_for(heads.iter().map(Memory::bytes).sum());
    cx.try_share_chunks(workers, &mut heads, 1, |head, memory| {
        memory[0].pack(&cx.alone(), operands, sequence, head);
        Ok(())
    })?;
    Ok(heads.into())
}

impl fmt::Debug for CrossAttentionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("shape", &self.held.operands[0].shape())
            .field("options", &self.options)
            .finish()
    }
}
