//! A batch of queries or of rows, with its vectors and keys computed.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{HashMap, NullEquality};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;
use datafusion_predict_runtime::search;

use super::keys::{KeyEncoder, evaluate_all};
use super::members::Members;
use super::roles::{QUERIES, ROWS, Roles};
use crate::boundary::{VectorColumn, is_summed_in_f32};
use crate::error::InFunction;
use crate::functions::metric_name;
use crate::plans::{ExprRef, batch_bytes};

/// Turns the batches of both sides into [`Side`]s that can be compared.
pub(super) struct Preparer {
    pub roles: Roles,
    pub in_f32: bool,
    keys: KeyEncoder,
    groups: KeyEncoder,
    pub ties: RowConverter,
}

pub(super) struct Side {
    pub batch: RecordBatch,
    pub vectors: VectorColumn,
    /// The same as they were computed.
    pub lists: ArrayRef,
    /// Queries have one group.
    pub members: Members,
    pub ties: Option<Arc<Rows>>,
    /// The rows for which an expression failed. That fails the query only if such a row joins another.
    failures: Failures,
}

type Failures = HashMap<u32, Arc<DataFusionError>>;

impl Preparer {
    /// The schemas are the rows' and the queries'.
    pub fn new(roles: Roles, schemas: [&Schema; 2]) -> Result<Self> {
        // Only a constant's own values say whether it can be narrowed.
        let operand = |role: usize| {
            let empty = RecordBatch::new_empty(Arc::new(schemas[role].clone()));
            let of_type = |data_type| ColumnarValue::Array(new_null_array(&data_type, 0));
            roles.vectors[role]
                .evaluate(&empty)
                .or_else(|_| roles.vectors[role].data_type(schemas[role]).map(of_type))
        };
        let in_f32 = is_summed_in_f32(&operand(ROWS)?, &operand(QUERIES)?)
            .in_function(metric_name(roles.knn.metric))?;
        let tie_fields = roles.ties.iter().map(|tie| {
            tie.expr
                .data_type(schemas[ROWS])
                .map(|data_type| SortField::new_with_options(data_type, tie.options))
        });
        Ok(Self {
            in_f32,
            keys: KeyEncoder::new(&roles.keys[ROWS], schemas[ROWS], roles.knn.null_equality)?,
            groups: KeyEncoder::new(&roles.groups, schemas[ROWS], NullEquality::NullEqualsNull)?,
            ties: RowConverter::new(tie_fields.collect::<Result<_>>()?)?,
            roles,
        })
    }

    pub fn prepare(&self, role: usize, batch: RecordBatch) -> Result<Side> {
        let (roles, mut failures) = (&self.roles, Failures::new());
        let mut evaluate = |expr| evaluate_leniently(expr, &batch, 0, &mut failures);
        let lists = evaluate(&roles.vectors[role])?;
        let vectors = VectorColumn::new(&lists, self.in_f32);
        let groups = roles.groups.iter().filter(|_| role == ROWS).map(&mut evaluate);
        let groups = self.groups.encode(&groups.collect::<Result<Vec<_>>>()?)?;
        let ties = roles.ties.iter().filter(|_| role == ROWS).map(|tie| evaluate(&tie.expr));
        let ties = ties.collect::<Result<Vec<_>>>()?;
        let keys = self.keys.encode(&evaluate_all(&roles.keys[role], &batch)?)?;
        Ok(Side {
            vectors: vectors.in_function(metric_name(roles.knn.metric))?,
            members: Members::new(keys, groups, batch.num_rows()),
            ties: (!ties.is_empty()).then(|| self.ties.convert_columns(&ties).map(Arc::new)).transpose()?,
            lists,
            batch,
            failures,
        })
    }
}

impl Side {
    /// The vectors of `rows`, for the screen. One that could not be computed is empty, so that it survives.
    pub fn with_vectors<T>(&self, rows: &[u32], use_them: impl FnOnce(search::Rows) -> T) -> T {
        self.vectors.with_rows(rows, |row| self.has_failures() && self.failures.contains_key(&row), use_them)
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Fails if an expression failed for one of `rows`.
    pub fn check(&self, mut rows: impl Iterator<Item = u32>) -> Result<()> {
        match self.has_failures().then(|| rows.find_map(|row| self.failures.get(&row))).flatten() {
            Some(error) => Err(DataFusionError::Shared(Arc::clone(error))),
            None => Ok(()),
        }
    }

    pub fn bytes(&self) -> usize {
        let ties = self.ties.as_ref().map_or(0, |ties| ties.size());
        batch_bytes(&self.batch) + self.vectors.own_bytes() + self.members.bytes() + ties
    }
}

/// Gives NULL for each row at which `expr` fails, and notes why. The batch starts at row `first`.
fn evaluate_leniently(
    expr: &ExprRef,
    batch: &RecordBatch,
    first: usize,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
    match expr.evaluate(batch).and_then(|values| values.into_array(rows)) {
        Err(error) if rows == 1 => {
            failures.insert(first as u32, Arc::new(error));
            Ok(new_null_array(&expr.data_type(batch.schema_ref())?, 1))
        }
        Err(_) if rows > 1 => {
            let start = evaluate_leniently(expr, &batch.slice(0, half), first, failures)?;
            let end = evaluate_leniently(expr, &batch.slice(half, rows - half), first + half, failures)?;
            Ok(concat(&[&start, &end])?)
        }
        outcome => outcome,
    }
}
