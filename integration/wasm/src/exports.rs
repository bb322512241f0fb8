//! What `minilm.mjs` calls. An error traps.

#![allow(unsafe_code)]

use crate::MiniLm;

/// Room for the host to fill.
#[unsafe(no_mangle)]
extern "C" fn new_bytes(len: usize) -> Box<Vec<u8>> {
    Box::new(vec![0; len])
}

#[unsafe(no_mangle)]
extern "C" fn start_of(bytes: &mut Vec<u8>) -> *mut u8 {
    bytes.as_mut_ptr()
}

#[unsafe(no_mangle)]
#[allow(clippy::box_collection, reason = "the host holds one address")]
extern "C" fn load(file: Box<Vec<u8>>, is_int8: bool) -> Box<MiniLm> {
    let model = if is_int8 {
        MiniLm::in_int8(&file)
    } else {
        MiniLm::in_float(*file)
    };
    Box::new(model.unwrap())
}

/// Takes the bytes of u32, and writes those of f32.
#[unsafe(no_mangle)]
#[allow(clippy::ptr_arg, reason = "the host holds one address")]
extern "C" fn embed(model: &mut MiniLm, ids: &Vec<u8>, embedding: &mut Vec<u8>) {
    let ids = Vec::from_iter(ids.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id)));
    *embedding = model
        .embed(&ids)
        .unwrap()
        .into_iter()
        .flat_map(f32::to_le_bytes)
        .collect();
}
