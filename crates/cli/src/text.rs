//! Helpers for the text that a terminal gives and shows.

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

/// The first word, and the rest without the space around it.
pub fn split_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}
