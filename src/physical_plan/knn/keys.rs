//! The keys of joins and groups, as bytes that can be hashed.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{HashMap, NullEquality};
use datafusion::error::Result;

use crate::boundary::any_null;
use crate::plans::ExprRef;

pub(super) struct KeyEncoder {
    converter: RowConverter,
    null_equality: NullEquality,
}

/// The key of each row of a batch.
pub(super) struct Keys {
    /// `None` if there are no keys, so that all rows have the same.
    bytes: Option<Rows>,
    /// The rows that can match nothing.
    nulls: Option<NullBuffer>,
}

impl KeyEncoder {
    pub fn new(exprs: &[ExprRef], schema: &Schema, null_equality: NullEquality) -> Result<Self> {
        let fields = exprs.iter().map(|expr| expr.data_type(schema).map(SortField::new));
        Ok(Self { converter: RowConverter::new(fields.collect::<Result<_>>()?)?, null_equality })
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Keys> {
        let strict = columns.iter().filter(|_| self.null_equality == NullEquality::NullEqualsNothing);
        Ok(Keys {
            bytes: (!columns.is_empty()).then(|| self.converter.convert_columns(columns)).transpose()?,
            nulls: any_null(strict.map(|column| column.logical_nulls())),
        })
    }
}

impl Keys {
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let can_match = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        can_match.then(|| self.bytes.as_ref().map_or(&[][..], |bytes| bytes.row(row).data()))
    }

    /// Sorts `rows` by their keys, and leaves out those that can match nothing.
    pub fn group(&self, rows: Vec<u32>) -> Vec<(Vec<u8>, Vec<u32>)> {
        if self.bytes.is_none() {
            return vec![(Vec::new(), rows)];
        }
        let mut groups = HashMap::<Vec<u8>, Vec<u32>>::new();
        for (row, key) in rows.into_iter().filter_map(|row| Some((row, self.get(row as usize)?))) {
            groups.entry_ref(key).or_default().push(row);
        }
        groups.into_iter().collect()
    }
}

pub(super) fn evaluate_all(exprs: &[ExprRef], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}
