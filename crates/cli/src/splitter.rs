//! Cuts a stream of SQL into statements at the semicolons outside quotes and comments.
//!
//! DataFusion's parser takes a whole script at once, so one syntax error would keep the statements before
//! it from running. This follows the quoting rules of its default dialect, a line at a time.

use std::mem;

pub struct Statement {
    pub sql: String,
    /// The line, from 1, on which the statement starts.
    pub line: usize,
}

#[derive(Default)]
pub struct Splitter {
    state: State,
    text: String,
    /// Whether `text` holds more than spaces and comments.
    has_code: bool,
    lines_seen: usize,
    lines_before_text: usize,
}

#[derive(Default)]
enum State {
    #[default]
    Code,
    /// Inside `'`, `"` or `` ` ``. A doubled quote reads as the end of one run and the start of the next.
    Quoted(char),
    /// Inside `E'`, where a backslash escapes the next character.
    EscapeString,
    /// Inside `$tag$`, which is held with its dollar signs.
    DollarQuoted(String),
    /// Inside this many nested `/*`.
    Comment(usize),
}

impl Splitter {
    /// Takes one or more whole lines, and returns the statements that they complete.
    pub fn push(&mut self, mut lines: &str) -> Vec<Statement> {
        let mut statements = Vec::new();
        while let Some(first) = lines.chars().next() {
            let in_code = matches!(self.state, State::Code);
            if in_code && !self.has_code {
                self.text.clear();
                self.lines_before_text = self.lines_seen;
            }
            let (token, rest) = lines.split_at(self.scan(lines, first));
            if in_code && token == ";" {
                statements.extend(self.has_code.then(|| self.take()));
            } else {
                let blank = first.is_whitespace() || token.starts_with("--") || token == "/*";
                self.has_code |= in_code && !blank;
                self.text.push_str(token);
                self.lines_seen += token.matches('\n').count();
            }
            lines = rest;
        }
        statements
    }

    /// Whether a statement or a comment has been started and not ended.
    pub fn is_pending(&self) -> bool {
        self.has_code || !matches!(self.state, State::Code)
    }

    /// The quote that has been opened and not closed, if any.
    pub fn open_quote(&self) -> Option<char> {
        if let State::Quoted(quote) = self.state { Some(quote) } else { None }
    }

    /// The number of the line that comes next, from 1.
    pub fn next_line(&self) -> usize {
        self.lines_seen + 1
    }

    /// The last statement, which needs no semicolon. An unclosed comment is left for the parser to report.
    pub fn finish(mut self) -> Option<Statement> {
        self.is_pending().then(|| self.take())
    }

    fn take(&mut self) -> Statement {
        self.has_code = false;
        Statement { sql: mem::take(&mut self.text), line: self.lines_before_text + 1 }
    }

    /// Moves the state past the token at the start of `text`, and returns that token's length.
    fn scan(&mut self, text: &str, first: char) -> usize {
        let (state, length) = match &self.state {
            State::Code => scan_code(text, first),
            State::Quoted(quote) if first == *quote => (State::Code, 1),
            State::EscapeString if [r"\\", r"\'", "''"].iter().any(|pair| text.starts_with(pair)) => {
                return 2;
            }
            State::EscapeString if first == '\'' => (State::Code, 1),
            State::DollarQuoted(tag) if text.starts_with(tag) => (State::Code, tag.len()),
            State::Comment(depth) if text.starts_with("/*") => (State::Comment(depth + 1), 2),
            State::Comment(1) if text.starts_with("*/") => (State::Code, 2),
            State::Comment(depth) if text.starts_with("*/") => (State::Comment(depth - 1), 2),
            _ => return first.len_utf8(),
        };
        self.state = state;
        length
    }
}

fn scan_code(text: &str, first: char) -> (State, usize) {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    match first {
        '\'' | '"' | '`' => (State::Quoted(first), 1),
        'e' | 'E' if text[1..].starts_with('\'') => (State::EscapeString, 2),
        '-' if text.starts_with("--") => (State::Code, text.find('\n').unwrap_or(text.len())),
        '/' if text.starts_with("/*") => (State::Comment(1), 2),
        '$' => match text[1..].trim_start_matches(in_word).strip_prefix('$') {
            Some(rest) => {
                let tag = &text[..text.len() - rest.len()];
                (State::DollarQuoted(tag.to_owned()), tag.len())
            }
            None => (State::Code, 1),
        },
        // Words are taken whole, so that an `e` or a `$` inside one opens no string.
        _ if in_word(first) => (State::Code, text.find(|c| !in_word(c) && c != '$').unwrap_or(text.len())),
        _ => (State::Code, first.len_utf8()),
    }
}
