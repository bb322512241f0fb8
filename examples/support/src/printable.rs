//! File names and texts, made safe to print.

use std::fmt::Display;

/// `text` with its control characters escaped as in Rust, so that it stays on its line and gives a
/// terminal no orders. Everything else is kept, quotes and backslashes too.
///
/// ```
/// use quantlane_example_support::printable;
///
/// assert_eq!(printable("a\n\x1b[2J\u{202e}"), r"a\n\u{1b}[2J\u{202e}");
/// assert_eq!(printable(r#"C:\"café" 猫"#), r#"C:\"café" 猫"#);
/// ```
pub fn printable(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        // Unicode's own line breaks, and the marks that reorder the rest of a line.
        let moves_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || moves_text {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
