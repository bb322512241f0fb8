//! A file from either framework loads in the other.

use std::fs;
use std::path::{Path, PathBuf};

use quantlane::{Activation, Conv2dOptions, ErrorKind, LayerOptions, QParams};

use super::{Image, Model, Spec, assert_identical};
use crate::burn::BurnImage;
use crate::candle::CandleImage;
use crate::host::DType::F32;

in_both_frameworks!(images: missing_and_truncated_files);

/// A path that no other test uses, whose file is removed on drop.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Self {
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let file = format!("{test}-{name}-{}.safetensors", std::process::id());
        Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(file))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn model<I: Image>() -> Model<I> {
    let params = QParams::u8(0.75, 9).unwrap();
    let window = Conv2dOptions::new()
        .with_padding([2; 4])
        .with_stride([2, 2])
        .with_dilation([2, 2])
        .with_groups(2);
    let options = LayerOptions::new()
        .with_activation(Activation::LeakyRelu(0.1))
        .with_output(params);
    let input = QParams::u8(0.25, 128).unwrap();
    Model {
        conv: I::layer(
            &Spec::conv([6, 2, 3, 3], window).with_norm(),
            options.with_input(input),
        )
        .unwrap(),
        linear: I::layer(&Spec::linear(5, 7), options).unwrap(),
        params,
        table: I::sample(F32, [2, 9, 6, 4], 0).permute([0, 3, 2, 1]),
        text: "cat\ndog".into(),
    }
}

fn outputs<I: Image>(model: &Model<I>) -> [I; 3] {
    let codes = model.table.forward_quantized(&model.conv).unwrap();
    let values = model.table.forward(&model.conv).unwrap();
    [
        codes.forward_quantized(&model.linear).unwrap(),
        values.forward(&model.linear).unwrap(),
        values,
    ]
}

fn assert_crosses<From: Image, To: Image>() {
    let (saved, file) = (model::<From>(), Scratch::new("saved"));
    From::save(&saved, &file.0).unwrap();
    let loaded = To::load(&file.0).unwrap();
    assert_eq!((loaded.params, &loaded.text), (saved.params, &saved.text));
    assert_identical(&loaded.table, &saved.table);
    for (found, expected) in outputs(&loaded).iter().zip(&outputs(&saved)) {
        assert_identical(found, expected);
    }

    let own = Scratch::new("own");
    To::save(&model(), &own.0).unwrap();
    assert!(
        fs::read(&own.0).unwrap() == fs::read(&file.0).unwrap(),
        "one float model gave two files"
    );
}

#[test]
fn from_candle_to_burn() {
    assert_crosses::<CandleImage, BurnImage>();
}

#[test]
fn from_burn_to_candle() {
    assert_crosses::<BurnImage, CandleImage>();
}

fn missing_and_truncated_files<I: Image>() {
    let file = Scratch::new("cut");
    let kind = || I::load(&file.0).err().map(|refusal| refusal.kind);
    assert_eq!(kind(), Some(ErrorKind::Io));
    I::save(&model(), &file.0).unwrap();
    let bytes = fs::read(&file.0).unwrap();
    fs::write(&file.0, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(kind(), Some(ErrorKind::Format));
}
