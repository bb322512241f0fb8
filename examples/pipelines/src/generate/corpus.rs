//! The tokens of a text of any length, in bounded memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The bytes that are read at a time. Tokenizing takes over a hundred times as many.
const PIECE: usize = 64 << 10;

/// The bytes at the end of a piece that are tokenized again with the next one.
const OVERLAP: usize = 8 << 10;

/// The fewest tokens that must lie between a seam and the text that is still to be read.
const MARGIN: usize = 16;

/// How many starts of an overlap are tried. In a long run of one character, most are out of step.
const STARTS: usize = 128;

/// A file in UTF-8 or UTF-16, which is read a piece at a time, with line feeds for line ends.
pub struct Text {
    name: String,
    source: Box<dyn Read>,
    /// The start of a character or of a line end, which the last piece stopped in.
    rest: Vec<u8>,
    /// The bytes that it has given.
    given: u64,
    /// Those that it has in all, unless it is a pipe.
    length: Option<u64>,
}

impl Text {
    /// The file at `path`, or standard input for `-`. A file is read through once, so that a bad
    /// byte near its end costs no long work.
    pub fn open(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self::new("standard input".into(), io::stdin()));
        }
        let open = || {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            anyhow::Ok(Self::new(name, file))
        };
        let mut length = None;
        if fs::metadata(path).is_ok_and(|found| found.is_file() || found.is_dir()) {
            let mut text = open()?;
            while text.read(&mut String::new(), PIECE)? {}
            length = Some(text.given);
        }
        Ok(Self { length, ..open()? })
    }

    fn new(name: String, source: impl Read + 'static) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        Self {
            name,
            source: Box::new(decoder.utf8_passthru(true).strip_bom(true).build(source)),
            rest: Vec::new(),
            given: 0,
            length: None,
        }
    }

    /// Adds about `count` bytes to `text`, and tells whether more may follow.
    fn read(&mut self, text: &mut String, count: usize) -> Result<bool> {
        let unreadable = || format!("cannot read {}", self.name);
        let mut source = self.source.by_ref().take(count as u64);
        let more = source
            .read_to_end(&mut self.rest)
            .with_context(unreadable)?
            == count;
        let end = match str::from_utf8(&self.rest) {
            Err(error) if more && error.error_len().is_none() => error.valid_up_to(),
            _ => self.rest.len() - usize::from(more && self.rest.ends_with(b"\r")),
        };
        let piece = str::from_utf8(&self.rest[..end])
            .ok()
            .filter(|piece| !piece.contains('\0'));
        let piece = piece
            .context("it is not text in UTF-8, or in UTF-16 with a byte-order mark")
            .with_context(unreadable)?;
        let piece = piece.replace("\r\n", "\n").replace('\r', "\n");
        self.rest.drain(..end);
        self.given += piece.len() as u64;
        text.push_str(&piece);
        Ok(more)
    }
}

/// Gives the tokens that a text has as a whole. A tokenizer treats a text's two ends specially, so
/// pieces overlap, and are joined in the midst of tokens on which both agree.
pub struct Corpus<E> {
    text: Text,
    encode: E,
    /// Whether the text may go on.
    more: bool,
    /// The end of what has been read.
    tail: String,
    /// The first tokens of `tail`, for which the piece before stands.
    covered: Vec<u32>,
    /// Those that are certain, and are yet to be taken.
    ready: Vec<u32>,
    taken: u64,
}

impl<E: Fn(&str) -> Result<Vec<u32>>> Corpus<E> {
    pub fn new(text: Text, encode: E) -> Self {
        Self {
            text,
            encode,
            more: true,
            tail: String::new(),
            covered: Vec::new(),
            ready: Vec::new(),
            taken: 0,
        }
    }

    /// The next `count` tokens, or as many as are left.
    pub fn take(&mut self, count: usize) -> Result<Vec<u32>> {
        while self.more && self.ready.len() < count {
            self.advance()?;
        }
        let count = count.min(self.ready.len());
        self.taken += count as u64;
        Ok(self.ready.drain(..count).collect())
    }

    /// How many tokens there are in all, if the rest of the text is like what has been read.
    pub fn expected(&self) -> u64 {
        let Text { given, length, .. } = self.text;
        let found = self.taken + self.ready.len() as u64;
        (found as f64 * (length.unwrap_or(given) as f64 / given as f64)) as u64
    }

    fn advance(&mut self) -> Result<()> {
        // Where no seam is found the tail doubles, which keeps the time linear.
        let count = PIECE.max(self.tail.len());
        self.more = self.text.read(&mut self.tail, count)?;
        let ids = (self.encode)(&self.tail)?;
        ensure!(
            ids.starts_with(&self.covered),
            "cannot tokenize {} in pieces: before byte {}, tokens depend on text far ahead",
            self.text.name,
            self.text.given
        );
        let new = &ids[self.covered.len()..];
        if !self.more {
            self.ready.extend(new);
            return Ok(());
        }
        let starts = self.tail.len().saturating_sub(OVERLAP)..self.tail.len();
        let starts = starts.filter(|&start| self.tail.is_char_boundary(start));
        for start in Vec::from_iter(starts.take(STARTS)) {
            let mut overlap = (self.encode)(&self.tail[start..])?;
            let pairs = new.iter().rev().zip(overlap.iter().rev());
            let agreed = pairs.take_while(|(a, b)| a == b).count();
            let held = agreed / 2;
            if held >= MARGIN.max(overlap.len() / 4) {
                self.ready.extend(&new[..new.len() - held]);
                overlap.truncate(overlap.len() - held);
                self.covered = overlap;
                self.tail.drain(..start);
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use serde_json::{Map, Value, json};
    use tokenizers::Tokenizer;

    use super::*;

    /// One that puts a space before a text and splits nothing, as Llama 2's, and a byte-level one.
    fn tokenizers() -> [Tokenizer; 2] {
        let merges = [
            ("a", "a"),
            ("aa", "aa"),
            ("c", "a"),
            ("ca", "t"),
            ("▁", "cat"),
            ("▁", "a"),
            ("Ġ", "cat"),
            ("Ġ", "Ġ"),
            ("Ċ", "Ċ"),
        ];
        let letters = "?act▁ĠĊ\n猫".chars().map(String::from);
        let words = letters.chain(merges.map(|(a, b)| format!("{a}{b}")));
        let vocab = Map::from_iter(words.zip((0..).map(Value::from)));
        let model = json!({"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "?"});
        [
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}),
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true}),
        ]
        .map(|split| {
            Tokenizer::from_bytes(json!({"model": model, "pre_tokenizer": split}).to_string()).unwrap()
        })
    }

    #[test]
    fn pieces_of_bounded_size_give_the_tokens_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = [" cat", "a", "aaa", "   ", "\r\n", "\r", "\n\n", "猫"];
        let prose = String::from_iter((0..90_000).map(|_| words[random.usize(..words.len())]));
        let texts = [
            prose,
            "a".repeat(3 * PIECE),
            format!("a{}", "\r\n".repeat(PIECE)),
            "猫".repeat(PIECE),
        ];
        for tokenizer in tokenizers() {
            let encode = |text: &str| {
                tokenizer
                    .encode_fast(text, false)
                    .unwrap()
                    .get_ids()
                    .to_vec()
            };
            for (kind, text) in texts.iter().enumerate() {
                let source = Text::new("text".into(), Cursor::new(text.clone()));
                let mut corpus = Corpus::new(source, |piece: &str| {
                    assert!(piece.len() <= PIECE + OVERLAP + 3, "text {kind}");
                    Ok(encode(piece))
                });
                let whole = encode(&text.replace("\r\n", "\n").replace('\r', "\n"));
                for window in whole.chunks(500) {
                    assert!(corpus.take(500).unwrap() == window, "text {kind}");
                    assert!(corpus.ready.len() <= PIECE + OVERLAP + 500);
                }
                assert!(corpus.take(500).unwrap().is_empty());
                assert_eq!(corpus.expected(), whole.len() as u64);
            }
        }
    }

    #[test]
    fn an_endless_text_is_read_only_as_far_as_it_is_taken() {
        let text = Text::new("text".into(), io::repeat(b'a'));
        let mut corpus = Corpus::new(text, |piece: &str| Ok(vec![7; piece.len() / 64]));
        for _ in 0..300 {
            assert_eq!(corpus.take(1000).unwrap(), [7; 1000]);
            assert!(corpus.tail.len() <= OVERLAP);
        }
        assert!(corpus.text.given > 16 << 20);
    }
}
