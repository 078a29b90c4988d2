//! What the conditions of a query say of a feature's values.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, JoinType, LogicalPlan, Operator, Projection,
};
use datafusion::physical_expr::expressions::CastExpr;
use datafusion_predict_runtime::Domain;

use super::expressions::through;

/// Up to here, an integer and the f64 that it is cast to compare alike with any number.
const EXACT: f64 = (1u64 << 52) as f64;

/// DataFusion orders a NaN above all numbers, or with a sign, below them. So only two bounds rule NaN out.
#[derive(Clone)]
struct Known {
    low: f64,
    high: f64,
    texts: Option<BTreeSet<String>>,
    null: bool,
    /// Whether there may be a NaN below, and one above.
    nan: [bool; 2],
}

const ANY: Known =
    Known { low: f64::NEG_INFINITY, high: f64::INFINITY, texts: None, null: true, nan: [true; 2] };
const NOT_NULL: Known = Known { null: false, ..ANY };

impl Known {
    fn nothing() -> Self {
        Self {
            low: f64::INFINITY,
            high: f64::NEG_INFINITY,
            texts: Some(BTreeSet::new()),
            null: false,
            nan: [false; 2],
        }
    }

    fn and(self, other: Self) -> Self {
        let texts = match (self.texts, other.texts) {
            (Some(a), Some(b)) => Some(&a & &b),
            (a, b) => a.or(b),
        };
        let (null, nan) = (self.null && other.null, [0, 1].map(|side| self.nan[side] && other.nan[side]));
        Self { low: self.low.max(other.low), high: self.high.min(other.high), texts, null, nan }
    }

    fn or(self, other: Self) -> Self {
        let texts = self.texts.zip(other.texts).map(|(mut a, b)| {
            a.extend(b);
            a
        });
        let (null, nan) = (self.null || other.null, [0, 1].map(|side| self.nan[side] || other.nan[side]));
        Self { low: self.low.min(other.low), high: self.high.max(other.high), texts, null, nan }
    }
}

/// The domains of `features` in the rows of `input` that meet `conditions`.
///
/// The plan is walked once for all of them, so the time is in step with the features and the conditions together.
pub(super) fn domains_of(features: &[&Expr], input: &LogicalPlan, conditions: Option<&Expr>) -> Vec<Domain> {
    let mut known = in_rows_of(input);
    if let Some(conditions) = conditions {
        add_implied_above(input, conditions, &mut known);
    }
    features.iter().map(|feature| domain_of(feature, input.schema(), &known)).collect()
}

fn domain_of(feature: &Expr, schema: &DFSchema, columns: &Columns) -> Domain {
    let Ok(data_type) = feature.get_type(schema) else { return Domain::ANY };
    let known = match (feature, as_column(feature, schema)) {
        (Expr::Literal(value, _), _) if value.is_null() => Known { null: true, ..Known::nothing() },
        (Expr::Literal(value, _), _) => compared(Operator::Eq, value, &data_type),
        (_, Some(column)) if !columns.is_empty() => {
            schema.maybe_index_of_column(column).and_then(|index| columns.get(&index)).cloned().unwrap_or(ANY)
        }
        _ => ANY,
    };
    let is_float = matches!(&data_type, DataType::Dictionary(_, values) if values.is_floating())
        || data_type.is_floating();
    let missing = known.null || (is_float && known.nan.contains(&true));
    Domain { low: known.low, high: known.high, texts: known.texts, missing }
}

/// What is known of some of a plan's columns, by position.
type Columns = BTreeMap<usize, Known>;

fn in_rows_of(plan: &LogicalPlan) -> Columns {
    match plan {
        LogicalPlan::Filter(filter) => {
            let mut known = in_rows_of(&filter.input);
            add_implied_above(&filter.input, &filter.predicate, &mut known);
            known
        }
        // A condition on a folder's partition is left only here.
        LogicalPlan::TableScan(scan) => {
            let mut known = Columns::new();
            scan.filters.iter().for_each(|filter| add_implied(filter, plan.schema(), &mut known));
            known
        }
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_) => {
            in_rows_of(plan.inputs()[0])
        }
        LogicalPlan::Projection(projection) => passed_on(projection, &in_rows_of(&projection.input)),
        LogicalPlan::Join(join) => {
            let (keeps_left, keeps_right) = match join.join_type {
                JoinType::Inner => (true, true),
                JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => (true, false),
                JoinType::Right => (false, true),
                _ => (false, false),
            };
            let mut known = if keeps_left { in_rows_of(&join.left) } else { Columns::new() };
            if keeps_right {
                let first = join.left.schema().fields().len();
                known
                    .extend(in_rows_of(&join.right).into_iter().map(|(index, right)| (first + index, right)));
            }
            known
        }
        _ => Columns::new(),
    }
}

/// What is known of the columns that `projection` passes on unchanged, given what is known `below` it.
fn passed_on(projection: &Projection, below: &Columns) -> Columns {
    let schema = projection.input.schema();
    let known = |mut expr: &Expr| {
        while let Expr::Alias(alias) = expr {
            expr = &alias.expr;
        }
        below.get(&schema.maybe_index_of_column(expr.try_as_col().filter(|_| !below.is_empty())?)?).cloned()
    };
    projection.expr.iter().enumerate().filter_map(|(index, expr)| Some((index, known(expr)?))).collect()
}

/// As [`add_implied`], also where `input` computes a cast that the condition has twice, as `BETWEEN` does.
fn add_implied_above(input: &LogicalPlan, condition: &Expr, known: &mut Columns) {
    add_implied(condition, input.schema(), known);
    if let LogicalPlan::Projection(projection) = input
        && let Ok(condition) = through(condition.clone(), input)
    {
        let mut below = Columns::new();
        add_implied(&condition, projection.input.schema(), &mut below);
        passed_on(projection, &below).into_iter().for_each(|(index, more)| add(known, index, more));
    }
}

/// Adds what holds of each column in a row for which `condition` is true.
fn add_implied(condition: &Expr, schema: &DFSchema, known: &mut Columns) {
    for part in split_conjunction(condition) {
        let mut compared = HashSet::new();
        let _ = part.apply(|expr| {
            compared.extend(expr.try_as_col());
            // Nothing follows for the arguments of a function.
            Ok(if matches!(expr, Expr::ScalarFunction(_)) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            })
        });
        for column in compared {
            if let Some(index) = schema.maybe_index_of_column(column) {
                add(known, index, implied(part, column, schema));
            }
        }
    }
}

fn add(known: &mut Columns, index: usize, more: Known) {
    let both = known.remove(&index).unwrap_or(ANY).and(more);
    known.insert(index, both);
}

/// What holds of `column` in a row for which `condition` is true.
fn implied(condition: &Expr, column: &Column, schema: &DFSchema) -> Known {
    let is_it = |expr: &Expr| as_column(expr, schema) == Some(column);
    let data_type = || Expr::Column(column.clone()).get_type(schema).unwrap_or(DataType::Null);
    let against = |operator, bound: &Expr| {
        bound.as_literal().map_or(ANY, |bound| compared(operator, bound, &data_type()))
    };
    match condition {
        Expr::Alias(alias) => implied(&alias.expr, column, schema),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => implied(left, column, schema).and(implied(right, column, schema)),
            Operator::Or => implied(left, column, schema).or(implied(right, column, schema)),
            _ if is_it(left) => against(*op, right),
            _ if is_it(right) => op.swap().map_or(ANY, |op| against(op, left)),
            _ => ANY,
        },
        Expr::InList(list) if !list.negated && is_it(&list.expr) => {
            list.list.iter().map(|member| against(Operator::Eq, member)).fold(Known::nothing(), Known::or)
        }
        Expr::IsNull(expr) if is_it(expr) => Known { null: true, ..Known::nothing() },
        Expr::IsNotNull(expr) if is_it(expr) => NOT_NULL,
        Expr::Column(_) if is_it(condition) => compared(Operator::Eq, &true.into(), &DataType::Boolean),
        Expr::Not(expr) if is_it(expr) => compared(Operator::Eq, &false.into(), &DataType::Boolean),
        _ => ANY,
    }
}

/// What holds of a value of `data_type` that compares so with `bound`.
fn compared(operator: Operator, bound: &ScalarValue, data_type: &DataType) -> Known {
    if let (Operator::Eq, Some(Some(text))) = (operator, bound.try_as_str()) {
        return Known { texts: Some([text.to_owned()].into()), ..NOT_NULL };
    }
    let is_number = bound.data_type().is_numeric() || bound.data_type() == DataType::Boolean;
    // As the boundary converts it, which keeps the order.
    let number = match bound.cast_to(&DataType::Float64) {
        Ok(ScalarValue::Float64(Some(number))) if is_number && number.abs() < EXACT => number,
        _ => return ANY,
    };
    // The nearest values on either side. Zero is left alone, because the two zeros are one number to a model.
    let [below, above] = match data_type {
        _ if data_type.is_integer() => [number.ceil() - 1.0, number.floor() + 1.0],
        DataType::Float64 | DataType::Float32 if number != 0.0 => [number.next_down(), number.next_up()],
        _ => [number; 2],
    };
    let at_least = |low| Known { low, nan: [false, true], ..NOT_NULL };
    let at_most = |high| Known { high, nan: [true, false], ..NOT_NULL };
    match operator {
        Operator::Eq => at_least(number).and(at_most(number)),
        Operator::Gt => at_least(above),
        Operator::GtEq => at_least(number),
        Operator::Lt => at_most(below),
        Operator::LtEq => at_most(number),
        Operator::NotEq => NOT_NULL,
        _ => ANY,
    }
}

/// The column, if `expr` is one, or a cast of one that keeps its values.
fn as_column<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Column> {
    let Expr::Cast(Cast { expr: inner, .. }) = expr else { return expr.try_as_col() };
    let (from, to) = (inner.get_type(schema).ok()?, expr.get_type(schema).ok()?);
    let is_exact = match (&from, &to) {
        (_, DataType::Float64) => from.is_integer() || from.is_floating(),
        _ if from.is_integer() && to.is_integer() => CastExpr::check_bigger_cast(&to, &from),
        _ => from.is_string() && to.is_string(),
    };
    inner.try_as_col().filter(|_| is_exact)
}
