//! The values that a feature can have.

use std::collections::BTreeSet;

use crate::ir::ValueType;

/// Holds every value that a feature has in the rows of a query, and perhaps more.
#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    /// No number is below this. If it is above `high`, there is no number.
    pub low: f64,
    /// No number is above this.
    pub high: f64,
    /// The strings, if they are known.
    pub texts: Option<BTreeSet<String>>,
    /// Whether there may be a NULL or a NaN.
    pub missing: bool,
}

impl Domain {
    /// Nothing is known.
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, texts: None, missing: true };

    /// What the values become in an input of this type. Rounding keeps their order, but may land on a threshold.
    pub(crate) fn as_read_by(&self, value_type: ValueType) -> Self {
        let numbers = |low, high| Self { low, high, missing: self.missing, ..Self::ANY };
        match value_type {
            ValueType::F32 => numbers((self.low as f32).into(), (self.high as f32).into()),
            ValueType::F64 => numbers(self.low, self.high),
            ValueType::I64 => Self::ANY,
            ValueType::Text | ValueType::Category => {
                Self { texts: self.texts.clone(), missing: self.missing, ..Self::ANY }
            }
        }
    }
}

/// The numbers that a column can hold on its way to a forest.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Possible {
    /// Closed intervals, none of them empty.
    pub spans: Vec<[f64; 2]>,
    pub missing: bool,
}

impl Possible {
    pub fn any() -> Self {
        Self::within(&Domain::ANY)
    }

    pub fn within(domain: &Domain) -> Self {
        let spans = Vec::from_iter((domain.low <= domain.high).then_some([domain.low, domain.high]));
        Self { spans, missing: domain.missing }
    }

    pub fn one_of(values: &[f64]) -> Self {
        let spans = values.iter().filter(|value| !value.is_nan()).map(|&value| [value; 2]).collect();
        Self { spans, missing: values.iter().any(|value| value.is_nan()) }
    }

    /// After a function that never falls or never rises, and that gives NaN only for NaN.
    pub fn through(&self, function: impl Fn(f64) -> f64) -> Self {
        let ends = self.spans.iter().map(|span| span.map(&function));
        Self { spans: ends.map(|[a, b]| [a.min(b), a.max(b)]).collect(), missing: self.missing }
    }

    /// Where the numbers from `low` to `high` count as missing.
    pub fn with_missing(&self, low: f64, high: f64) -> Self {
        let missing = self.missing || self.spans.iter().any(|&[a, b]| a <= high && low <= b);
        Self { spans: self.spans.iter().copied().filter(|&[a, b]| a < low || high < b).collect(), missing }
    }
}
