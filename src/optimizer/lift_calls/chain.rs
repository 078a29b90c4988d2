//! A run of filters, sorts, limits and projections, and the calls that are put between them.
//!
//! Calls only append columns, and a projection appends those that are needed above it. So the original columns keep
//! their positions all the way up, and a later operator can read what was computed for an earlier one.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalSortExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;

use super::find::{Found, Operands, as_call, contains_call, operands};
use super::stage::{RowOperator, UNPLACED};
use crate::PredictOptions;
use crate::physical_plan::Call;
use crate::plans::{ExprRef, Plan, columns_of, substitute};

const PREFIX: &str = "__predict_";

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

    pub fn next(&self) -> String {
        self.0.set(self.0.get() + 1);
        format!("{PREFIX}{}", self.0.get())
    }
}

pub(super) struct Chain<'a> {
    input: Plan,
    stages: Vec<RowOperator>,
    /// What each column above the last projection is, in the columns of `input`. A column that has no such
    /// expression, being volatile, has a new name.
    origins: Vec<ExprRef>,
    schema: SchemaRef,
    /// The rows that a limit above the stages being added may be content with.
    wanted_rows: usize,
    options: &'a PredictOptions,
    names: &'a Names,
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
        let origins = columns_of(&input.schema()).into_iter().map(|column| column.expr).collect();
        let (input, schema) = (Arc::clone(input), top.schema());
        let mut chain =
            Self { input, stages: Vec::new(), origins, schema, wanted_rows: usize::MAX, options, names };
        for (node, wanted_rows) in nodes.into_iter().rev() {
            chain.wanted_rows = wanted_rows;
            if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
                chain.projection(projection.expr(), node.schema())?;
                continue;
            }
            match (node.downcast_ref::<FilterExec>(), node.downcast_ref::<SortExec>()) {
                (Some(filter), _) if contains_call(filter.predicate()) => chain.filter(filter)?,
                (_, Some(sort)) if sort.expr().iter().any(|key| contains_call(&key.expr)) => {
                    chain.sort(sort)?
                }
                _ => chain.stages.push(RowOperator::Kept(Arc::clone(node))),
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
                self.stages.insert(position, RowOperator::Filter(part, conjunction(waiting.drain(..))));
            }
            waiting.extend(lifted);
        }
        self.stages.push(RowOperator::Filter(filter.clone(), conjunction(waiting)));
        Ok(())
    }

    fn sort(&mut self, sort: &SortExec) -> Result<()> {
        let lifted = self.lift(sort.expr().iter().map(|key| (Arc::clone(&key.expr), true)).collect())?;
        let keys =
            lifted.into_iter().zip(sort.expr()).map(|(expr, key)| PhysicalSortExpr::new(expr, key.options));
        self.stages.push(RowOperator::Sort(sort.clone(), keys.collect()));
        Ok(())
    }

    fn projection(&mut self, columns: &[ProjectionExpr], schema: SchemaRef) -> Result<()> {
        let lifted = self.lift(columns.iter().map(|column| (Arc::clone(&column.expr), true)).collect())?;
        let origin = |expr: &ExprRef| match is_volatile(expr) {
            true => Ok(Arc::new(Column::new(&self.names.next(), UNPLACED)) as ExprRef),
            false => self.origin(expr),
        };
        self.origins = lifted.iter().map(origin).collect::<Result<_>>()?;
        let columns =
            lifted.into_iter().zip(columns).map(|(expr, column)| ProjectionExpr::new(expr, &column.alias));
        self.stages.push(RowOperator::Project(columns.collect(), schema, BTreeSet::new()));
        Ok(())
    }

    fn origin(&self, expr: &ExprRef) -> Result<ExprRef> {
        substitute(expr, |column| match column.index() {
            UNPLACED => Some(Arc::new(column.clone())),
            index => self.origins.get(index).cloned(),
        })
    }

    /// Replaces the calls in one operator's expressions by columns, which are numbered when it is built. Each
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
        let Found { function, reading, arguments, device, is_lenient, expr } = found;
        let origins: Vec<ExprRef> =
            arguments.iter().map(|argument| self.origin(argument)).collect::<Result<_>>().ok()?;
        let device = device.unwrap_or(self.options.device);
        let may_share = self.options.optimize && !arguments.iter().any(is_volatile);
        let is_same = |stage: &RowOperator| {
            matches!(stage, RowOperator::Call(call, others) if may_share
                && (&call.function, call.device, others) == (&function, device, &origins)
                && (is_lenient || !call.is_lenient))
        };
        let position = self.stages.iter().position(is_same).or(may_add.then_some(self.stages.len()))?;
        if position == self.stages.len() {
            let (arguments, outputs) = (arguments.to_vec(), Vec::new());
            self.stages.push(RowOperator::Call(
                Call { function, arguments, outputs, device, wanted_rows: self.wanted_rows, is_lenient },
                origins,
            ));
        }
        let RowOperator::Call(Call { outputs, .. }, _) = &mut self.stages[position] else { return None };
        let output = outputs.iter().position(|(other, _)| *other == reading).unwrap_or(outputs.len());
        if output == outputs.len() {
            outputs
                .push((reading, Arc::new(Field::new(self.names.next(), expr.return_type().clone(), true))));
        }
        let name = outputs[output].1.name().clone();
        for stage in &mut self.stages[position..] {
            if let RowOperator::Project(.., carried) = stage {
                carried.insert(name.clone());
            }
        }
        Some(Arc::new(Column::new(&name, UNPLACED)))
    }

    /// The operators, or `None` if no call was lifted.
    pub fn build(self) -> Result<Option<Plan>> {
        if !self.stages.iter().any(|stage| matches!(stage, RowOperator::Call(..))) {
            return Ok(None);
        }
        self.stages.into_iter().try_fold(self.input, |input, stage| stage.above(input)).map(Some)
    }

    /// The operators, with the appended columns dropped again.
    pub fn close(mut self) -> Result<Option<Plan>> {
        if !matches!(self.stages.last(), Some(RowOperator::Project(..))) {
            self.stages.push(RowOperator::Project(
                columns_of(&self.schema),
                Arc::clone(&self.schema),
                BTreeSet::new(),
            ));
        }
        self.build()
    }
}

/// Whether the operator passes on some of its input's rows, each by itself.
pub(super) fn is_link(node: &Plan) -> bool {
    let is_plain = |filter: &FilterExec| filter.projection().is_none() && filter.fetch().is_none();
    node.is::<ProjectionExec>()
        || node.is::<SortExec>()
        || node.downcast_ref().is_some_and(is_plain)
        || limit_of(node).is_some()
}

/// The rows after which a limit stops reading.
fn limit_of(node: &Plan) -> Option<usize> {
    let global =
        node.downcast_ref::<GlobalLimitExec>().and_then(|limit| limit.fetch()?.checked_add(limit.skip()));
    global.or(node.downcast_ref::<LocalLimitExec>().map(LocalLimitExec::fetch))
}
