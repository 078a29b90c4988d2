//! The keys of joins and groups, as bytes that can be hashed.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::NullEquality;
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
        self.can_match(row).then(|| self.bytes.as_ref().map_or(&[][..], |bytes| bytes.row(row).data()))
    }

    pub fn can_match(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn are_absent(&self) -> bool {
        self.bytes.is_none()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.as_ref().map_or(0, Rows::size)
    }
}

pub(super) fn evaluate_all(exprs: &[ExprRef], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}
