//! Finds the windows, aggregates and sorts that need only the first rows of their input.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_window::nth_value::NthValue;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, BinaryExpr, Expr, LogicalPlan, Operator, SortExpr, Window, WindowFrameBound,
    WindowFunctionDefinition,
};

use crate::functions::FloatExtreme;
use crate::optimizer::rewrite::expressions::{size, through};

/// Expressions that have grown past this many nodes, on their way down through projections, are given up.
const MOST_NODES: usize = 2000;

/// The rows that a node needs of its input: the first `k` of each group.
#[derive(Default)]
pub(in crate::optimizer) struct Need {
    pub k: usize,
    pub with_ties: bool,
    pub groups: Vec<Expr>,
    /// Each order in which the node looks for the first rows. One search serves them if they all begin the longest.
    pub orders: Vec<Vec<SortExpr>>,
    /// What must be the same for all the pairs of a query.
    pub constants: Vec<Expr>,
    /// What must be the same as the first key, because it is compared with that key's extreme.
    pub compared: Option<Expr>,
    /// Why it needs every row after all.
    pub obstacle: Option<String>,
    /// Whether it would sort all of its input, which makes a search worth while even with no join.
    pub sorts_all: bool,
}

impl Need {
    /// What `node` needs, and of which plan below it.
    pub fn of(node: &LogicalPlan) -> Option<(Self, &LogicalPlan)> {
        match node {
            LogicalPlan::Sort(sort) => Some((
                Self { k: sort.fetch?, orders: vec![sort.expr.clone()], ..Self::default() },
                &sort.input,
            )),
            LogicalPlan::Filter(filter) => {
                let (window, conditions) = window_below(
                    &filter.input,
                    split_conjunction(&filter.predicate).into_iter().cloned().collect(),
                    true,
                )?;
                Some((Self::of_qualified(window, &conditions)?, &window.input))
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.is_empty() => {
                let (window, keys) = window_below(&aggregate.input, aggregate.group_expr.clone(), false)?;
                Some((Self::of_distinct(window, keys)?, &window.input))
            }
            LogicalPlan::Aggregate(aggregate) => Some((Self::of_aggregate(aggregate), &aggregate.input)),
            _ => None,
        }
    }

    /// The same, of the input of a projection or an alias.
    pub fn below(mut self, node: &LogicalPlan) -> Option<Self> {
        let keys = self.orders.iter_mut().flatten().map(|key| &mut key.expr);
        for expr in keys.chain(&mut self.groups).chain(&mut self.constants).chain(&mut self.compared) {
            *expr = below(std::mem::take(expr), node)?;
        }
        Some(self)
    }

    fn of_window(window: &Window) -> Option<(Self, Vec<&WindowFunction>)> {
        let calls = window.window_expr.iter().map(|expr| match unaliased(expr) {
            Expr::WindowFunction(call) => Some(&**call),
            _ => None,
        });
        let calls: Vec<_> = calls.collect::<Option<_>>()?;
        let first = &calls.first()?.params;
        let is_alike = |call: &&WindowFunction| {
            (&call.params.partition_by, &call.params.order_by) == (&first.partition_by, &first.order_by)
        };
        let need = Self {
            k: 1,
            groups: first.partition_by.clone(),
            orders: vec![first.order_by.clone()],
            obstacle: (!calls.iter().all(is_alike))
                .then(|| "another window function has other keys".to_owned()),
            sorts_all: true,
            ..Self::default()
        };
        Some((need, calls))
    }

    /// For a window whose results meet these `conditions`.
    fn of_qualified(window: &Window, conditions: &[Expr]) -> Option<Self> {
        let (mut need, calls) = Self::of_window(window)?;
        let call_of = |expr: &Expr| {
            let index = window.schema.maybe_index_of_column(without_cast(expr).try_as_col()?)?;
            calls.get(index.checked_sub(window.input.schema().fields().len())?).copied()
        };
        let (mut cuts, mut extremes) = (Vec::new(), Vec::new());
        for condition in conditions {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { continue };
            for (result, op, other) in [(left, Some(*op), right), (right, op.swap(), left)] {
                match (call_of(result), op) {
                    (Some(call), Some(op)) if is_numbering(call) => {
                        cuts.extend(highest(op, other).map(|k| (k, call.fun.name())))
                    }
                    (Some(call), Some(op)) if result.try_as_col().is_some() => {
                        let reaches = |key: &SortExpr| {
                            op == Operator::Eq || op == if key.asc { Operator::GtEq } else { Operator::LtEq }
                        };
                        extremes.extend(extreme_of_partition(call).filter(reaches).map(|key| (key, &**other)))
                    }
                    _ => {}
                }
            }
        }
        if let ([(key, other)], [_]) = (&extremes[..], &calls[..]) {
            return Some(Self {
                with_ties: true,
                orders: vec![vec![key.clone()]],
                compared: Some((*other).clone()),
                ..need
            });
        }
        match cuts.into_iter().filter(|cut| cut.1 != "dense_rank").min() {
            Some((k, function)) => (need.k, need.with_ties) = (k, function == "rank"),
            None => {
                need.obstacle = Some(
                    "no condition such as `row_number() <= 10` or `rank() <= 10` limits the window"
                        .to_owned(),
                )
            }
        }
        if let Some(other) = calls.iter().find(|call| !is_numbering(call)) {
            need.obstacle = Some(format!("the window function {} needs every pair", other.fun.name()));
        }
        Some(need)
    }

    /// For `SELECT DISTINCT` of these `keys`, among which is `first_value` over the window.
    fn of_distinct(window: &Window, mut keys: Vec<Expr>) -> Option<Self> {
        let (need, calls) = Self::of_window(window)?;
        let is_first = |call: &&WindowFunction| {
            let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return false };
            let frame = &call.params.window_frame;
            let reaches_first = frame.start_bound.is_unbounded()
                && !matches!(frame.end_bound, WindowFrameBound::Preceding(_));
            let takes_all = call.params.filter.is_none()
                && call.params.null_treatment != Some(NullTreatment::IgnoreNulls);
            function.inner().is::<NthValue>()
                && function.name() == "first_value"
                && reaches_first
                && takes_all
        };
        keys.retain(|key| key.try_as_col().is_none_or(|column| window.input.schema().has_column(column)));
        calls.iter().all(is_first).then_some(Self { constants: keys, ..need })
    }

    fn of_aggregate(aggregate: &Aggregate) -> Self {
        let mut need = Self { k: 1, groups: aggregate.group_expr.clone(), ..Self::default() };
        if need.groups.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            (need.groups, need.obstacle) = (Vec::new(), Some("the aggregation has grouping sets".to_owned()));
        }
        for expr in &aggregate.aggr_expr {
            let Expr::AggregateFunction(call) = unaliased(expr) else { return Self::default() };
            match first_in_order(call) {
                Some(order) => need.orders.push(order),
                None => need.obstacle = Some(format!("the aggregate {} needs every pair", call.func.name())),
            }
        }
        need
    }
}

/// `expr` over a projection or an alias, in the columns of its input.
pub(in crate::optimizer) fn below(expr: Expr, node: &LogicalPlan) -> Option<Expr> {
    through(expr, node).ok().filter(|expr| size([expr]) <= MOST_NODES && !expr.is_volatile())
}

/// The window at the top of `plan`, and `exprs` in its columns. Those that `are_conditions` may be left out.
fn window_below(plan: &LogicalPlan, exprs: Vec<Expr>, are_conditions: bool) -> Option<(&Window, Vec<Expr>)> {
    match plan {
        LogicalPlan::Window(window) => Some((window, exprs)),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            let exprs = exprs
                .into_iter()
                .map(|expr| below(expr, plan))
                .filter(|expr| expr.is_some() || !are_conditions);
            window_below(plan.inputs()[0], exprs.collect::<Option<_>>()?, are_conditions)
        }
        _ => None,
    }
}

/// The order in which an aggregate takes the first row, if that is all it does.
pub(super) fn first_in_order(call: &AggregateFunction) -> Option<Vec<SortExpr>> {
    let (params, function) = (&call.params, call.func.inner());
    match &params.args[..] {
        _ if params.filter.is_some() || params.null_treatment == Some(NullTreatment::IgnoreNulls) => None,
        [_] if function.is::<FirstValue>() => Some(params.order_by.clone()),
        [_] if function.is::<LastValue>() => Some(params.order_by.iter().map(SortExpr::reverse).collect()),
        [value] => extreme(&call.func, value).map(|key| vec![key]),
        _ => None,
    }
}

/// The order in which `min` or `max` takes the first value.
fn extreme(function: &AggregateUDF, value: &Expr) -> Option<SortExpr> {
    let function = function.inner().downcast_ref::<FloatExtreme>().map_or(function, |own| &own.stock).inner();
    (function.is::<Min>() || function.is::<Max>()).then(|| value.clone().sort(function.is::<Min>(), false))
}

fn extreme_of_partition(call: &WindowFunction) -> Option<SortExpr> {
    let (WindowFunctionDefinition::AggregateUDF(function), [value]) = (&call.fun, &call.params.args[..])
    else {
        return None;
    };
    let frame = &call.params.window_frame;
    let is_whole =
        frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded() && call.params.filter.is_none();
    extreme(function, value).filter(|_| is_whole)
}

/// Whether it gives a row a number that depends only on the rows before it.
fn is_numbering(call: &WindowFunction) -> bool {
    let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return false };
    function.inner().is::<RowNumber>() || (function.inner().is::<Rank>() && function.name() != "percent_rank")
}

/// The highest number for which `number operator bound` can hold.
fn highest(operator: Operator, bound: &Expr) -> Option<usize> {
    let bound = bound.as_literal().filter(|value| value.data_type().is_numeric())?;
    let ScalarValue::Float64(Some(bound)) = bound.cast_to(&DataType::Float64).ok()? else { return None };
    match operator {
        _ if bound.is_nan() => None,
        Operator::LtEq | Operator::Eq => Some(bound as usize),
        Operator::Lt => Some((bound.ceil() as usize).saturating_sub(1)),
        _ => None,
    }
}

pub(super) fn unaliased(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { unaliased(&alias.expr) } else { expr }
}

/// A number without the cast that a comparison gave it. Casting a rank to a wide type keeps its value.
fn without_cast(expr: &Expr) -> &Expr {
    use DataType::{Decimal128, Float64, Int64, UInt64};
    match expr {
        Expr::Cast(cast)
            if matches!(cast.field.data_type(), Int64 | UInt64 | Float64 | Decimal128(_, 0..)) =>
        {
            &cast.expr
        }
        _ => expr,
    }
}
