//! Any bytes load or give a `Format` error. What loads can be packed, saved and loaded again.

#![no_main]

use quantlane::{Context, ErrorKind, ModelFile};

const VALID: &[u8] = include_bytes!("../../tests/files/version1.safetensors");

/// Random bytes seldom get past the JSON, so most inputs are edits of a valid file.
#[derive(Debug, arbitrary::Arbitrary)]
enum Edit<'a> {
    /// Replaces some bytes of the header, whose length is then put right.
    Splice(u16, u8, &'a [u8]),
    /// Replaces the first digit from a place in the header with a number.
    Number(u16, u64),
    /// Sets a byte of the tensors.
    Data(u8, u8),
}

fn edited(edits: &[Edit]) -> Vec<u8> {
    let (len, rest) = VALID.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let (mut header, mut data) = (header.to_vec(), data.to_vec());
    for edit in edits {
        match *edit {
            Edit::Splice(at, len, new) => {
                let start = usize::from(at) % (header.len() + 1);
                let end = header.len().min(start + usize::from(len));
                header.splice(start..end, new.iter().copied());
            }
            Edit::Number(at, number) => {
                let start = usize::from(at) % (header.len() + 1);
                if let Some(at) = (start..header.len()).find(|&at| header[at].is_ascii_digit()) {
                    header.splice(at..=at, number.to_string().into_bytes());
                }
            }
            Edit::Data(at, byte) => {
                let at = usize::from(at) % data.len();
                data[at] = byte;
            }
        }
    }
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

fn check(bytes: &[u8]) {
    let file = match ModelFile::from_bytes(bytes) {
        Ok(file) => file,
        Err(error) => return assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
    };
    let cx = Context::new().unwrap();
    for name in file.names() {
        let errors = [
            file.linear(&cx, name).err(),
            file.conv2d(&cx, name).err(),
            file.params(name).err(),
            file.tensor(name).err(),
            file.text(name).err(),
        ];
        let other_kinds = errors
            .iter()
            .flatten()
            .filter(|error| error.kind() == ErrorKind::Format);
        assert_eq!(other_kinds.count(), errors.len() - 1, "{errors:?}");
    }
    let saved = file.to_bytes().unwrap();
    assert_eq!(
        ModelFile::from_bytes(&saved).unwrap().to_bytes().unwrap(),
        saved
    );
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Edit>, &[u8])| {
    check(&edited(&input.0));
    check(input.1);
});
