//! A run of filters, sorts and limits, and the calls that are put between them.
//!
//! Calls only append columns, so the original columns keep their positions all the way up, and a later operator
//! can read what was computed for an earlier one.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::find::{Found, Operands, as_call, contains_call, operands};
use crate::PredictOptions;
use crate::physical_plan::{Call, ExprRef, Plan, PredictExec, Remarks, columns_of};

const PREFIX: &str = "__predict_";
/// The index of a call's output until the chain is built: a call may gain outputs, which moves later ones.
const UNPLACED: usize = usize::MAX;

/// Names for appended columns. DataFusion pushes filters down by name, so each is unique in the whole plan.
pub(super) struct Names(Cell<u64>);

impl Names {
    pub fn unused_in(plan: &Plan) -> Result<Self> {
        let mut highest = 0;
        plan.apply(|node| {
            let schema = node.schema();
            let numbers =
                schema.fields().iter().filter_map(|field| field.name().strip_prefix(PREFIX)?.parse().ok());
            highest = numbers.fold(highest, u32::max);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(Cell::new(highest.into())))
    }

    fn next(&self) -> String {
        self.0.set(self.0.get() + 1);
        format!("{PREFIX}{}", self.0.get())
    }
}

pub(super) struct Chain<'a> {
    input: Plan,
    stages: Vec<Stage>,
    /// The rows that a limit above the stages being added may be content with.
    wanted_rows: usize,
    options: &'a PredictOptions,
    names: &'a Names,
}

enum Stage {
    Call(Call),
    /// A link with no call in it.
    Kept(Plan),
    /// Some of a filter's conjuncts.
    Filter(FilterExec, ExprRef),
    Sort(SortExec, Vec<PhysicalSortExpr>),
}

impl<'a> Chain<'a> {
    /// Takes in `top` and what is below it, for as long as they are [links](is_link).
    pub fn ending_at(top: &Plan, options: &'a PredictOptions, names: &'a Names) -> Result<Self> {
        let (mut nodes, mut input, mut wanted_rows) = (Vec::new(), top, usize::MAX);
        while is_link(input) {
            wanted_rows =
                if input.is::<SortExec>() { usize::MAX } else { limit_of(input).unwrap_or(wanted_rows) };
            nodes.push((input, wanted_rows));
            input = input.children()[0];
        }
        let mut chain =
            Self { input: Arc::clone(input), stages: Vec::new(), wanted_rows: usize::MAX, options, names };
        for (node, wanted_rows) in nodes.into_iter().rev() {
            chain.wanted_rows = wanted_rows;
            match (node.downcast_ref::<FilterExec>(), node.downcast_ref::<SortExec>()) {
                (Some(filter), _) if contains_call(filter.predicate()) => chain.filter(filter)?,
                (_, Some(sort)) if sort.expr().iter().any(|key| contains_call(&key.expr)) => {
                    chain.sort(sort)?
                }
                _ => chain.stages.push(Stage::Kept(Arc::clone(node))),
            }
        }
        Ok(Self { wanted_rows: usize::MAX, ..chain })
    }

    /// Each call sees only the rows that the conjuncts without calls, and those before its own, have kept.
    fn filter(&mut self, filter: &FilterExec) -> Result<()> {
        let (with_calls, mut waiting): (Vec<ExprRef>, Vec<ExprRef>) =
            split_conjunction(filter.predicate()).into_iter().cloned().partition(contains_call);
        for conjunct in with_calls {
            let position = self.stages.len();
            let lifted = self.lift(vec![(conjunct, true)])?;
            if self.stages.len() > position && !waiting.is_empty() {
                // Only the last part gets a limit, and a filter without one holds rows back until it has a batch.
                let part = filter.with_batch_size(self.wanted_rows.clamp(1, filter.batch_size()))?;
                self.stages.insert(position, Stage::Filter(part, conjunction(waiting.drain(..))));
            }
            waiting.extend(lifted);
        }
        self.stages.push(Stage::Filter(filter.clone(), conjunction(waiting)));
        Ok(())
    }

    fn sort(&mut self, sort: &SortExec) -> Result<()> {
        let lifted = self.lift(sort.expr().iter().map(|key| (Arc::clone(&key.expr), true)).collect())?;
        let keys =
            lifted.into_iter().zip(sort.expr()).map(|(expr, key)| PhysicalSortExpr::new(expr, key.options));
        self.stages.push(Stage::Sort(sort.clone(), keys.collect()));
        Ok(())
    }

    /// Replaces the calls in one operator's expressions by columns, which [`place_columns`] later numbers. Each
    /// comes with whether it is evaluated for every row.
    ///
    /// A call that only some rows reach stays where it is, since it could fail on the others, unless it is
    /// computed for all of them anyway.
    pub fn lift(&mut self, exprs: Vec<(ExprRef, bool)>) -> Result<Vec<ExprRef>> {
        let first = exprs.into_iter().map(|(expr, every_row)| self.replace(expr, every_row));
        let first: Vec<ExprRef> = first.collect::<Result<_>>()?;
        first.into_iter().map(|expr| self.replace(expr, false)).collect()
    }

    fn replace(&mut self, expr: ExprRef, every_row: bool) -> Result<ExprRef> {
        let expr = expr.transform_down_up(
            |expr| match operands(&expr) {
                Operands::Always => Ok(Transformed::no(expr)),
                Operands::FirstOnly | Operands::Unknown => {
                    Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump))
                }
            },
            |expr| {
                if matches!(operands(&expr), Operands::FirstOnly) {
                    let mut reached = every_row;
                    return expr.map_children(|operand| {
                        self.replace(operand, std::mem::take(&mut reached)).map(Transformed::yes)
                    });
                }
                let column = as_call(&expr).and_then(|found| self.column_for(found, every_row));
                Ok(column.map_or(Transformed::no(expr), Transformed::yes))
            },
        );
        expr.data()
    }

    fn column_for(&mut self, found: Found, may_add: bool) -> Option<ExprRef> {
        let Found { function, reading, arguments, device, expr } = found;
        let device = device.unwrap_or(self.options.device);
        let may_share = self.options.optimize && !arguments.iter().any(is_volatile);
        let is_same = |stage: &Stage| {
            matches!(stage, Stage::Call(call)
                if may_share && call.function == function && call.device == device && call.arguments == arguments)
        };
        let position = self.stages.iter().position(is_same).or(may_add.then_some(self.stages.len()))?;
        if position == self.stages.len() {
            let (arguments, outputs) = (arguments.to_vec(), Vec::new());
            self.stages.push(Stage::Call(Call {
                function,
                arguments,
                outputs,
                device,
                wanted_rows: self.wanted_rows,
            }));
        }
        let Stage::Call(Call { outputs, .. }) = &mut self.stages[position] else { return None };
        let output = outputs.iter().position(|(other, _)| *other == reading).unwrap_or(outputs.len());
        if output == outputs.len() {
            outputs
                .push((reading, Arc::new(Field::new(self.names.next(), expr.return_type().clone(), true))));
        }
        Some(Arc::new(Column::new(outputs[output].1.name(), UNPLACED)))
    }

    /// The operators, or `None` if no call was lifted.
    pub fn build(self) -> Result<Option<Plan>> {
        if !self.stages.iter().any(|stage| matches!(stage, Stage::Call(_))) {
            return Ok(None);
        }
        self.stages.into_iter().try_fold(self.input, |input, stage| stage.above(input)).map(Some)
    }

    /// The operators under a projection of `exprs`, which has `schema`.
    pub fn project(mut self, exprs: &[ProjectionExpr], schema: &Schema) -> Result<Option<Plan>> {
        let lifted = self.lift(exprs.iter().map(|column| (Arc::clone(&column.expr), true)).collect())?;
        let Some(input) = self.build()? else { return Ok(None) };
        let columns = lifted.into_iter().zip(exprs).map(|(expr, column)| {
            Ok(ProjectionExpr::new(place_columns(expr, &input.schema())?, column.alias.clone()))
        });
        let columns: Vec<ProjectionExpr> = columns.collect::<Result<_>>()?;
        Ok(Some(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, input, schema)?)))
    }

    /// The operators, with the appended columns dropped again.
    pub fn close(self) -> Result<Option<Plan>> {
        let schema = self.input.schema();
        self.project(&columns_of(&schema), &schema)
    }
}

/// Whether the operator passes on some of its input's rows, with all of their columns.
pub(super) fn is_link(node: &Plan) -> bool {
    let is_plain = |filter: &FilterExec| filter.projection().is_none() && filter.fetch().is_none();
    node.is::<SortExec>() || node.downcast_ref().is_some_and(is_plain) || limit_of(node).is_some()
}

/// The rows after which a limit stops reading.
fn limit_of(node: &Plan) -> Option<usize> {
    let global =
        node.downcast_ref::<GlobalLimitExec>().and_then(|limit| limit.fetch()?.checked_add(limit.skip()));
    global.or(node.downcast_ref::<LocalLimitExec>().map(LocalLimitExec::fetch))
}

impl Stage {
    fn above(self, input: Plan) -> Result<Plan> {
        let schema = input.schema();
        let place = |expr| place_columns(expr, &schema);
        Ok(match self {
            Self::Kept(node) => replace_children_if_necessary(node, vec![input])?,
            Self::Call(mut call) => {
                call.arguments = call.arguments.into_iter().map(place).collect::<Result<_>>()?;
                PredictExec::plan(Arc::new(call), Remarks::default(), input)?
            }
            Self::Filter(filter, predicate) => Arc::new(
                FilterExecBuilder::from(&filter)
                    .with_input(input)
                    .with_predicate(place(predicate)?)
                    .build()?,
            ),
            Self::Sort(sort, keys) => {
                let keys =
                    keys.into_iter().map(|key| Ok(PhysicalSortExpr::new(place(key.expr)?, key.options)));
                let ordering = LexOrdering::new(keys.collect::<Result<Vec<_>>>()?);
                let ordering = ordering.ok_or_else(|| internal_datafusion_err!("a sort has no keys"))?;
                let new =
                    SortExec::new(ordering, input).with_preserve_partitioning(sort.preserve_partitioning());
                Arc::new(new.with_fetch(sort.fetch()))
            }
        })
    }
}

/// Gives the columns that [`Chain::lift`] made their positions in `schema`.
pub(super) fn place_columns(expr: ExprRef, schema: &Schema) -> Result<ExprRef> {
    expr.transform_up(|expr| match expr.downcast_ref::<Column>() {
        Some(column) if column.index() == UNPLACED => {
            Ok(Transformed::yes(Arc::new(Column::new_with_schema(column.name(), schema)?) as ExprRef))
        }
        _ => Ok(Transformed::no(expr)),
    })
    .data()
}
