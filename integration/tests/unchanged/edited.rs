//! A file whose record of its model has been edited is refused, or runs and saves again. Nothing panics.
//!
//! The kernel crate's fuzzer cannot reach that record, which only the adapters read.

use fastrand::Rng;
use quantlane::ModelFile;
use quantlane_burn::Compiled;
use quantlane_candle::Quantizer;
use quantlane_integration::Result;
use quantlane_integration::stock::{Llama, UNet, floats};
use serde_json::{Value, json};

use crate::released::{in_candle, prompt, released};

/// The JSON pointer of each value within `value`.
fn pointers(value: &Value, pointer: &str, all: &mut Vec<String>) {
    let children = match value {
        Value::Array(items) => Vec::from_iter((0..).map(|i| i.to_string()).zip(items)),
        Value::Object(fields) => Vec::from_iter(fields.keys().cloned().zip(fields.values())),
        _ => return,
    };
    for (key, child) in children {
        let pointer = format!("{pointer}/{key}");
        pointers(child, &pointer, all);
        all.push(pointer);
    }
}

/// Every field of `docs/file-format.md` that a record may lack, with a value that parses.
fn optional_fields(name: &str) -> Value {
    json!({
        "activation": "relu",
        "adds_shortcut": true,
        "builder": { "dtype": "f16", "contains": { name: [false] }, "missing": [name] },
        "dtype": "bf16",
        "entry": name,
        "origin": { "sources": [name], "sketch": ([[1.0; 16]; 2]) },
        "parts": [1, 2],
        "tensors": { name: { "dtype": "f64", "entry": name } },
    })
}

/// Changes one value, mostly to one that still parses. Gives its pointer.
fn edit(record: &mut Value, rng: &mut Rng) -> String {
    let mut all = Vec::new();
    pointers(record, "", &mut all);
    let pointer = rng
        .choice(
            all.iter()
                .map(String::as_str)
                .chain([""])
                .collect::<Vec<_>>(),
        )
        .unwrap();
    let key = |pointer: &str| pointer.rsplit('/').next().map(String::from);
    let kin = Vec::from_iter(all.iter().filter(|other| key(other) == key(pointer)));
    let kin = rng.choice(kin).and_then(|kin| record.pointer(kin)).cloned();
    let name = rng
        .choice(&all)
        .and_then(|any| key(any))
        .unwrap_or_default();
    match (record.pointer_mut(pointer).unwrap(), rng.u8(..4)) {
        (value, 0) => *value = kin.unwrap_or_default(),
        (value @ Value::Number(_), _) => {
            let old = value.as_i64().unwrap_or_default();
            let near = [
                old.wrapping_sub(1),
                old.wrapping_add(1),
                old.wrapping_mul(2),
                old.wrapping_neg(),
            ];
            let far = json!([0, 1, 1u64 << 31, 1u64 << 32, i64::MIN, i64::MAX, u64::MAX]);
            *value = if rng.bool() {
                near[rng.usize(..4)].into()
            } else {
                far[rng.usize(..7)].clone()
            };
        }
        (Value::Array(items), kind) if !items.is_empty() => {
            let (i, j) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match kind {
                1 => drop(items.remove(i)),
                2 => items.insert(i, items[j].clone()),
                _ => items.swap(i, j),
            }
        }
        (Value::Object(fields), 1) => fields.retain(|_, _| rng.u8(..4) > 0),
        (Value::Object(fields), _) => {
            let optional = optional_fields(&name);
            let (key, value) = rng.choice(optional.as_object().unwrap()).unwrap();
            fields.insert(key.clone(), value.clone());
        }
        (Value::Bool(flag), _) => *flag ^= true,
        (value, _) => {
            let words = [
                "",
                &name,
                "linear",
                "table",
                "sum",
                "cat",
                "f16",
                "bool",
                "gelu",
                "leaky_relu NaN",
            ];
            *value = rng.choice(words).into();
        }
    }
    pointer.into()
}

/// Edits the released file `name` over and over, and hands each result to `run`.
fn survives_edits(name: &str, run: impl Fn(ModelFile) -> Result<()>) -> Result<()> {
    let count = std::env::var("QUANTLANE_TEST_EDITS").map_or(Ok(300), |count| count.parse())?;
    let (file, _) = released::<ModelFile>(name)?;
    let original: Value = serde_json::from_str(file.model_json().unwrap())?;
    let (mut ran, mut panicked) = (0, Vec::new());
    for seed in 0..count {
        let (rng, mut record, mut file) =
            (&mut Rng::with_seed(seed), original.clone(), file.clone());
        let edits = Vec::from_iter((0..=seed % 3 / 2).map(|_| edit(&mut record, rng)));
        let run = std::panic::AssertUnwindSafe(|| {
            file.set_model_json(record.to_string())?;
            run(file)
        });
        match std::panic::catch_unwind(run) {
            Ok(result) => ran += u64::from(result.is_ok()),
            Err(_) => panicked.push(format!("seed {seed}, at {edits:?}")),
        }
    }
    assert!(panicked.is_empty(), "{panicked:#?}");
    assert!((1..count).contains(&ran), "{ran} of {count} ran");
    Ok(())
}

#[test]
fn a_compiled_unet() -> Result<()> {
    let net = UNet::new(4);
    survives_edits("unet", |file| {
        let model = Compiled::load_file(file.into(), net.clone(), UNet::forward)?;
        model.forward(floats([1, 3, 8, 8], 0))?;
        Ok(model.to_file().map(drop)?)
    })
}

#[test]
fn a_compiled_llama() -> Result<()> {
    let net = Llama::new(&burn::tensor::Device::flex());
    survives_edits("llama", |file| {
        let model = Compiled::load_file(file.into(), net.clone(), Llama::forward)?;
        model.forward(prompt())?;
        Ok(model.to_file().map(drop)?)
    })
}

#[test]
fn a_model_on_the_stand_in() -> Result<()> {
    survives_edits("candle", |file| {
        let mut quantizer = Quantizer::new();
        quantizer.load_file(file.into(), in_candle)?()?;
        Ok(quantizer.to_file().map(drop)?)
    })
}
