//! The values that pass between the steps of a typed program.

use std::borrow::Cow;

use crate::script::NO_TEXT;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    F32,
    F64,
    Int,
    /// Held as the integers 0 and 1.
    Bool,
    /// Held as codes from a [`Vocabulary`](super::Vocabulary).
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

impl Data {
    pub const EMPTY: Self = Self::I64(Vec::new());

    /// Rounds `values` to `kind`. For f32 sums, products, quotients and roots, that gives the very bits of f32
    /// arithmetic, which the thresholds of trees depend on.
    pub fn of_floats(kind: Kind, values: Vec<f64>) -> Self {
        match kind {
            Kind::F32 => Self::F32(values.iter().map(|&value| value as f32).collect()),
            Kind::F64 => Self::F64(values),
            Kind::Bool => Self::I64(values.iter().map(|&value| i64::from(value != 0.0)).collect()),
            Kind::Int | Kind::Text => Self::I64(values.iter().map(|&value| truncate(value)).collect()),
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
            _ => self.floats().iter().map(|&value| truncate(value)).collect(),
        }
    }

    /// Integers that are equal where the values are, with all NaNs alike.
    pub fn keys(&self) -> Cow<'_, [i64]> {
        let key = |value: &f64| if value.is_nan() { NO_TEXT } else { (value + 0.0).to_bits() as i64 };
        match self {
            Self::I64(values) => Cow::Borrowed(values),
            _ => self.floats().iter().map(key).collect(),
        }
    }
}

/// NaN becomes the smallest integer, as in NumPy and ONNX Runtime on x86. As 0 it would pass for a category.
fn truncate(value: f64) -> i64 {
    if value.is_nan() { i64::MIN } else { value as i64 }
}

/// The first position of each of a list of [keys](Data::keys).
pub(crate) struct Positions {
    pairs: Vec<(i64, i64)>,
    /// Whether a missing value has a position. A key that is NaN does not make it so.
    pub(super) takes_missing: bool,
}

impl Positions {
    pub fn new(keys: &[i64]) -> Self {
        let mut pairs: Vec<(i64, i64)> = keys.iter().copied().zip(0..).collect();
        pairs.sort_unstable();
        pairs.dedup_by_key(|pair| pair.0);
        Self { pairs, takes_missing: false }
    }

    /// Sets the position of a missing text, or of NaN, which has the same key. Integers have no missing value.
    pub fn set_missing(&mut self, position: i64) {
        self.takes_missing = true;
        match self.pairs.binary_search_by_key(&NO_TEXT, |pair| pair.0) {
            Ok(at) => self.pairs[at].1 = position,
            Err(at) => self.pairs.insert(at, (NO_TEXT, position)),
        }
    }

    pub(super) fn get(&self, key: i64) -> Option<i64> {
        self.pairs.binary_search_by_key(&key, |pair| pair.0).ok().map(|at| self.pairs[at].1)
    }

    pub(super) fn pairs(&self) -> &[(i64, i64)] {
        &self.pairs
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.pairs[..])
    }
}
