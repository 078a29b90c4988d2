//! Makes text safe to show on a terminal.

use std::borrow::Cow;

/// `text` with each control character written out, as `\r` or `\u{1b}`, so that the terminal does not obey it. A line
/// feed stays, because plans and messages have several lines.
pub fn shown(text: &str) -> Cow<'_, str> {
    let is_obeyed = |letter: char| letter.is_control() && letter != '\n';
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let write = |letter: char| {
        if is_obeyed(letter) { letter.escape_default().to_string() } else { letter.to_string() }
    };
    text.chars().map(write).collect()
}
