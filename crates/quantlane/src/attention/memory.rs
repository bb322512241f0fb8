//! One head's keys and values, packed for either kernel.

use std::ops::Range;

use super::call::{Call, Sequence};
use super::heads::Heads;
use super::{float, integer};
use crate::context::Context;
use crate::error::Result;

/// Its layout is the same on every instruction set.
pub(crate) enum Memory {
    Float(float::Memory),
    Integer(integer::Memory),
}

/// Evaluates `$body` with `$own` as the memory of either kind.
macro_rules! either {
    ($memory:expr, $own:ident => $body:expr) => {
        match $memory {
            Memory::Float($own) => $body,
            Memory::Integer($own) => $body,
        }
    };
}

impl Memory {
    /// One with room for `tokens`.
    pub(crate) fn new(call: &Call, tokens: usize) -> Result<Self> {
        let depths = [call.q.depth(), call.value_depth];
        Ok(match call.integer {
            false => Self::Float(float::Memory::new(call.op, tokens, depths)?),
            true => Self::Integer(integer::Memory::new(call.op, tokens, depths)?),
        })
    }

    /// A copy with room for at least `tokens`.
    pub(crate) fn with_room(&self, op: &'static str, tokens: usize) -> Result<Self> {
        let tokens = tokens.max(self.room());
        Ok(match self {
            Self::Float(own) => Self::Float(own.with_room(op, tokens)?),
            Self::Integer(own) => Self::Integer(own.with_room(op, tokens)?),
        })
    }

    /// The tokens that there is room for.
    pub(crate) fn room(&self) -> usize {
        either!(self, own => own.room)
    }

    pub(crate) fn bytes(&self) -> usize {
        either!(self, own => own.bytes())
    }

    /// Holds all the keys and values of a `sequence` in that `head`, in place of any others.
    pub(crate) fn pack(
        &mut self,
        cx: &Context,
        operands: [Heads; 2],
        sequence: &Sequence,
        head: usize,
    ) {
        let (operands, len) = (
            operands.map(|x| x.from(sequence.batch, head, sequence.keys.start)),
            sequence.keys.len(),
        );
        if let Self::Integer(own) = self {
            own.centre(
                cx.level(),
                &operands,
                if sequence.is_dense() { len } else { 0 },
            );
        }
        self.append(cx, operands, 0..len);
    }

    /// Stores the first rows of `k` and `v` as these `tokens`, and keeps the earlier ones.
    pub(crate) fn append(&mut self, cx: &Context, operands: [Heads; 2], tokens: Range<usize>) {
        if !tokens.is_empty() {
            either!(self, own => own.append(cx.level(), &operands, tokens));
        }
    }
}
