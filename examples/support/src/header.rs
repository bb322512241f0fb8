//! The header of a safetensors file. That crate reads one only from the whole file's bytes.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use safetensors::tensor::Metadata;

/// The limit that safetensors sets.
const MAX_BYTES: u64 = 100_000_000;

/// Reads the header of a file that has just been opened, and stops where its tensors start.
pub fn read_header(file: &mut File) -> Result<Metadata> {
    let (size, mut length) = (file.metadata()?.len(), [0; size_of::<u64>()]);
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_BYTES.min(size), "its header is too large");
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    Ok(serde_json::from_slice(&header)?)
}
