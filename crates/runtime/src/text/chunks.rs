//! Splits a text into pieces that a model reads whole.
//!
//! For each piece, a window of the text is tokenized to find how far the piece may reach, and the piece ends at the
//! last break of the highest rank before that point. A piece on its own can have other tokens than it has within the
//! window, so it is then counted again.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::{Match, Regex};
use tokenizers::Encoding;
use unicode_segmentation::UnicodeSegmentation;

use super::Tokenizer;
use crate::base::limits::MAX_TOKENIZED_BYTES;
use crate::base::{Result, bail};

/// The first window has this many bytes for each token of a piece. English has about five.
const BYTES_PER_TOKEN: usize = 6;
/// A window reaches this far past the piece, so that its own end does not change the piece's tokens or breaks.
const CONTEXT_BYTES: usize = 64;

/// The places where a text may be cut, from the best to the worst. Each function gives its places in order. White
/// space stays with the text before it.
const BREAKS: [fn(&str) -> Vec<usize>; 7] =
    [paragraphs, sentences, lines, spaces, words, graphemes, characters];

/// Splits texts for one model.
pub struct Chunker {
    tokenizer: Arc<Tokenizer>,
    /// The most tokens of a piece and the prompt before it, without the special ones.
    room: usize,
    overlap: usize,
}

impl Chunker {
    /// A piece has at most `tokens` tokens as the model reads it, or else the model's maximum. It starts with up to
    /// `overlap` tokens of the piece before it.
    pub(crate) fn new(tokenizer: &Arc<Tokenizer>, tokens: Option<usize>, overlap: usize) -> Result<Self> {
        let (longest, special) = (tokenizer.longest(), tokenizer.special_tokens());
        let tokens = tokens.unwrap_or(longest);
        if tokens > longest {
            bail!(Input, "pieces of {tokens} tokens were asked for, but the model reads at most {longest}");
        }
        let added = special + tokenizer.encode_whole(tokenizer.prompt(), "", false)?.len();
        if tokens <= added {
            bail!(
                Input,
                "pieces of {tokens} tokens have no room beside the {added} that the model adds to a text"
            );
        }
        if overlap >= tokens - added {
            bail!(
                Input,
                "the overlap is {overlap}, but must be less than the {} tokens of text in a piece",
                tokens - added
            );
        }
        Ok(Self { tokenizer: Arc::clone(tokenizer), room: tokens - special, overlap })
    }

    /// Gives `emit` each piece of `text` in order. With no overlap, the pieces joined are the text.
    pub fn split<'a>(&self, text: &'a str, mut emit: impl FnMut(&'a str) -> Result<()>) -> Result<()> {
        let (mut start, mut done, mut bytes) = (0, 0, self.room * BYTES_PER_TOKEN);
        while done < text.len() {
            let rest = &text[start..];
            let Some(piece) = self.first_piece(rest, done - start, &mut bytes)? else {
                if start == done {
                    let character = rest.chars().next().unwrap_or_default();
                    bail!(
                        Input,
                        "the character {character:?} alone has more tokens than a piece; ask for more"
                    );
                }
                // The overlap left no room.
                start = done;
                continue;
            };
            emit(piece)?;
            done = start + piece.len();
            start += self.start_of_overlap(piece)?;
        }
        Ok(())
    }

    /// The piece that `text` starts with, which must be longer than the `repeated` bytes that an earlier one had too.
    /// `bytes` is a guess at the length of a full piece, which this improves.
    fn first_piece<'a>(&self, text: &'a str, repeated: usize, bytes: &mut usize) -> Result<Option<&'a str>> {
        let (window, mut reach) = loop {
            let window = &text[..text.floor_char_boundary(repeated.max(*bytes) + 2 * CONTEXT_BYTES)];
            let is_all = window.len() == text.len();
            match self.start_of_token(&self.encode(window, true)?, self.room) {
                None if is_all => return Ok(Some(text)),
                Some(reach) if is_all || reach + CONTEXT_BYTES <= window.len() => break (window, reach),
                reach if *bytes >= MAX_TOKENIZED_BYTES => break (window, reach.unwrap_or(window.len())),
                _ => *bytes = MAX_TOKENIZED_BYTES.min(2 * *bytes),
            }
        };
        *bytes = reach + reach / 4 + 1;
        // The tokens of one character all start where it does, and a prefix such as `▁` may have no bytes of its own.
        reach = reach.max(window.ceil_char_boundary(repeated + 1));
        while let Some(end) = last_break(window, repeated + 1..reach + 1) {
            if self.encode(&window[..end], false)?.len() <= self.room {
                return Ok(Some(&window[..end]));
            }
            let fitting = self.start_of_token(&self.encode(&window[..end], true)?, self.room);
            reach = fitting.unwrap_or(end).max(window.ceil_char_boundary(repeated + 1)).min(end - 1);
        }
        Ok(None)
    }

    /// Where in `piece` the next one starts: at the first word among its last tokens, unless those are all its tokens.
    fn start_of_overlap(&self, piece: &str) -> Result<usize> {
        if self.overlap == 0 {
            return Ok(piece.len());
        }
        let tokens = self.encode(piece, true)?;
        let earliest =
            self.start_of_token(&tokens, tokens.len().saturating_sub(self.overlap)).unwrap_or(piece.len());
        if piece[..piece.floor_char_boundary(earliest)].trim().is_empty() {
            return Ok(piece.len());
        }
        let places = earliest..piece.trim_end().len();
        let first = |breaks: fn(&str) -> Vec<usize>| breaks(piece).into_iter().find(|at| places.contains(at));
        Ok(first(spaces).or_else(|| first(words)).unwrap_or(piece.len()))
    }

    fn encode(&self, text: &str, has_places: bool) -> Result<Encoding> {
        self.tokenizer.encode_whole(self.tokenizer.prompt(), text, has_places)
    }

    /// Where in its text the token at `index` starts, if there are so many.
    fn start_of_token(&self, tokens: &Encoding, index: usize) -> Option<usize> {
        Some(tokens.get_offsets().get(index)?.0.saturating_sub(self.tokenizer.prompt().len()))
    }
}

/// The last break of the highest rank that is `within` these places. A break after nothing but white space would make
/// a blank piece, so it is taken only if the white space alone fills the piece.
fn last_break(text: &str, within: Range<usize>) -> Option<usize> {
    let blank = text.len() - text[within.start - 1..].trim_start().len();
    let within = if blank + 1 < within.end { blank + 1..within.end } else { within };
    // If only white space lies between the last place and a break, that white space goes to the next piece.
    let last = text.floor_char_boundary(within.end - 1);
    let next_word =
        text[last..].find(|letter: char| !letter.is_whitespace()).map_or(last, |length| last + length);
    let places = within.start..=next_word;
    let found =
        BREAKS.iter().find_map(|breaks| breaks(text).into_iter().rfind(|place| places.contains(place)));
    found.map(|place| place.min(last)).filter(|place| within.contains(place))
}

fn ends_of(pattern: &Regex, text: &str) -> Vec<usize> {
    pattern.find_iter(text).map(|found| found.end()).collect()
}

fn ends<'a>(parts: impl Iterator<Item = (usize, &'a str)>) -> Vec<usize> {
    parts.map(|(start, part)| start + part.len()).collect()
}

fn paragraphs(text: &str) -> Vec<usize> {
    static BLANK_LINES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\n\s*\n|\r\r+|[\x0C\u2029]+").expect("a valid pattern"));
    ends_of(&BLANK_LINES, text)
}

/// A line break ends no sentence, because a line of wrapped text ends anywhere.
fn sentences(text: &str) -> Vec<usize> {
    // Scripts that have their own full stops may put no space after them.
    const PATTERN: &str = r#"[.!?]+[\p{Pe}\p{Pf}"']*\s+|[\p{Sentence_Terminal}--.!?]+[\p{Pe}\p{Pf}]*\s*"#;
    static ENDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(PATTERN).expect("a valid pattern"));
    let is_abbreviation = |found: &Match| {
        found.as_str().starts_with('.') && text[found.end()..].starts_with(char::is_lowercase)
    };
    ENDS.find_iter(text).filter(|found| !is_abbreviation(found)).map(|found| found.end()).collect()
}

fn lines(text: &str) -> Vec<usize> {
    ends(text.match_indices('\n'))
}

fn spaces(text: &str) -> Vec<usize> {
    static SPACES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\s\u200B--\u00A0\u202F]+").expect("a valid pattern"));
    ends_of(&SPACES, text)
}

/// For the scripts that are written without spaces.
fn words(text: &str) -> Vec<usize> {
    ends(text.split_word_bound_indices())
}

fn graphemes(text: &str) -> Vec<usize> {
    ends(text.grapheme_indices(true))
}

fn characters(text: &str) -> Vec<usize> {
    text.char_indices().map(|(start, character)| start + character.len_utf8()).collect()
}
