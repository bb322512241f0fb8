//! The benchmark's rows of these models.

use anyhow::Result;
use quantlane_burn::Compiled;
use quantlane_integration::compare::{Case, Contender, Field, Group, Label, beside, models, ways};

use crate::candle::{self, Build, Subject};
use crate::from_onnx;

pub fn cases(group: Group) -> Vec<Case> {
    let row = |op, case: &str, through, peer, set_up: fn() -> Result<Field>| {
        Case::new(
            Label {
                op,
                case: case.into(),
                through,
                threads: 1,
                peer,
            },
            set_up,
        )
    };
    match group {
        Group::Unchanged => vec![
            row(
                "minilm from onnx",
                "128 tokens",
                "burn",
                "onnxruntime",
                minilm,
            ),
            row("bert", "128 tokens", "candle", "builtin", || {
                race(
                    candle::bert(&models::minilm_by_hand(128)?.0)?,
                    |model| &model.ours,
                    None,
                )
            }),
            row("llama", "prefill 128 tokens", "candle", "builtin", || {
                race(candle::llama(128)?, |model| &model.ours, None)
            }),
            row("resnet18", "1 photo", "candle", "by-hand", || {
                race(
                    candle::resnet()?,
                    |model| &model.ours,
                    Some(models::resnet18_by_hand("candle")?.2),
                )
            }),
            row("whisper-tiny", "1 clip", "candle", "builtin", || {
                race(candle::whisper(0)?, |model| &model.ours, None)
            }),
            row("bert edited", "128 tokens", "candle", "by-hand", || {
                let (ids, by_hand) = models::minilm_by_hand(128)?;
                race(candle::bert(&ids)?, |model| &model.edited, Some(by_hand))
            }),
            row("whisper-tiny edited", "1 clip", "candle", "builtin", || {
                race(candle::whisper(0)?, |model| &model.edited, None)
            }),
        ],
        _ => Vec::new(),
    }
}

/// One `copy` of the model in int8, beside `peer` or else the model on candle-nn.
fn race(subject: Subject, copy: fn(&Subject) -> &Build, peer: Option<Contender>) -> Result<Field> {
    let (theirs, (_, ours, float)) = (
        (subject.theirs)(subject.weights.clone())?,
        subject.quantized(copy(&subject))?,
    );
    let builtin = Contender::new("f32", move || Ok(theirs()?), subject.answer)?;
    let ours = Contender::new("quantlane", move || Ok(ours()?), subject.answer)?;
    Ok(beside(
        ours,
        (subject.answer)(float)?,
        builtin.answer()?.clone(),
        vec![peer.unwrap_or(builtin)],
    ))
}

fn minilm() -> Result<Field> {
    let (ids, theirs) = models::minilm_in_onnxruntime(128)?;
    let (model, text) = (from_onnx::minilm(), from_onnx::text(&ids));
    let expected = ways::from_burn(from_onnx::embed(&model, text.clone()))?;
    let mut ours = Compiled::new(from_onnx::constructed(model), from_onnx::embed, &text)?;
    let float = ways::from_burn(ours.forward(text.clone())?)?;
    ours.quantize()?;
    Ok(beside(
        ways::burn("quantlane", &text, move |text| Ok(ours.forward(text)?))?,
        float,
        expected,
        theirs,
    ))
}
