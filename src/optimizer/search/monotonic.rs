//! Whether an expression is a monotonic function of a distance.
//!
//! It need not be strictly so: rounding, in floats or by `round`, gives unequal distances the same value. It must never be
//! NaN, so the range of each operand is followed.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, Operator, TryCast, lit};
use datafusion_predict_runtime::Metric;

use crate::functions::calls::metric_of;

#[derive(Clone, Copy)]
struct Trend {
    rises: bool,
    low: f64,
    high: f64,
}

/// Whether `expr` rises with `distance`, or falls. `None` if it does neither, or that is not known.
pub(in crate::optimizer) fn rises_with(expr: &Expr, distance: &Expr) -> Option<bool> {
    trend(expr, distance).map(|trend| trend.rises)
}

fn trend(expr: &Expr, distance: &Expr) -> Option<Trend> {
    let of = |operand: &Expr| trend(operand, distance);
    match expr {
        _ if expr == distance => Some(match metric_of(distance)? {
            Metric::L2 => Trend { rises: true, low: 0.0, high: f64::INFINITY },
            Metric::Cosine => Trend { rises: true, low: 0.0, high: 2.0 },
            Metric::InnerProduct => Trend { rises: true, low: f64::NEG_INFINITY, high: f64::INFINITY },
        }),
        Expr::Alias(alias) => of(&alias.expr),
        Expr::Negative(operand) => of(operand)?.then(false, |x| -x),
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            match field.data_type() {
                DataType::Float32 => of(expr)?.then(true, |x| (x as f32).into()),
                DataType::Float64 => of(expr),
                _ => None,
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (constant(left), op, constant(right)) {
            (_, Operator::Plus, Some(c)) => of(left)?.then(true, |x| x + c),
            (Some(c), Operator::Plus, _) => of(right)?.then(true, |x| c + x),
            (_, Operator::Minus, Some(c)) => of(left)?.then(true, |x| x - c),
            (Some(c), Operator::Minus, _) => of(right)?.then(false, |x| c - x),
            (_, Operator::Multiply, Some(c)) if c != 0.0 => of(left)?.then(c > 0.0, |x| x * c),
            (Some(c), Operator::Multiply, _) if c != 0.0 => of(right)?.then(c > 0.0, |x| c * x),
            (_, Operator::Divide, Some(c)) if c != 0.0 => of(left)?.then(c > 0.0, |x| x / c),
            (Some(c), Operator::Divide, _) if c != 0.0 => of(right)?.not_negative()?.then(c < 0.0, |x| c / x),
            (_, Operator::Multiply, _) if left == right => of(left)?.not_negative()?.then(true, |x| x * x),
            _ => None,
        },
        Expr::ScalarFunction(call) => {
            let (first, rest) = call.args.split_first()?;
            let x = of(first)?;
            match (call.name(), rest) {
                ("abs", []) => x.not_negative(),
                ("sqrt", []) => x.not_negative()?.then(true, f64::sqrt),
                ("ln", []) => x.not_negative()?.then(true, f64::ln),
                ("log2", []) => x.not_negative()?.then(true, f64::log2),
                ("log" | "log10", []) => x.not_negative()?.then(true, f64::log10),
                ("exp", []) => x.then(true, f64::exp),
                ("tanh", []) => x.then(true, f64::tanh),
                ("atan", []) => x.then(true, f64::atan),
                ("acos", []) => x.then(false, f64::acos),
                ("degrees", []) => x.then(true, f64::to_degrees),
                ("power", [power]) => {
                    let power = constant(power).filter(|&power| power != 0.0)?;
                    x.not_negative()?.then(power > 0.0, |x| x.powf(power))
                }
                ("floor" | "ceil" | "round" | "trunc", [] | [Expr::Literal(..)]) => {
                    let low = if x.low.is_sign_positive() { 0.0 } else { f64::NEG_INFINITY };
                    Some(Trend { low, high: f64::INFINITY, ..x })
                }
                _ => None,
            }
        }
        // What `coalesce` becomes. The operator computes the key of a NULL distance too.
        Expr::Case(Case { expr: operand, when_then_expr, else_expr }) => {
            let [(when, then)] = &when_then_expr[..] else { return None };
            let is_searched = operand.as_ref().is_none_or(|operand| **operand == lit(true));
            let other = constant(else_expr.as_ref()?)
                .filter(|_| is_searched && **when == Expr::IsNotNull(then.clone()))?;
            of(then).map(|x| Trend { low: x.low.min(other), high: x.high.max(other), ..x })
        }
        _ => None,
    }
}

impl Trend {
    /// Followed by a `function` that `rises` or falls.
    fn then(self, rises: bool, function: impl Fn(f64) -> f64) -> Option<Self> {
        let [low, high] = if rises { [self.low, self.high] } else { [self.high, self.low] }.map(function);
        (!low.is_nan() && !high.is_nan()).then_some(Self { rises: self.rises == rises, low, high })
    }

    fn not_negative(self) -> Option<Self> {
        self.low.is_sign_positive().then_some(self)
    }
}

fn constant(expr: &Expr) -> Option<f64> {
    match expr
        .as_literal()
        .filter(|value| value.data_type().is_numeric())?
        .cast_to(&DataType::Float64)
        .ok()?
    {
        ScalarValue::Float64(value) => value.filter(|value| value.is_finite()),
        _ => None,
    }
}
