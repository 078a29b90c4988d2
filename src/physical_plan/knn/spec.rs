//! What a `KnnJoinExec` searches for.
//!
//! Every expression here reads the columns of a pair: the left input's, then the right input's, then the distance.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion_predict_runtime::Metric;

use crate::plans::ExprRef;

#[derive(Clone, Debug)]
pub(crate) struct Knn {
    pub metric: Metric,
    /// The left input's, and the right input's. So are the two of each key.
    pub vectors: [ExprRef; 2],
    pub keys: Vec<[ExprRef; 2]>,
    pub null_equality: NullEquality,
    pub conditions: Vec<ExprRef>,
    /// One for each input after the second.
    pub exclusions: Vec<Exclusion>,
    /// Whether a larger distance is the better one.
    pub descending: bool,
    /// A condition on the distance alone, which holds up to some distance and for no worse one. `conditions` imply it.
    pub bound: Option<ExprRef>,
    pub ranking: Option<Ranking>,
    /// Any but a full join. The side whose rows it reports on has the queries.
    pub join_type: JoinType,
    pub queries: JoinSide,
    /// Whether the other input could have the queries just as well.
    pub is_symmetric: bool,
    /// The input whose partitions are searched apart, as the tasks of a cluster must. Each meets all of the other inputs.
    pub split: Option<JoinSide>,
    /// The columns of a pair that it gives. The one after the distance is the mark of a mark join.
    pub output: Vec<usize>,
    pub schema: SchemaRef,
}

/// A pair is dropped if a row of another input has its keys, as by `NOT EXISTS`.
#[derive(Clone, Debug)]
pub(crate) struct Exclusion {
    /// The first of each reads the pair, and the second that other input.
    pub keys: Vec<[ExprRef; 2]>,
    pub null_equality: NullEquality,
}

/// Only the first `k` pairs of each query and group are needed.
#[derive(Clone, Debug)]
pub(crate) struct Ranking {
    pub k: usize,
    /// Whether those that tie with the last are needed too.
    pub with_ties: bool,
    /// A monotonic function of the distance.
    pub key: ExprRef,
    pub order: SortOptions,
    /// These and the `ties` each read one input. Those of the queries' input decide nothing.
    pub groups: Vec<ExprRef>,
    /// Decide between pairs with the same key.
    pub ties: Vec<PhysicalSortExpr>,
}

impl Knn {
    const DISTANCE: &str = "distance";

    /// The columns of a pair.
    pub fn pair_schema([left, right]: [&Schema; 2]) -> SchemaRef {
        let distance = Arc::new(Field::new(Self::DISTANCE, DataType::Float64, true));
        let fields = left.fields().iter().chain(right.fields()).cloned().chain([distance]);
        Arc::new(Schema::new(Vec::from_iter(fields)))
    }

    /// The distance of a pair, whose inputs have this many columns together.
    pub fn distance_column(columns: usize) -> ExprRef {
        Arc::new(Column::new(Self::DISTANCE, columns))
    }
}

/// 0 for the left, and 1 for the right.
pub(crate) fn position(side: JoinSide) -> usize {
    usize::from(side == JoinSide::Right)
}
