//! The models and answers that `scripts/fixtures/make-model-fixtures.py` and
//! `scripts/fixtures/make-transformer-fixtures.py` took from the Python libraries, and ways to change a model's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use quantlane::{Context, ModelFile};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::Value;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../pipelines/tests/fixtures")
}

/// The inputs and the cases for the model `name`.
pub fn answers(name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder().join(format!("{name}.json"))).unwrap()).unwrap()
}

/// Copies the model `name` to `to`. Each object in `edits` is laid over the keys of the file that
/// it is named for, null removes a file or a key, and anything else replaces the file.
pub fn write(name: &str, edits: &Value, to: &Path) {
    copy(&folder().join(name), to);
    for (name, edit) in edits.as_object().unwrap() {
        let path = to.join(name);
        match edit {
            Value::Null => fs::remove_file(path),
            Value::Object(keys) => {
                let old = fs::read(&path).unwrap_or("{}".into());
                let mut json: serde_json::Map<_, _> = serde_json::from_slice(&old).unwrap();
                json.extend(keys.clone());
                json.retain(|_, value| !value.is_null());
                fs::write(path, Value::from(json).to_string())
            }
            other => fs::write(path, other.to_string()),
        }
        .unwrap();
    }
}

/// Gives each JSON file under `folder` a byte-order mark, in UTF-8 or UTF-16.
pub fn mark(folder: &Path, utf16: bool) {
    for path in entries(folder) {
        if path.is_dir() {
            mark(&path, utf16);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            let text = format!("\u{feff}{}", fs::read_to_string(&path).unwrap());
            let bytes = if utf16 {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            } else {
                text.into_bytes()
            };
            fs::write(path, bytes).unwrap();
        }
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let to = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy(&path, &to);
        } else {
            fs::copy(path, to).unwrap();
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

/// Each tensor's shape and values, by its name.
pub type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

pub fn checkpoint(tensors: &Tensors) -> Vec<u8> {
    let views = tensors.iter().map(|(name, (shape, values))| {
        let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
        (name, view.unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// Rewrites the saved model at `path`, so that its entry `name` holds what `other` does.
pub fn misplace(path: &Path, name: &str, other: &str) {
    let (old, mut new) = (ModelFile::load(path).unwrap(), ModelFile::new());
    let cx = Context::new().unwrap();
    for to in old.names() {
        let from = if to == name { other } else { to };
        (old.text(from).and_then(|text| new.insert_text(to, text)))
            .or_else(|_| new.insert_tensor(to, &old.tensor(from)?.view()))
            .or_else(|_| new.insert_linear(to, &old.linear(&cx, from)?))
            .or_else(|_| new.insert_conv2d(to, &old.conv2d(&cx, from)?))
            .or_else(|_| new.insert_params(to, old.params(from)?))
            .unwrap();
    }
    new.save(path).unwrap();
}
