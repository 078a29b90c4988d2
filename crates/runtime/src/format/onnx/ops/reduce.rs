//! Operators that combine the values along axes.

use super::elementwise::abs;
use super::{Builder, Call, Lower, Value, axes};
use crate::Result;
use crate::format::onnx::algebra::{ADD, DIV, MUL, SUB};
use crate::graph::Activation;
use crate::typed::{Binary, Kind, Op, Unary};

/// Reduces a value along axes, and leaves them with length 1.
type Reduction = fn(&mut Builder, &Value, &[usize]) -> Result<Value>;

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "ReduceSum" => |b, c| reduce(b, c, |b, x, axes| b.fold(ADD, x, axes)),
        "ReduceProd" => |b, c| reduce(b, c, |b, x, axes| b.fold(MUL, x, axes)),
        "ReduceMin" => |b, c| reduce(b, c, |b, x, axes| b.fold(Binary::Min, x, axes)),
        "ReduceMax" => |b, c| reduce(b, c, |b, x, axes| b.fold(Binary::Max, x, axes)),
        "ReduceMean" => |b, c| reduce(b, c, mean),
        "ReduceL1" => |b, c| reduce(b, c, l1),
        "ReduceL2" => |b, c| reduce(b, c, l2),
        "ReduceSumSquare" => |b, c| reduce(b, c, sum_of_squares),
        "ReduceLogSum" => |b, c| reduce(b, c, log_sum),
        "ReduceLogSumExp" => |b, c| reduce(b, c, log_sum_exp),
        "ArgMax" => |b, c| arg_max(b, c, c.at(0)?),
        "ArgMin" => |b, c| b.scale(c.at(0)?, -1.0).and_then(|negated| arg_max(b, c, &negated)),
        _ => return None,
    })
}

fn reduce(b: &mut Builder, c: &Call, reduction: Reduction) -> Result<Value> {
    let x = c.at(0)?;
    let mut axes = axes(&c.ints(b, "axes", 1)?, x.shape.len())?;
    let keeps_all = c.node.flag("noop_with_empty_axes", false)?;
    if axes.is_empty() && !keeps_all {
        axes.extend(0..x.shape.len());
    }
    finish(c, reduction(b, x, &axes)?, &axes)
}

fn finish(c: &Call, reduced: Value, axes: &[usize]) -> Result<Value> {
    Ok(if c.node.flag("keepdims", true)? { reduced } else { super::shape::without_axes(&reduced, axes) })
}

pub(super) fn mean(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let sum = b.fold(ADD, x, axes)?;
    b.with_number(DIV, &sum, axes.iter().map(|&axis| x.shape[axis] as f64).product())
}

pub(super) fn l1(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    abs(b, x).and_then(|sizes| b.fold(ADD, &sizes, axes))
}

pub(super) fn l2(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    sum_of_squares(b, x, axes).and_then(|sum| b.activate(Activation::Sqrt, &sum))
}

fn sum_of_squares(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    b.binary(MUL, x, x).and_then(|squares| b.fold(ADD, &squares, axes))
}

fn log_sum(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    b.fold(ADD, x, axes).and_then(|sum| b.unary(Unary::Log, &sum))
}

fn log_sum_exp(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    // The shift is finite, so that an infinite value gives an infinite result.
    let largest = b.fold(Binary::Max, x, axes)?;
    let finite = if x.kind == Kind::F64 { f64::MAX } else { f32::MAX.into() };
    let shift = b.with_number(Binary::Max, &largest, -finite)?;
    let shift = b.with_number(Binary::Min, &shift, finite)?;
    let shifted = b.binary(SUB, x, &shift)?;
    let terms = b.activate(Activation::Exp, &shifted)?;
    log_sum(b, &terms, axes).and_then(|logarithm| b.binary(ADD, &logarithm, &shift))
}

fn arg_max(b: &mut Builder, c: &Call, x: &Value) -> Result<Value> {
    let axis = c.axis(0)?;
    let position = if c.node.flag("select_last_index", false)? {
        b.spend(x.shape[axis])?;
        let reversed = b.pick(x, axis, (0..x.shape[axis]).rev().collect())?;
        let from_end = b.reduce(&reversed, &[axis], &|run| Op::ArgMax { run })?;
        b.number_with(SUB, x.shape[axis] as f64 - 1.0, &from_end)?
    } else {
        b.reduce(x, &[axis], &|run| Op::ArgMax { run })?
    };
    finish(c, position, &[axis])
}
