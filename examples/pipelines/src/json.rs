//! A model's JSON files: reading them, and refusing the settings that cannot be followed.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::hub::Source;

pub const CONFIG: &str = "config.json";

/// The text of a file in UTF-8, or in UTF-8 or UTF-16 after a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    File::open(path)
        .and_then(|file| io::read_to_string(DecodeReaderBytes::new(file)))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// A JSON value, and the name that errors call it by.
pub struct Json {
    pub name: String,
    pub value: Value,
}

impl Json {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let value = serde_json::from_str(text).with_context(|| format!("{name} is not JSON"))?;
        let name = name.to_owned();
        Ok(Self { name, value })
    }

    /// The file `name` of `source`, which must have it.
    pub fn fetch(source: &Source, name: &str) -> Result<Self> {
        Self::parse(name, &read_text(&source.file(name)?)?)
    }

    /// The object in the file `name`. If `source` has no such file, it is null and has no keys.
    pub fn fetch_optional(source: &Source, name: &str) -> Result<Self> {
        let Some(path) = source.optional_file(name)? else {
            return Self::parse(name, "null");
        };
        Self::parse(name, &read_text(&path)?)?.object()
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    /// The object under `key`, which is null if there is none.
    pub fn part(&self, key: &str) -> Result<Self> {
        let (name, value) = (format!("{}: {key}", self.name), self.value[key].clone());
        Self { name, value }.object()
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Option::deserialize(&self.value[key]).with_context(|| format!("{}: {key}", self.name))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let value = self.get(key)?;
        value.with_context(|| format!("{} has no {key}", self.name))
    }

    /// Refuses `key` unless it is absent, null or `supported`.
    pub fn expect(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let (value, supported) = (&self.value[key], supported.into());
        ensure!(
            value.is_null() || *value == supported,
            "{}: {key} is {value}, but only {supported} is supported",
            self.name
        );
        Ok(())
    }

    /// Refuses each of `keys` that is set: to anything but null, false or something empty.
    pub fn refuse<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        for key in keys {
            let unset = match &self.value[key] {
                Value::Null | Value::Bool(false) => true,
                Value::String(text) => text.is_empty(),
                Value::Array(items) => items.is_empty(),
                Value::Object(items) => items.is_empty(),
                Value::Bool(true) | Value::Number(_) => false,
            };
            ensure!(unset, "{}: {key} is set, and is not supported", self.name);
        }
        Ok(())
    }

    /// Refuses what makes transformers build or load another network than its `model_type` names.
    pub fn refuse_custom(&self) -> Result<()> {
        self.expect("transformers_weights", "model.safetensors")?;
        self.refuse(["pruned_heads", "quantization_config", "auto_map"])
    }

    /// [`refuse`](Self::refuse) for every key but the `known` ones.
    pub fn refuse_all_but(&self, known: &[&str]) -> Result<()> {
        self.refuse(self.keys().filter(|key| !known.contains(key)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let object = self.value.as_object().into_iter();
        object.flat_map(|object| object.keys().map(String::as_str))
    }

    fn object(self) -> Result<Self> {
        ensure!(
            self.value.is_object() || !self.exists(),
            "{} is not a JSON object",
            self.name
        );
        Ok(self)
    }
}
