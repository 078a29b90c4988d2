//! Builds the operator's batches, and sends them to its stream.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{JoinType, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use tokio::sync::mpsc::Sender;

use super::best::Entry;
use super::kept::Kept;
use super::roles::{QUERIES, ROWS, Roles, distance_array};
use crate::physical_plan::batch_of;
use crate::plans::{batch_bytes, rows_per_batch};

#[derive(Clone)]
pub(super) struct Output {
    pub sender: Sender<Result<RecordBatch>>,
    pub batch_size: usize,
    pub baseline: BaselineMetrics,
}

/// What goes beside each query of a batch.
pub(super) enum Beside<'a> {
    /// The [given](Roles::given) columns of a row, and its distance.
    Pairs(&'a RecordBatch, &'a [f64]),
    /// NULLs, or for a mark join whether it has a match.
    Nothing { is_matched: &'a [bool] },
}

impl Output {
    /// The rows of a batch, if the given columns of a row take `row_bytes`.
    pub fn batch_rows(&self, roles: &Roles, queries: &RecordBatch, row_bytes: usize) -> usize {
        let given = roles.knn.output.iter().filter(|at| roles.columns[QUERIES].contains(at));
        let given = queries.project(&Vec::from_iter(given.map(|at| at - roles.columns[QUERIES].start)));
        let query_bytes = given.map_or(0, |given| batch_bytes(&given)) / queries.num_rows().max(1);
        self.batch_size.min(rows_per_batch(query_bytes + row_bytes))
    }

    pub async fn give(
        &mut self,
        roles: &Roles,
        queries: &RecordBatch,
        chosen: &UInt32Array,
        beside: Beside<'_>,
    ) -> Result<()> {
        let (knn, distance) = (&roles.knn, roles.columns[ROWS].len() + roles.columns[QUERIES].len());
        let column = |(&at, field): (&usize, &FieldRef)| -> Result<ArrayRef> {
            Ok(match beside {
                _ if roles.columns[QUERIES].contains(&at) => {
                    take(queries.column(at - roles.columns[QUERIES].start), chosen, None)?
                }
                Beside::Pairs(_, distances) if at == distance => distance_array(distances),
                Beside::Pairs(rows, _) => Arc::clone(
                    rows.column(roles.given.0.partition_point(|&own| own < at - roles.columns[ROWS].start)),
                ),
                Beside::Nothing { is_matched } if at > distance => Arc::new(BooleanArray::from(
                    Vec::from_iter(chosen.values().iter().map(|&query| is_matched[query as usize])),
                )),
                Beside::Nothing { .. } => new_null_array(field.data_type(), chosen.len()),
            })
        };
        let columns = knn.output.iter().zip(knn.schema.fields()).map(column).collect::<Result<_>>()?;
        let batch = batch_of(Arc::clone(&knn.schema), columns, chosen.len())?.record_output(&self.baseline);
        self.sender.send(Ok(batch)).await.map_err(|_| exec_datafusion_err!("the search has been dropped"))
    }

    /// Gives each query with the kept row of its entry, and empties the list.
    pub async fn give_entries(
        &mut self,
        roles: &Roles,
        queries: &RecordBatch,
        kept: &Kept,
        found: &mut Vec<(u32, Entry)>,
    ) -> Result<()> {
        if found.is_empty() {
            return Ok(());
        }
        let chosen = UInt32Array::from_iter_values(found.iter().map(|pair| pair.0));
        let rows = kept.take(found.iter().map(|pair| pair.1.place))?;
        let distances = Vec::from_iter(found.drain(..).map(|pair| pair.1.distance));
        self.give(roles, queries, &chosen, Beside::Pairs(&rows, &distances)).await
    }

    /// Gives the queries that the type of the join reports on their own.
    pub async fn give_queries(
        &mut self,
        roles: &Roles,
        queries: &RecordBatch,
        is_matched: &[bool],
    ) -> Result<()> {
        let is_given = |&query: &u32| match roles.knn.join_type {
            JoinType::LeftMark | JoinType::RightMark => true,
            JoinType::LeftSemi | JoinType::RightSemi => is_matched[query as usize],
            _ => !is_matched[query as usize],
        };
        let chosen = Vec::from_iter((0..is_matched.len() as u32).filter(is_given));
        for chosen in chosen.chunks(self.batch_rows(roles, queries, 0)) {
            self.give(roles, queries, &chosen.to_vec().into(), Beside::Nothing { is_matched }).await?;
        }
        Ok(())
    }
}
