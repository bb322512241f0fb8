//! Any bytes load or give a `Format` error. What loads can be packed, saved and loaded again.

#![no_main]

use std::sync::LazyLock;

use quantlane::{
    Activation, Context, Conv1dOptions, ConvTransposeOptions, ErrorKind, LayerNorm, LayerOptions,
    ModelFile, QConv1d, QConvTranspose, QLinear, QWeights, Result, RmsNorm, View, WeightMethod,
};

/// The format's first entries, without a checksum and with one.
const PLAIN: &[u8] = include_bytes!("../../tests/files/version1.safetensors");
const SUMMED: &[u8] = include_bytes!("../../tests/files/version1-checksum.safetensors");

/// What those lack, and no checksum, at which every edit would stop.
static LATER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = later_entries().unwrap().to_bytes().unwrap();
    for mark in [&b"quantlane.checksum"[..], b"quantlane-crc32"] {
        let at = bytes.windows(mark.len()).position(|window| window == mark);
        bytes[at.unwrap()] = b'_';
    }
    ModelFile::from_bytes(&bytes).unwrap();
    bytes
});

fn later_entries() -> Result<ModelFile> {
    let (cx, mut file) = (Context::new()?, ModelFile::new());
    let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let (matrix, vector) = (View::new(&values, &[2, 3])?, View::from(&values[..3]));
    for (name, method) in [
        ("rotated", WeightMethod::Rotated),
        ("smoothed", WeightMethod::Smoothed(&values[..3])),
    ] {
        let layer = QLinear::new(&cx, &QWeights::from_float_by(&cx, &matrix, None, method)?)?;
        let options = LayerOptions::new().with_activation(Activation::HardSwish);
        file.insert_linear(name, &layer.with_options(options)?)?;
    }
    let filters = QWeights::new(vec![1, 2, 3, 4, 5, 6], &[1, 2, 3], &[1.0], None)?;
    file.insert_conv1d("conv", &QConv1d::new(&cx, &filters, Conv1dOptions::new())?)?;
    let up = QConvTranspose::new(
        &cx,
        &filters,
        ConvTransposeOptions::new().with_stride([1, 2]),
    )?;
    file.insert_conv_transpose("up", &up)?;
    file.insert_layer_norm("norm", &LayerNorm::new(&cx, &vector, None, 1e-5)?)?;
    file.insert_rms_norm("rms", &RmsNorm::new(&cx, &vector, 1e-5)?)?;
    Ok(file)
}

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

fn edited(valid: &[u8], edits: &[Edit]) -> Vec<u8> {
    let (len, rest) = valid.split_first_chunk().unwrap();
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
            file.conv_transpose(&cx, name).err(),
            file.params(name).err(),
            file.tensor(name).err(),
            file.text(name).err(),
        ];
        let other_kinds = errors
            .iter()
            .flatten()
            .filter(|error| error.kind() == ErrorKind::Format);
        assert_eq!(other_kinds.count(), errors.len() - 1, "{errors:?}");

        // These read the same entries another way, and may refuse them.
        let norm = name.trim_end_matches(".weight");
        let _ = (file.conv1d(&cx, name), file.embedding(name));
        let _ = (file.layer_norm(&cx, norm), file.rms_norm(&cx, norm));
    }
    let saved = file.to_bytes().unwrap();
    assert_eq!(
        ModelFile::from_bytes(&saved).unwrap().to_bytes().unwrap(),
        saved
    );
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Edit>, &[u8])| {
    for valid in [PLAIN, SUMMED, &LATER] {
        check(&edited(valid, &input.0));
    }
    check(input.1);
});
