//! Plans `KnnJoinExec` for each join in the [form of a search](super::form).
//!
//! It runs before the rules that add sorts and exchanges, so the join's projection and exclusions lie directly above it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalSortExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::form::Search;
use crate::functions::DistanceUdf;
use crate::physical_plan::questions::likely_rows;
use crate::physical_plan::{Exclusion, Knn, KnnJoinExec, Ranking};
use crate::plans::{ExprRef, Plan, Subset, columns_of, substitute};

#[derive(Debug)]
pub(crate) struct PlanKnnJoins {
    /// Whether the plan's partitions may be tasks on other machines. Otherwise one partition uses every thread.
    pub is_distributed: bool,
}

impl PhysicalOptimizerRule for PlanKnnJoins {
    fn name(&self) -> &str {
        "plan_knn_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(JoinParts::of(node).is_some_and(|join| join.hint().is_some())))? {
            return Ok(plan);
        }
        plan.transform_down(|node| match View::of(&node, false)? {
            Some(view) if view.missing_exclusions == 0 => {
                view.plan(&node.schema(), self.is_distributed).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
    }
}

/// What DataFusion's joins have in common.
struct JoinParts<'a> {
    on: &'a [(ExprRef, ExprRef)],
    filter: Option<&'a JoinFilter>,
    join_type: JoinType,
    null_equality: NullEquality,
}

impl<'a> JoinParts<'a> {
    fn of(plan: &'a Plan) -> Option<Self> {
        if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.contains_projection()) {
            Some(Self {
                on: join.on(),
                filter: join.filter(),
                join_type: *join.join_type(),
                null_equality: join.null_equality(),
            })
        } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
            Some(Self {
                on: join.on(),
                filter: join.filter().as_ref(),
                join_type: join.join_type(),
                null_equality: join.null_equality(),
            })
        } else {
            let join =
                plan.downcast_ref::<NestedLoopJoinExec>().filter(|join| !join.contains_projection())?;
            Some(Self {
                on: &[],
                filter: join.filter(),
                join_type: *join.join_type(),
                null_equality: NullEquality::NullEqualsNothing,
            })
        }
    }

    fn hint(&self) -> Option<(&'a Search, &'a [ExprRef])> {
        split_conjunction(self.filter?.expression()).into_iter().find_map(as_hint)
    }
}

fn as_hint(expr: &ExprRef) -> Option<(&Search, &[ExprRef])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    Some((call.fun().inner().downcast_ref()?, call.args()))
}

/// A plan, as a search and expressions over the columns of its pairs.
struct View {
    /// Its output and its schema are those of the join, with the distance after them.
    knn: Knn,
    inputs: Vec<Plan>,
    /// The call that the search measures.
    distance: ExprRef,
    /// For each column of the plan.
    columns: Vec<ExprRef>,
    /// The anti joins that the ranking comes after, and that have not been taken in yet.
    missing_exclusions: usize,
}

impl View {
    /// It looks through a projection that computes something only at the top, or if that is `below_exclusion`.
    fn of(plan: &Plan, below_exclusion: bool) -> Result<Option<Self>> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let Some(mut view) = Self::of(projection.input(), below_exclusion)? else { return Ok(None) };
            let is_plain = |expr: &ExprRef| expr.downcast_ref().map_or(expr, CastExpr::expr).is::<Column>();
            if view.columns.iter().any(is_volatile) || !(below_exclusion || view.columns.iter().all(is_plain))
            {
                return Ok(None);
            }
            view.columns =
                projection.expr().iter().map(|own| view.resolve(&own.expr)).collect::<Result<_>>()?;
            return Ok(Some(view));
        }
        let Some(join) = JoinParts::of(plan).filter(|_| !plan.boundedness().is_unbounded()) else {
            return Ok(None);
        };
        if join.hint().is_some() {
            return Self::of_search(plan, &join);
        }
        if join.join_type != JoinType::LeftAnti || join.filter.is_some() {
            return Ok(None);
        }
        let Some(mut view) = Self::of(plan.children()[0], true)?.filter(|view| view.missing_exclusions > 0)
        else {
            return Ok(None);
        };
        let keys = join.on.iter().map(|(of_pair, other)| Ok([view.resolve(of_pair)?, Arc::clone(other)]));
        let exclusion = Exclusion { keys: keys.collect::<Result<_>>()?, null_equality: join.null_equality };
        view.knn.exclusions.push(exclusion);
        view.inputs.push(Arc::clone(plan.children()[1]));
        view.missing_exclusions -= 1;
        Ok(Some(view))
    }

    fn of_search(plan: &Plan, join: &JoinParts) -> Result<Option<Self>> {
        let (Some(filter), Some((search, arguments))) = (join.filter, join.hint()) else { return Ok(None) };
        let inputs: Vec<Plan> = plan.children().into_iter().cloned().collect();
        let pair = Knn::pair_schema([&inputs[0].schema(), &inputs[1].schema()]);
        let (left, both) = (inputs[0].schema().fields().len(), pair.fields().len() - 1);
        let column = |index: usize| {
            Arc::new(Column::new(pair.fields().get(index).map_or("mark", |own| own.name()), index)) as ExprRef
        };
        let of_pair = |expr: &ExprRef| {
            substitute(expr, |own| {
                filter
                    .column_indices()
                    .get(own.index())
                    .map(|at| column(at.index + if at.side == JoinSide::Right { left } else { 0 }))
            })
        };
        let distance = of_pair(&arguments[0])?;
        let measured = |expr: &ExprRef| reading_distance(of_pair(expr)?, &distance, both);
        let call = distance
            .downcast_ref::<ScalarFunctionExpr>()
            .and_then(|call| Some((call.fun().inner().downcast_ref::<DistanceUdf>()?, call.args())));
        let Some((function, [a, b])) = call else { return Ok(None) };
        let reads_left = |vector| Subset::read_by([vector]).0.first().is_some_and(|&first| first < left);

        let keys: Vec<ExprRef> = arguments[2..].iter().map(measured).collect::<Result<_>>()?;
        let ranking = search.ranking.as_ref().map(|shape| {
            let (groups, order) = keys.split_at(keys.len() - shape.order.len());
            let ties = order
                .iter()
                .zip(&shape.order)
                .skip(1)
                .map(|(key, &options)| PhysicalSortExpr::new(Arc::clone(key), options));
            let (key, groups) = (Arc::clone(&order[0]), groups.to_vec());
            Ranking {
                k: shape.k,
                with_ties: shape.with_ties,
                key,
                order: shape.order[0],
                groups,
                ties: ties.collect(),
            }
        });
        let on = join
            .on
            .iter()
            .map(|(a, b)| Ok([Arc::clone(a), substitute(b, |own| Some(column(left + own.index())))?]));
        let conditions =
            split_conjunction(filter.expression()).into_iter().filter(|own| as_hint(own).is_none());
        let is_true = |expr: &ExprRef| {
            expr.downcast_ref::<Literal>().is_some_and(|own| *own.value() == ScalarValue::from(true))
        };
        let mut output = Vec::from_iter(match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => 0..left,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => left..both,
            _ => 0..both,
        });
        output.extend(matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark).then_some(both + 1));
        let columns = output.iter().map(|&index| column(index)).collect();
        output.push(both);
        let fields = Vec::from_iter(plan.schema().fields().iter().chain([&pair.fields()[both]]).cloned());
        let is_right_smaller =
            likely_rows(&inputs[0])?.zip(likely_rows(&inputs[1])?).is_some_and(|(left, right)| right < left);
        let knn = Knn {
            metric: function.metric,
            vectors: if reads_left(a) { [a, b] } else { [b, a] }.map(Arc::clone),
            keys: on.collect::<Result<_>>()?,
            null_equality: join.null_equality,
            conditions: conditions.map(measured).collect::<Result<_>>()?,
            exclusions: Vec::new(),
            descending: search.descending,
            bound: Some(measured(&arguments[1])?).filter(|bound| !is_true(bound)),
            ranking,
            join_type: join.join_type,
            queries: search.queries().unwrap_or(if is_right_smaller {
                JoinSide::Right
            } else {
                JoinSide::Left
            }),
            is_symmetric: search.queries().is_none(),
            split: None,
            output,
            schema: Arc::new(Schema::new(fields)),
        };
        Ok(Some(Self { knn, inputs, distance, columns, missing_exclusions: search.exclusions }))
    }

    /// `expr` over the plan, in the columns of a pair.
    fn resolve(&self, expr: &ExprRef) -> Result<ExprRef> {
        substitute(expr, |column| self.columns.get(column.index()).cloned())
    }

    /// The operator, which gives only the columns that are read, below a projection that has `schema`.
    fn plan(self, schema: &SchemaRef, is_distributed: bool) -> Result<Plan> {
        let Self { mut knn, inputs, distance, columns, .. } = self;
        let both = inputs[..2].iter().map(|input| input.schema().fields().len()).sum();
        let columns = columns
            .into_iter()
            .map(|own| reading_distance(own, &distance, both))
            .collect::<Result<Vec<_>>>()?;
        let given = Subset::read_by(&columns);
        let fields = Vec::from_iter(
            given.0.iter().filter_map(|column| knn.output.iter().position(|own| own == column)),
        );
        knn.schema = Arc::new(knn.schema.project(&fields)?);
        let exprs = columns
            .iter()
            .zip(columns_of(schema))
            .map(|(own, named)| Ok(ProjectionExpr::new(given.renumber(own)?, named.alias)));
        let exprs = exprs.collect::<Result<Vec<_>>>()?;
        knn.output = given.0;
        if is_distributed {
            let [left, right] = [likely_rows(&inputs[0])?, likely_rows(&inputs[1])?];
            let larger = left
                .zip(right)
                .map(|(left, right)| if left > right { JoinSide::Left } else { JoinSide::Right });
            // Whether a query has a match is known only to a task that has seen all of the rows.
            knn.split = Some(if knn.join_type == JoinType::Inner {
                larger.unwrap_or(knn.queries.negate())
            } else {
                knn.queries
            });
        }
        Ok(Arc::new(ProjectionExec::try_new(exprs, KnnJoinExec::plan(Arc::new(knn), inputs))?))
    }
}

/// `expr` with a pair's own column in the place of each call of `distance`. The inputs have `columns` together.
fn reading_distance(expr: ExprRef, distance: &ExprRef, columns: usize) -> Result<ExprRef> {
    expr.transform_down(|part| {
        Ok(if part.eq(distance) {
            Transformed::yes(Knn::distance_column(columns))
        } else {
            Transformed::no(part)
        })
    })
    .data()
}
