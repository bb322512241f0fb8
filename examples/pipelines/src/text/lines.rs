//! Reads one text a line, in bounded memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// How much of a line is kept. It is 128 bytes for each of BERT's 512 positions.
pub const MAX_LINE_BYTES: usize = 64 << 10;

/// A line that is not blank.
#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// Counted from 1, blank lines included.
    pub number: u64,
    /// `None` unless the line is valid text.
    pub text: Option<String>,
    /// Whether it went on past [`MAX_LINE_BYTES`].
    pub cut: bool,
}

/// The lines of UTF-8, or of UTF-16 with a byte-order mark, ended by LF, CRLF or CR.
pub struct Lines<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    utf16: bool,
    number: u64,
    after_cr: bool,
}

impl<'a> Lines<'a> {
    pub fn new(mut source: impl Read + 'a) -> io::Result<Self> {
        // The decoder waits for three bytes, which is more than a short line on a pipe has. So it
        // only gets a source that may start with a mark.
        let mut start = Vec::new();
        source.by_ref().take(1).read_to_end(&mut start)?;
        let marked = matches!(start[..], [0xEF | 0xFE | 0xFF]);
        if marked {
            source.by_ref().take(1).read_to_end(&mut start)?;
        }
        let utf16 = matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]);
        let mut source: Box<dyn Read + 'a> = Box::new(Cursor::new(start).chain(source));
        if marked {
            let mut decoder = DecodeReaderBytesBuilder::new();
            source = Box::new(decoder.utf8_passthru(true).strip_bom(true).build(source));
        }
        let reader = BufReader::with_capacity(MAX_LINE_BYTES, source);
        Ok(Self {
            reader,
            utf16,
            number: 0,
            after_cr: false,
        })
    }

    /// Whether another line has arrived whole, so that asking for it will not wait on a pipe.
    pub fn has_line_ready(&self) -> bool {
        let mut lines = self.reader.buffer().split_inclusive(is_line_end);
        lines.any(|line| line.last().is_some_and(is_line_end) && !is_blank(line))
    }

    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        while let Some(mut bytes) = self.next_bytes()? {
            self.number += 1;
            let cut = bytes.len() > MAX_LINE_BYTES;
            if cut {
                bytes.truncate(MAX_LINE_BYTES);
                if let Err(error) = str::from_utf8(&bytes)
                    && error.error_len().is_none()
                {
                    // The cut fell inside a character.
                    bytes.truncate(error.valid_up_to());
                }
            }
            if cut || !is_blank(&bytes) {
                let text = String::from_utf8(bytes).ok();
                let text = text.filter(|text| !self.is_damaged(text));
                return Ok(Some(Line {
                    number: self.number,
                    text,
                    cut,
                }));
            }
        }
        Ok(None)
    }

    /// NULs mean binary data or UTF-16 with no mark, and the decoder puts U+FFFD for bad UTF-16.
    fn is_damaged(&self, text: &str) -> bool {
        text.contains('\0') || (self.utf16 && text.contains(char::REPLACEMENT_CHARACTER))
    }

    /// Consumes a line, and keeps at most one byte past the limit.
    fn next_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.after_cr && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        let mut line = Vec::new();
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok(Some(line).filter(|line| !line.is_empty()));
            }
            let end = buffer.iter().position(is_line_end);
            let length = end.unwrap_or(buffer.len());
            line.extend(&buffer[..length.min(MAX_LINE_BYTES + 1 - line.len())]);
            self.after_cr = buffer.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// A byte-order mark counts as a space: files from Windows that are joined have one each.
fn is_blank(line: &[u8]) -> bool {
    let is_space = |character: char| character.is_whitespace() || character == '\u{FEFF}';
    str::from_utf8(line).is_ok_and(|line| line.chars().all(is_space))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: impl Read) -> Vec<Line> {
        let mut lines = Lines::new(source).unwrap();
        std::iter::from_fn(|| lines.next_line().unwrap()).collect()
    }

    fn line(number: u64, text: Option<&str>) -> Line {
        Line {
            number,
            text: text.map(Into::into),
            cut: false,
        }
    }

    fn utf16(units: impl IntoIterator<Item = u16>, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        [0xFEFF].into_iter().chain(units).flat_map(bytes).collect()
    }

    /// Gives one byte a call, as a slow pipe may.
    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(1).read(buffer)
        }
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_lines() {
        let expected = [line(1, Some("café")), line(4, Some("猫 🐈"))];
        for (end, last) in [("\n", ""), ("\n", "\n"), ("\r\n", "\r\n\r\n"), ("\r", "\r")] {
            let text = format!("café{end}{end} \t\u{a0}{end}猫 🐈{last}");
            for bytes in [
                text.clone().into_bytes(),
                format!("\u{FEFF}{text}").into_bytes(),
                utf16(text.encode_utf16(), u16::to_le_bytes),
                utf16(text.encode_utf16(), u16::to_be_bytes),
            ] {
                assert_eq!(read(&bytes[..]), expected, "{bytes:?}");
                assert_eq!(read(Trickle(&bytes)), expected, "{bytes:?}");
            }
        }
    }

    #[test]
    fn sources_shorter_than_a_mark_are_read() {
        assert_eq!(read(&b""[..]), []);
        assert_eq!(read(&b"a"[..]), [line(1, Some("a"))]);
        assert_eq!(read("\u{FEFF}".as_bytes()), []);
    }

    /// The end of a pipe that is kept open, where a read would wait for ever.
    struct Silent;

    impl Read for Silent {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }

    #[test]
    fn a_line_is_given_without_waiting_for_more() {
        for rest in [
            "\n",
            "\r",
            "\r\n",
            "\n\u{a0}\n",
            "\n\u{3000}\u{FEFF}\r\n",
            "\nhalf",
        ] {
            let text = format!("a{rest}");
            for bytes in [
                text.clone().into_bytes(),
                format!("\u{FEFF}{text}").into_bytes(),
                utf16(text.encode_utf16(), u16::to_le_bytes),
            ] {
                let mut lines = Lines::new(bytes.as_slice().chain(Silent)).unwrap();
                assert_eq!(lines.next_line().unwrap(), Some(line(1, Some("a"))));
                assert!(!lines.has_line_ready(), "{bytes:?}");
            }
        }
    }

    #[test]
    fn an_invalid_line_leaves_its_neighbours_whole() {
        let expected = [line(1, Some("a")), line(2, None), line(3, Some("b"))];
        let lone_surrogate = utf16([97, 10, 0xD800, 10, 98], u16::to_le_bytes);
        for bytes in [&b"a\ncaf\xE9\nb"[..], b"a\nx\0y\0\nb", &lone_surrogate] {
            assert_eq!(read(bytes), expected, "{bytes:?}");
        }
    }

    #[test]
    fn a_huge_line_is_cut_between_characters() {
        let lines = read(format!("{}\nnext", "猫".repeat(MAX_LINE_BYTES)).as_bytes());
        let kept = "猫".repeat(MAX_LINE_BYTES / 3);
        assert_eq!(
            lines,
            [
                Line {
                    cut: true,
                    ..line(1, Some(&kept))
                },
                line(2, Some("next"))
            ]
        );

        let longest = "a".repeat(MAX_LINE_BYTES);
        assert_eq!(read(longest.as_bytes()), [line(1, Some(&longest))]);
    }
}
