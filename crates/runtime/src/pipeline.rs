//! Work that stays on a device between one upload and one download.
//!
//! A pipeline works on a table of columns and a selection of its rows, which starts as all of them. A stage
//! either appends a column, computed for the selected rows, or narrows the selection.

use std::sync::Arc;

use crate::Metric;
use crate::graph::Graph;

/// A column's position: first the uploaded columns, then those that the stages append, in order.
pub type ColumnId = usize;

/// The type of a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

impl Element {
    /// The size of one value.
    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// A column in host memory, on its way to a device or back from it.
#[derive(Clone, Copy, Debug)]
pub struct HostColumn<'a> {
    /// The type of its values.
    pub element: Element,
    /// The number of values in a row: 1 for a scalar.
    pub width: usize,
    /// The rows, one after another, in native byte order. What a row without a value holds is unspecified.
    pub values: &'a [u8],
    /// One byte for each row: 1 if it has a value, else 0. `None` if every row has one.
    pub present: Option<&'a [u8]>,
}

/// The stages to run and the columns to bring back.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    /// The stages, in order.
    pub stages: Vec<Stage>,
    /// The columns that are downloaded, for the rows still selected at the end.
    pub outputs: Vec<ColumnId>,
}

/// One step of a [`Pipeline`]. An appended column has no value in a row where an operand has none.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Appends a network's outputs, as F32.
    Network {
        /// The network. Devices keep its weights for as long as it lives, if they have room.
        graph: Arc<Graph>,
        /// Columns of any type, converted to f32 and joined in order.
        features: Vec<ColumnId>,
    },
    /// Appends one value of each row of a column, as a scalar of the same type.
    Pick {
        /// The column to read.
        column: ColumnId,
        /// The position in the row, from 0.
        index: usize,
    },
    /// Appends an F32 column as F64.
    Widen(ColumnId),
    /// Appends, as I64, the position of the largest value in each row of an F32 column: the first of equals,
    /// with NaN the largest. For a scalar column it is 1 where the value is above 0.5, else 0.
    Class(ColumnId),
    /// Appends a distance, as F64. Both operands are F32, or both are F64.
    Distance {
        /// What to measure.
        metric: Metric,
        /// A column of vectors.
        left: ColumnId,
        /// What to compare them with.
        right: Operand,
    },
    /// Keeps the rows for which the predicate is true.
    Filter(Predicate),
    /// Keeps the first `k` rows in the order of a scalar column, and does not sort them.
    TopK {
        /// The column to order by. Floats are ordered as by [`f64::total_cmp`].
        column: ColumnId,
        /// How many rows to keep.
        k: usize,
        /// Whether the largest values come first.
        descending: bool,
        /// Whether rows without a value come first or last.
        absent_first: bool,
        /// Also keeps every row that ties with the last one kept, for a later sort on further keys.
        keep_ties: bool,
    },
}

/// The second operand of a distance.
#[derive(Clone, Debug)]
pub enum Operand {
    /// The vector in the same row of another column.
    Column(ColumnId),
    /// One vector for every row. Beside an F32 column it is narrowed to f32.
    Constant(Arc<[f64]>),
}

/// A condition on a row, in SQL's three-valued logic.
#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    /// True, false or unknown for every row.
    Constant(Option<bool>),
    /// Compares two scalars of one family: signed, unsigned or floating point. Floats are widened to f64 and
    /// ordered as by [`f64::total_cmp`], except that the two zeros are equal. Unknown if either has no value.
    Compare(Term, Comparison, Term),
    /// Whether the column, of any width, has no value.
    IsAbsent(ColumnId),
    /// The negation.
    Not(Box<Predicate>),
    /// True if all are true, false if any is false.
    All(Vec<Predicate>),
    /// True if any is true, false if all are false.
    Any(Vec<Predicate>),
}

/// One side of a comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Term {
    Column(ColumnId),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

/// How two terms are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}
