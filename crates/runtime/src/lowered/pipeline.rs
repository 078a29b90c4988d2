//! Work that stays on a device between one upload and one download.
//!
//! A pipeline works on a table of columns and a selection of its rows, which starts as all of them. A stage
//! appends columns, computed for the selected rows, or narrows the selection. A join replaces the rows by pairs.

use std::ops::Range;
use std::sync::Arc;

pub use super::script::{Feature, Script};
pub use super::{Encoder, Tokens};
use crate::base::Metric;
use crate::ir::Graph;

/// The most keys of a join or of groups.
pub const MAX_KEYS: usize = 64;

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

    /// The type of 64 bits that holds all of its values.
    pub fn widest(self) -> Self {
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Self::I64,
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Self::U64,
            Self::F32 | Self::F64 => Self::F64,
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

impl HostColumn<'_> {
    /// Some consecutive rows.
    pub fn slice(self, rows: Range<usize>) -> Self {
        let row_bytes = self.width * self.element.bytes();
        let values = &self.values[rows.start * row_bytes..rows.end * row_bytes];
        Self { values, present: self.present.map(|present| &present[rows]), ..self }
    }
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
    /// Appends a script's outputs, as F64 if its model gives that and else as F32. A row that the CPU would refuse
    /// makes the job fail with [`ErrorKind::Input`](crate::base::ErrorKind::Input).
    Script {
        /// Devices keep it as they do a network's weights.
        script: Arc<Script>,
        /// Its features, in order.
        features: Vec<Features>,
    },
    /// Appends the vector or the scores of each row, as F32, from the next [`Tokens`] of the batch. No earlier stage may have
    /// changed which rows there are.
    Encode {
        /// Devices keep its weights as they do a network's.
        encoder: Arc<Encoder>,
        /// For each text of a row, a column of any width that has a value where there is that text.
        texts: Vec<ColumnId>,
    },
    /// Pairs each selected row with rows of the batch's next table, and makes a [`Window`] of those pairs the rows.
    /// They are in the order of the rows, and then in the table's.
    ///
    /// Earlier columns follow their rows. It appends two of U32: each pair's row before the join, and in the table.
    Join {
        /// Scalar integers, of the sizes of the table's keys.
        keys: Vec<ColumnId>,
        /// Which pairs there are.
        kind: JoinKind,
    },
    /// Appends a column of the table of an earlier join.
    Fetch {
        /// Which join, from 0.
        join: usize,
        /// Which of the columns that were uploaded with its table.
        column: usize,
    },
    /// Leaves one row of each group selected, and appends a column for each reduction. With no rows there is no group.
    Aggregate {
        /// Scalar integers. Rows that lack the same keys can be in one group.
        keys: Vec<ColumnId>,
        /// Each with its column, which only a count of all rows has none of.
        reductions: Vec<(Reducer, Option<ColumnId>)>,
    },
    /// Selects the pairs of a row and a query that may be near enough, in no order. A pair's number is its row times the
    /// number of queries, plus its query. It must be the only stage, and it leaves no columns.
    Screen {
        /// F32 or F64.
        vectors: ColumnId,
        /// What the rows are compared with.
        queries: Arc<ScreenedQueries>,
        /// Which pairs are near enough.
        cutoffs: Cutoffs,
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
    /// Appends an F64 column as F32.
    Narrow(ColumnId),
    /// Appends a column of floats again, with no value in the rows that have a NaN.
    MaskNans(ColumnId),
    /// Appends, as I64, the position of the largest value in each row of a column of floats: the first of equals.
    /// For a scalar column it is 1 where the value is above 0.5, else 0.
    Class(ColumnId),
    /// Appends a distance, as F64, with no value where it is not a number. Both operands are F32, or both are F64.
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

/// The queries of a [`Screen`](crate::cpu::Screen), and what a device needs to bring rows to the same form.
#[derive(Debug)]
pub struct ScreenedQueries {
    /// Gives the products of a row's form with the form of each query.
    pub(crate) products: Arc<Graph>,
    pub(crate) metric: Metric,
    pub(crate) sign: f32,
    pub(crate) slack: f32,
    pub(crate) centre: Vec<f64>,
    /// Each query's part in the error of a pair's score.
    pub(crate) errors: Vec<f32>,
}

impl ScreenedQueries {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.products.bytes() + size_of_val(&self.centre[..]) + size_of_val(&self.errors[..])
    }

    /// The length of the vectors.
    pub fn width(&self) -> usize {
        self.centre.len()
    }
}

/// The pairs that a [`Stage::Screen`] must not miss.
#[derive(Clone, Debug)]
pub struct Cutoffs {
    /// For each query: a [`Screen::threshold`](crate::cpu::Screen::threshold), minus infinity to keep all rows, or
    /// infinity to keep none.
    pub thresholds: Vec<f32>,
    /// Whether the rows whose distances are all NULL must survive.
    pub wants_undefined: bool,
    /// If it is set, each query needs only this many of the nearest rows, and those that tie with the last.
    pub nearest: Option<usize>,
}

/// Consecutive features of a [`Script`]. Integers and the codes of texts are I64; floats may be of any type.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// The column that has them.
    pub column: ColumnId,
    /// The number of features.
    pub width: usize,
    /// Whether they are missing in a row without a value. Otherwise such a row has no result.
    pub may_be_missing: bool,
}

/// What a join gives for each row. Where that has no row of the table, it has the table's row of NULLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    /// A pair for each match.
    Inner,
    /// The same, or one pair if there is no match.
    Left,
    /// One pair if there is a match.
    Semi,
    /// One pair if there is none.
    Anti,
}

/// Some consecutive pairs of a join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of pairs to skip.
    pub skipped: u64,
    /// The maximum number of pairs to emit.
    pub limit: usize,
}

/// An aggregate function. A count is I64. The others have the [widest](Element::widest) type of their
/// column's kind, and no value for a group that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    /// The number of values.
    Count,
    /// Their sum. That of integers wraps around.
    Sum,
    /// The smallest. Floats are ordered as by [`f64::total_cmp`].
    Min,
    /// The largest.
    Max,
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
