//! Damage that leaves every value valid is still refused.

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

#[test]
fn it_survives_a_tool_that_adds_metadata() -> Result<()> {
    let (_, header) = SafeTensors::read_metadata(SAVED).unwrap();
    let mut metadata = header.metadata().clone().unwrap();
    metadata.insert("licence".into(), "MIT".into());
    let tensors = SafeTensors::deserialize(SAVED).unwrap().tensors();
    let rewritten = safetensors::serialize(tensors, Some(metadata)).unwrap();
    assert_eq!(ModelFile::from_bytes(&rewritten)?.to_bytes()?, SAVED);
    Ok(())
}
