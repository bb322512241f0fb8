//! From tokens to text, as soon as they make whole characters.

use std::char::REPLACEMENT_CHARACTER;

use anyhow::{Error, Result};
use tokenizers::{Decoder, Tokenizer};

/// The stream of `tokenizers` cannot be flushed, and fails on byte tokens that are no UTF-8: its
/// decoder then replaces their whole run, even what has been printed of it.
pub struct Stream<'a> {
    tokenizer: &'a Tokenizer,
    /// Whether a token such as `<0x0A>` stands for that byte.
    byte_tokens: bool,
    /// Those of a character that is not yet whole.
    bytes: Vec<u8>,
    /// The last piece's, since a word's leading space shows only after another, and any since.
    tokens: Vec<String>,
    /// How many of them are the last piece's.
    given: usize,
}

impl<'a> Stream<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self {
            tokenizer,
            byte_tokens: decode(tokenizer, &["<0x41>".into()]).is_ok_and(|text| text == "A"),
            bytes: Vec::new(),
            tokens: Vec::new(),
            given: 0,
        }
    }

    /// The text that the token `id` completes. A special token has none.
    pub fn add(&mut self, id: u32) -> Result<String> {
        let added = self.tokenizer.get_added_vocabulary();
        let token = self.tokenizer.id_to_token(id);
        let Some(token) = token.filter(|token| !added.is_special_token(token)) else {
            return Ok(String::new());
        };
        if let Some(byte) = byte_of(&token).filter(|_| self.byte_tokens) {
            self.bytes.push(byte);
            self.settle_bytes(false);
        } else {
            self.settle_bytes(true);
            self.tokens.push(token);
        }
        self.piece(false)
    }

    /// The text that is held back, with a replacement character for one that is not whole.
    pub fn flush(&mut self) -> Result<String> {
        self.settle_bytes(true);
        self.piece(true)
    }

    /// Turns the bytes to tokens that are valid UTF-8. Unless `all`, it leaves those at the end that
    /// may yet become a character.
    fn settle_bytes(&mut self, all: bool) {
        let bytes = std::mem::take(&mut self.bytes);
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            let valid = chunk.valid().bytes();
            self.tokens
                .extend(valid.map(|byte| format!("<0x{byte:02X}>")));
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && !all && chunks.peek().is_none() => {
                    self.bytes = chunk.invalid().into();
                }
                Err(_) => self.tokens.push(REPLACEMENT_CHARACTER.into()),
            }
        }
    }

    fn piece(&mut self, last: bool) -> Result<String> {
        if self.tokens.len() == self.given {
            return Ok(String::new());
        }
        let text = decode(self.tokenizer, &self.tokens)?;
        // A byte-level token may end inside a character.
        if !last && !self.byte_tokens && text.ends_with(REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        let before = decode(self.tokenizer, &self.tokens[..self.given])?;
        let same = text.chars().zip(before.chars()).take_while(|(a, b)| a == b);
        let piece = text.chars().skip(same.count()).collect();
        self.tokens.drain(..self.given);
        self.given = self.tokens.len();
        Ok(piece)
    }
}

fn decode(tokenizer: &Tokenizer, tokens: &[String]) -> Result<String> {
    match tokenizer.get_decoder().filter(|_| !tokens.is_empty()) {
        Some(decoder) => decoder.decode(tokens.into()).map_err(Error::from_boxed),
        None => Ok(tokens.join(" ")),
    }
}

fn byte_of(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 2)
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    /// The piece that each of `tokens` gives, and then the flush, with a bar between two.
    fn pieces(decoder: &Value, tokens: &str) -> String {
        let mut vocab = Map::new();
        for token in tokens.split(' ') {
            let id = vocab.len();
            vocab.entry(token).or_insert(id.into());
        }
        let model = json!({"type": "BPE", "vocab": vocab, "merges": []});
        let json = json!({"model": model, "decoder": decoder}).to_string();
        let tokenizer = Tokenizer::from_bytes(json).unwrap();
        let mut stream = Stream::new(&tokenizer);
        let ids = tokens
            .split(' ')
            .map(|token| tokenizer.token_to_id(token).unwrap());
        let mut pieces = Vec::from_iter(ids.map(|id| stream.add(id).unwrap()));
        pieces.push(stream.flush().unwrap());
        pieces.join("|")
    }

    #[test]
    fn byte_tokens_that_make_no_character_spoil_no_other() {
        let llama = json!({"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]});
        for (tokens, expected) in [
            ("▁a ▁ ▁cat s", "a| | cat|s|"),
            ("<0x0A> <0xE2> <0x82> ▁cat ▁sat", "\n|||\u{fffd} cat| sat|"),
            ("<0xE2> <0x82> <0xAC> <0x0A> ▁cat", "||€|\n| cat|"),
            ("<0xE2> <0x82> <0x0A>", "||\u{fffd}\n|"),
            ("<0xE2> <0xC3> <0xA9> <0xFF>", "|\u{fffd}|é|\u{fffd}|"),
            ("▁a <0xE2> <0x82>", "a|||\u{fffd}"),
        ] {
            assert_eq!(pieces(&llama, tokens), expected);
        }
    }

    #[test]
    fn byte_level_tokens_wait_for_their_character_or_the_end() {
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
        // The euro sign's three bytes are written âĤ¬.
        for (tokens, expected) in [
            ("aâ Ĥ ¬ Ġcat", "||a€| cat|"),
            ("Ċ â Ĥ Ġcat", "\n|||\u{fffd} cat|"),
            ("a Ġcatâ Ĥ", "a||| cat\u{fffd}"),
            ("<0x41>", "<0x41>|"),
        ] {
            assert_eq!(pieces(&bytes, tokens), expected);
        }
    }
}
