//! The checksum of a file's content. It does not depend on where the tensors lie, so it survives a
//! tool that writes the file again with other metadata.

use std::collections::{BTreeMap, HashMap};

use safetensors::Dtype;

use super::entries::OP;
use crate::error::{Result, bail};

/// Its metadata key. It is apart from the manifest, so that older releases ignore it.
pub(super) const KEY: &str = "quantlane.checksum";

/// Starts the value, which can thus be recognized when the damage is in its key.
const TAG: &str = "quantlane-crc32:";

/// A line about each tensor, by name.
#[derive(Default)]
pub(super) struct Checksum(BTreeMap<String, String>);

impl Checksum {
    pub(super) fn add(&mut self, name: &str, dtype: Dtype, shape: &[usize], bytes: &[u8]) {
        let line = format!("\n{name} {dtype} {shape:?} {:08x}", crc32fast::hash(bytes));
        self.0.insert(name.to_owned(), line);
    }

    /// The metadata value for a file with these tensors and `manifest`.
    pub(super) fn value(&self, manifest: &str) -> String {
        let mut crc = crc32fast::Hasher::new();
        crc.update(manifest.as_bytes());
        self.0.values().for_each(|line| crc.update(line.as_bytes()));
        format!("{TAG}{:08x}", crc.finalize())
    }

    /// Passes if `metadata` holds this checksum, or none.
    pub(super) fn verify(&self, manifest: &str, metadata: &HashMap<String, String>) -> Result<()> {
        let intact = match metadata.get(KEY) {
            Some(stored) => *stored == self.value(manifest),
            None => !metadata.values().any(|value| value.starts_with(TAG)),
        };
        if !intact {
            bail!(
                Format,
                OP,
                "the file is damaged: its content does not match `{KEY}`"
            );
        }
        Ok(())
    }
}
