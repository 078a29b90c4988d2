//! Pooling, which is done one axis at a time.

use super::elementwise::abs;
use super::reduce::mean;
use super::window::{self, FIRST_AXIS};
use super::{Builder, Call, Lower, Value, lengths};
use crate::base::{Result, bail};
use crate::import::onnx::algebra::{ADD, DIV, check_float};
use crate::ir::{BinaryOp, Data, Op, Window};

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "MaxPool" => max_pool,
        "AveragePool" => average_pool,
        "LpPool" => |b, c| norm(b, c, |b, c, powers| slide(b, powers, &windows(b, c)?, ADD)),
        "GlobalMaxPool" => |b, c| b.fold(BinaryOp::Max, c.at(0)?, &spatial_axes(c.at(0)?)),
        "GlobalAveragePool" => |b, c| mean(b, c.at(0)?, &spatial_axes(c.at(0)?)),
        "GlobalLpPool" => |b, c| norm(b, c, |b, _, powers| b.fold(ADD, powers, &spatial_axes(powers))),
        _ => return None,
    })
}

fn spatial_axes(x: &Value) -> Vec<usize> {
    (FIRST_AXIS..x.shape.len()).collect()
}

fn windows(b: &Builder, c: &Call) -> Result<Vec<Window>> {
    window::windows(b, c, &lengths(&c.node.ints("kernel_shape")?)?, c.node.flag("ceil_mode", false)?)
}

fn max_pool(b: &mut Builder, c: &mut Call) -> Result<Value> {
    if c.node.outputs.get(1).is_some_and(|name| !name.is_empty()) {
        bail!(Format, "its result Indices is not supported");
    }
    // It orders only the indices.
    c.node.int("storage_order", 0)?;
    slide(b, c.at(0)?, &windows(b, c)?, BinaryOp::Max)
}

fn average_pool(b: &mut Builder, c: &mut Call) -> Result<Value> {
    check_float(c.at(0)?)?;
    let (windows, counts_padding) = (windows(b, c)?, c.node.flag("count_include_pad", false)?);
    let sums = slide(b, c.at(0)?, &windows, ADD)?;
    let mut counts = vec![1.0];
    for window in windows {
        // What overhangs the padding does not count, as in PyTorch. With dilations, ONNX's own cases count it.
        let end = window.padding[0] + window.length + window.padding[1];
        if counts_padding && window.dilation > 1 && window.covered(window.places - 1).any(|at| at >= end) {
            bail!(
                Format,
                "libraries disagree on ceil_mode with dilations and count_include_pad; export with explicit pads"
            );
        }
        let counts_in = |&at: &usize| at < end && (counts_padding || window.within(at).is_some());
        let own = Vec::from_iter(
            (0..window.places).map(|place| window.covered(place).filter(counts_in).count() as f64),
        );
        counts = counts.iter().flat_map(|count| own.iter().map(move |own| count * own)).collect();
    }
    let counts =
        b.constant(sums.kind, Data::of_floats(sums.kind, counts), sums.shape[FIRST_AXIS..].to_vec())?;
    b.binary(DIV, &sums, &counts)
}

/// The `p`-th root of what `sum` makes of the `p`-th powers of the sizes.
fn norm(b: &mut Builder, c: &Call, sum: fn(&mut Builder, &Call, &Value) -> Result<Value>) -> Result<Value> {
    check_float(c.at(0)?)?;
    let p @ 1.. = c.node.int("p", 2)? else { bail!(Format, "its p is not positive") };
    let sizes = abs(b, c.at(0)?)?;
    let powers = b.with_number(BinaryOp::Pow, &sizes, p as f64)?;
    let sums = sum(b, c, &powers)?;
    b.with_number(BinaryOp::Pow, &sums, (p as f64).recip())
}

/// Adds up the values in each window, or takes the largest.
fn slide(b: &mut Builder, x: &Value, windows: &[Window], with: BinaryOp) -> Result<Value> {
    let mut x = x.clone();
    for (axis, &window) in (FIRST_AXIS..).zip(windows) {
        if window.is_identity() {
            continue;
        }
        let (mut shape, inner) = (x.shape.clone(), x.shape[axis + 1..].iter().product());
        shape[axis] = window.places;
        b.spend((x.len() / window.length).saturating_mul(window.places).saturating_mul(window.size))?;
        if (0..window.places).any(|place| window.covered(place).all(|at| window.within(at).is_none())) {
            bail!(Format, "a window covers only padding");
        }
        x = b.push(Op::Slide { with, window, inner }, &[&x], x.kind, shape)?;
    }
    Ok(x)
}
