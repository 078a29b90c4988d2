//! The values that pass between the steps of a typed program.

use std::borrow::Cow;
use std::collections::HashMap;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    F32,
    F64,
    Int,
    /// Held as the integers 0 and 1.
    Bool,
    /// Held as codes from a [`Vocabulary`].
    Text,
}

impl Kind {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// Whole rows of a value. A constant has one row, which stands for all.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Data {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I64(Vec<i64>),
}

/// The code of a missing text.
pub(super) const NO_TEXT: i64 = -1;

impl Data {
    pub const EMPTY: Self = Self::I64(Vec::new());

    /// Rounds `values` to `kind`. For f32 sums, products, quotients and roots, that gives the very bits of f32
    /// arithmetic, which the thresholds of trees depend on.
    pub fn of_floats(kind: Kind, values: Vec<f64>) -> Self {
        match kind {
            Kind::F32 => Self::F32(values.iter().map(|&value| value as f32).collect()),
            Kind::F64 => Self::F64(values),
            Kind::Bool => Self::I64(values.iter().map(|&value| i64::from(value != 0.0)).collect()),
            Kind::Int | Kind::Text => Self::I64(values.iter().map(|&value| value as i64).collect()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.len() * if matches!(self, Self::F32(_)) { 4 } else { 8 }
    }

    pub fn singles(&self) -> Cow<'_, [f32]> {
        match self {
            Self::F32(values) => Cow::Borrowed(values),
            Self::F64(values) => values.iter().map(|&value| value as f32).collect(),
            Self::I64(values) => values.iter().map(|&value| value as f32).collect(),
        }
    }

    pub fn floats(&self) -> Cow<'_, [f64]> {
        match self {
            Self::F32(values) => values.iter().map(|&value| f64::from(value)).collect(),
            Self::F64(values) => Cow::Borrowed(values),
            Self::I64(values) => values.iter().map(|&value| value as f64).collect(),
        }
    }

    pub fn ints(&self) -> Cow<'_, [i64]> {
        match self {
            Self::I64(values) => Cow::Borrowed(values),
            _ => self.floats().iter().map(|&value| value as i64).collect(),
        }
    }

    /// Integers that are equal where the values are, with all NaNs alike.
    pub fn keys(&self) -> Cow<'_, [i64]> {
        let key = |value: &f64| if value.is_nan() { -1 } else { (value + 0.0).to_bits() as i64 };
        match self {
            Self::I64(values) => Cow::Borrowed(values),
            _ => self.floats().iter().map(key).collect(),
        }
    }
}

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
