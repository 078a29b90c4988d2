//! The type and the shape of a value.

use super::ValueType;

/// The type of a value's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ElementType {
    F32,
    F64,
    Int,
    /// Stored as the integers 0 and 1.
    Bool,
    /// Stored as codes from a [`Vocabulary`](super::Vocabulary).
    Text,
}

impl ElementType {
    /// Whether it is f32 or f64.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

impl From<ValueType> for ElementType {
    fn from(input: ValueType) -> Self {
        match input {
            ValueType::F32 => Self::F32,
            ValueType::F64 => Self::F64,
            ValueType::I64 => Self::Int,
            ValueType::Text | ValueType::Category => Self::Text,
        }
    }
}

/// An axis whose length is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// The rows of a batch.
    Rows,
    /// The tokens of all the batch's texts, end to end.
    Tokens,
}

/// What is known of a value before it is computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact {
    /// The type of its elements.
    pub element: ElementType,
    /// Its first axis. A value that is the same in every row has none.
    pub axis: Option<Axis>,
    /// Its other axes, whose lengths are fixed.
    pub shape: Vec<usize>,
}

impl Fact {
    /// A vector of `width` elements for each row.
    pub fn rows(element: ElementType, width: usize) -> Self {
        Self { element, axis: Some(Axis::Rows), shape: vec![width] }
    }

    /// The number of elements for one row or token.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    /// The length of the last axis.
    pub fn run(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The same, with another length for the last axis.
    pub(super) fn with_run(&self, run: usize) -> Self {
        let outer = &self.shape[..self.shape.len().saturating_sub(1)];
        Self { shape: [outer, &[run]].concat(), ..*self }
    }
}
