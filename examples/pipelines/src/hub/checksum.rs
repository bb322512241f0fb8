//! Whether a file has the contents that its ETag names.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// The Hub's ETag is the SHA-256 of a large file, and Git's hash of any other. A mirror's own ETag
/// says nothing of the contents, so any file matches it.
pub fn matches(path: &Path, etag: &str) -> io::Result<bool> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let is_hex = etag.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut hash = match etag.len() {
        64 if is_hex => Context::new(&SHA256),
        40 if is_hex => {
            let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
            hash.update(format!("blob {}\0", file.get_ref().metadata()?.len()).as_bytes());
            hash
        }
        _ => return Ok(true),
    };
    while let bytes @ [_, ..] = file.fill_buf()? {
        hash.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    let hash = hash.finish();
    let digits = hash.as_ref().iter().map(|byte| format!("{byte:02x}"));
    Ok(String::from_iter(digits).eq_ignore_ascii_case(etag))
}
