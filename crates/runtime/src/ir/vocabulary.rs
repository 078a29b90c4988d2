//! Categories: strings as integer codes, so that no operator needs a text type, and the positions of known values.

use std::cell::Cell;

use hashbrown::HashMap;

/// The code of a missing text, on either backend. It is also the [key](super::Slice::keys) of NaN.
pub(crate) const NO_TEXT: i64 = -1;

/// Numbers the strings that a model knows, from 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vocabulary {
    codes: HashMap<String, i64>,
    words: Vec<String>,
}

impl Vocabulary {
    /// The code of `word`, which is added if it is new.
    pub fn add(&mut self, word: &str) -> i64 {
        self.code(word).unwrap_or_else(|| {
            let code = self.words.len() as i64;
            self.codes.insert(word.to_owned(), code);
            self.words.push(word.to_owned());
            code
        })
    }

    pub(crate) fn code(&self, word: &str) -> Option<i64> {
        self.codes.get(word).copied()
    }

    pub(crate) fn word(&self, code: i64) -> Option<&str> {
        self.words.get(usize::try_from(code).ok()?).map(String::as_str)
    }

    pub(super) fn bytes(&self) -> usize {
        self.words.iter().map(|word| 2 * (word.len() + size_of::<String>())).sum()
    }
}

/// A model's vocabulary, and the other strings of one tile of rows, which get negative codes.
pub struct Words<'a> {
    known: &'a Vocabulary,
    unseen: Vocabulary,
    /// How many of the tile's values, texts or numbers, were none of a feature's [categories](Positions::are_categories).
    pub(crate) unknown_categories: Cell<usize>,
}

impl<'a> Words<'a> {
    pub(crate) fn new(known: &'a Vocabulary) -> Self {
        Self { known, unseen: Vocabulary::default(), unknown_categories: Cell::new(0) }
    }

    pub(crate) fn code(&mut self, word: Option<&str>) -> i64 {
        let Some(word) = word else { return NO_TEXT };
        self.known.code(word).unwrap_or_else(|| NO_TEXT - 1 - self.unseen.add(word))
    }

    pub(crate) fn word(&self, code: i64) -> &str {
        self.known.word(code).or_else(|| self.unseen.word(NO_TEXT - 1 - code)).unwrap_or_default()
    }
}

/// A position for each of some [keys](super::Slice::keys).
#[derive(Clone, Debug, PartialEq)]
pub struct Positions {
    /// Sorted by key.
    pairs: Vec<(i64, i64)>,
    /// Whether a missing value has a position. A key that is NaN does not make it so.
    pub(crate) takes_missing: bool,
    /// Whether the keys are all the categories that a feature had in training.
    pub(crate) are_categories: bool,
}

impl Positions {
    /// The first position of each key in the list.
    pub fn new(keys: &[i64]) -> Self {
        Self::of_pairs(keys.iter().copied().zip(0..).collect())
    }

    pub(crate) fn of_pairs(mut pairs: Vec<(i64, i64)>) -> Self {
        pairs.sort_unstable();
        pairs.dedup_by_key(|pair| pair.0);
        Self { pairs, takes_missing: false, are_categories: false }
    }

    /// Sets the position of a missing text, or of NaN, which has the same key. Integers have no missing value.
    pub(crate) fn set_missing(&mut self, position: i64) {
        self.takes_missing = true;
        match self.pairs.binary_search_by_key(&NO_TEXT, |pair| pair.0) {
            Ok(at) => self.pairs[at].1 = position,
            Err(at) => self.pairs.insert(at, (NO_TEXT, position)),
        }
    }

    pub(crate) fn get(&self, key: i64) -> Option<i64> {
        // The codes of one feature's texts are usually consecutive, so the distance from the last key is tried first.
        let from_end = self.pairs.last()?.0.wrapping_sub(key) as usize;
        let guess = self.pairs.iter().nth_back(from_end).filter(|pair| pair.0 == key);
        let search = || self.pairs.binary_search_by_key(&key, |pair| pair.0).ok().map(|at| &self.pairs[at]);
        guess.or_else(search).map(|pair| pair.1)
    }

    pub(crate) fn pairs(&self) -> &[(i64, i64)] {
        &self.pairs
    }
}

/// What becomes of a value that has no position.
#[derive(Clone, Debug, PartialEq)]
pub enum Absent {
    /// It gets this one.
    Position(i64),
    /// It is an error, whose message has the value between these two texts.
    Error(Box<[String; 2]>),
}
