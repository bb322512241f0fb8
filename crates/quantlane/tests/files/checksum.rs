//! Damage that leaves every value valid is still refused.

use std::collections::HashMap;

use quantlane::ErrorKind::Format;
use quantlane::{ModelFile, Result};
use safetensors::SafeTensors;

use crate::assert_refused;
use crate::fixture::SAVED;

#[test]
fn every_flipped_bit_is_refused() {
    for bit in 0..SAVED.len() * 8 {
        let mut bytes = SAVED.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let kind = ModelFile::from_bytes(&bytes)
            .err()
            .map(|error| error.kind());
        assert_eq!(kind, Some(Format), "bit {bit}");
    }
}

#[test]
fn the_message_says_that_it_is_damage() {
    let mut bytes = SAVED.to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    assert_refused(ModelFile::from_bytes(&bytes), Format, "the file is damaged");
}

/// The metadata and the tensors' bytes of `file`, with `key` set to `value`.
pub fn with_metadata(
    file: &[u8],
    key: &str,
    value: Option<&str>,
) -> (HashMap<String, String>, Vec<u8>) {
    let (len, header) = SafeTensors::read_metadata(file).unwrap();
    let mut metadata = header.metadata().clone().unwrap();
    metadata.remove(key);
    metadata.extend(value.map(|value| (key.into(), value.into())));
    (metadata, file[8 + len..].to_vec())
}

#[test]
fn it_survives_a_tool_that_adds_metadata_which_is_saved_again() -> Result<()> {
    let expected = with_metadata(SAVED, "licence", Some("MIT"));
    let tensors = SafeTensors::deserialize(SAVED).unwrap().tensors();
    let rewritten = safetensors::serialize(tensors, Some(expected.0.clone())).unwrap();
    let saved = ModelFile::from_bytes(&rewritten)?.to_bytes()?;
    assert_eq!(with_metadata(&saved, "absent", None), expected);
    Ok(())
}
