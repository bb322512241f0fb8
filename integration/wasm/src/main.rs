//! `minilm FOLDER` prints the bytes of the embedding of `sentence.u32`, in hex. It saves `int8.safetensors` from
//! `f32.safetensors` first, unless that is done.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use quantlane_minilm::MiniLm;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: minilm FOLDER")?);
    let saved = folder.join("int8.safetensors");
    if !saved.exists() {
        fs::write(
            &saved,
            MiniLm::in_float(fs::read(folder.join("f32.safetensors"))?)?.quantize()?,
        )?;
    }
    let ids = Vec::from_iter(
        fs::read(folder.join("sentence.u32"))?
            .as_chunks()
            .0
            .iter()
            .map(|&id| u32::from_le_bytes(id)),
    );
    for byte in MiniLm::in_int8(&fs::read(saved)?)?
        .embed(&ids)?
        .into_iter()
        .flat_map(f32::to_le_bytes)
    {
        print!("{byte:02x}");
    }
    println!();
    Ok(())
}
