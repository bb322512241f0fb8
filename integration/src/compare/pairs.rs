//! The rows of the operations that transformers and mobile networks need.

use crate::pairs::{Call, Op, Output, Pair, Size, in_burn, in_candle};
use anyhow::{Error, Result};

use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::{Case, Contender, Field, Label};

/// SmolLM2-135M's widths, and a feature map of MobileNetV3.
const SIZE: Size = Size {
    tokens: 256,
    heads: 9,
    key_heads: 3,
    depth: 64,
    images: [1, 144, 56, 56],
};

pub fn cases() -> Vec<Case> {
    let frameworks = [("candle", in_candle as fn(_, _) -> _), ("burn", in_burn)];
    let rows = |op: Op| {
        frameworks.map(|(through, make)| {
            let (name, case) = op.label(SIZE);
            let label = Label {
                op: name,
                case,
                through,
                threads: 1,
                peer: "builtin",
            };
            Case::new(label, move || {
                let Pair { ours, builtin } = make(op, SIZE).map_err(Error::from_boxed)?;
                Ok(Field::new(
                    contender("quantlane", ours)?,
                    vec![contender("f32", builtin)?],
                    Tolerance::Absolute(op.tolerance()),
                ))
            })
        })
    };
    Op::all().into_iter().flat_map(rows).collect()
}

fn contender(way: &'static str, call: Call) -> Result<Contender> {
    let export = |output: Box<dyn Output>| {
        let (shape, values) = output.read().map_err(Error::from_boxed)?;
        Ok(Answer::new(&shape, &values))
    };
    Contender::new(way, move || call().map_err(Error::from_boxed), export)
}
