//! The benchmark's rows of these models.

use std::cell::RefCell;

use anyhow::Result;
use candle_core::{Device, Tensor};
use quantlane_burn::Compiled;
use quantlane_integration::compare::{
    Case, Contender, Field, Group, Label, Server, beside, models, ways,
};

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
        Group::MoreModels => vec![row(
            "whisper-tiny edited",
            "1 clip",
            "candle",
            "ctranslate2",
            || {
                race(
                    candle::whisper(0)?,
                    |model| &model.edited,
                    Some(ctranslate2()?),
                )
            },
        )],
        _ => Vec::new(),
    }
}

/// One `copy` of the model in int8, beside `peer` or else the model on candle-nn.
fn race(subject: Subject, copy: fn(&Subject) -> &Build, peer: Option<Contender>) -> Result<Field> {
    let (theirs, (_, ours, _)) = (
        (subject.theirs)(subject.weights.clone())?,
        subject.quantized(copy(&subject))?,
    );
    // An edit may ask for attention in integers from the start, so this is the model that it was made in.
    let float = (subject.ours)(subject.weights.clone())?()?;
    let builtin = Contender::new("f32", move || Ok(theirs()?), subject.answer)?;
    let ours = Contender::new("quantlane", move || Ok(ours()?), subject.answer)?;
    Ok(beside(
        ours,
        (subject.answer)(float)?,
        builtin.answer()?.clone(),
        vec![peer.unwrap_or(builtin)],
    ))
}

fn ctranslate2() -> Result<Contender> {
    let (path, mel) = (
        crate::generated("spectrogram.f32"),
        candle::spectrogram(0)?.flatten_all()?.to_vec1::<f32>()?,
    );
    std::fs::write(
        &path,
        Vec::from_iter(mel.into_iter().flat_map(f32::to_ne_bytes)),
    )?;
    let mut peer = Server::start("compare_whisper.py", "whisper-tiny.ct2", 1, path)?;
    let (logits, peer) = (
        Tensor::from_vec(peer.logits()?, ((), candle::WHISPER_WORDS), &Device::Cpu)?,
        RefCell::new(peer),
    );
    Contender::new(
        "int8",
        move || peer.borrow_mut().run(),
        |()| candle::centred(logits),
    )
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
