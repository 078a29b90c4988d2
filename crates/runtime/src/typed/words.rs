//! Strings as integers, so that no step needs a text type.

use std::collections::HashMap;

use crate::script::NO_TEXT;

/// Numbers the strings that a model knows, so that its steps work on integers.
#[derive(Default)]
pub(crate) struct Vocabulary {
    codes: HashMap<String, i64>,
    words: Vec<String>,
}

impl Vocabulary {
    pub fn add(&mut self, word: &str) -> i64 {
        self.code(word).unwrap_or_else(|| {
            let code = self.words.len() as i64;
            self.codes.insert(word.to_owned(), code);
            self.words.push(word.to_owned());
            code
        })
    }

    pub fn code(&self, word: &str) -> Option<i64> {
        self.codes.get(word).copied()
    }

    pub fn word(&self, code: i64) -> Option<&str> {
        self.words.get(usize::try_from(code).ok()?).map(String::as_str)
    }

    pub fn bytes(&self) -> usize {
        self.words.iter().map(|word| 2 * (word.len() + size_of::<String>())).sum()
    }
}

/// A model's vocabulary, and the other strings of one tile of rows, whose codes count down from [`NO_TEXT`].
pub(crate) struct Words<'a> {
    known: &'a Vocabulary,
    unseen: Vocabulary,
}

impl<'a> Words<'a> {
    pub fn new(known: &'a Vocabulary) -> Self {
        Self { known, unseen: Vocabulary::default() }
    }

    pub fn code(&mut self, word: Option<&str>) -> i64 {
        let Some(word) = word else { return NO_TEXT };
        self.known.code(word).unwrap_or_else(|| NO_TEXT - 1 - self.unseen.add(word))
    }

    pub fn word(&self, code: i64) -> &str {
        self.known.word(code).or_else(|| self.unseen.word(NO_TEXT - 1 - code)).unwrap_or_default()
    }
}
