//! Operators that reshape, transpose or repeat a tensor.

use super::{Builder, Call, Lower, Value, axes, lengths};
use crate::base::{Result, bail};
use crate::import::onnx::layout::common_shape;
use crate::import::onnx::tensor::count;
use crate::ir::Meaning;

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "Identity" => |_, c| c.at(0).cloned(),
        "Reshape" => reshape,
        "Flatten" => |b, c| {
            let shape = b.batch_shape(c.at(0)?);
            let cut = if c.node.int("axis", 1)? == shape.len() as i64 { shape.len() } else { c.axis(1)? };
            b.reshape(c.at(0)?, vec![count(&shape[..cut])?, count(&shape[cut..])?])
        },
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => |b, c| {
            let x = c.at(0)?;
            let order = lengths(&c.node.ints("perm")?)?;
            b.transpose(x, &if order.is_empty() { (0..x.shape.len()).rev().collect() } else { order })
        },
        "Expand" => |b, c| {
            let (x, wanted) = (c.at(0)?, lengths(&b.known_ints(c.at(1)?)?)?);
            let mut shape = common_shape(&b.batch_shape(x), &wanted)?;
            if let Some(axis) = x.row_axis.filter(|_| b.has_fixed_rows()) {
                let added = shape.len() - x.shape.len();
                shape[added + axis] = 1;
            }
            b.broadcast(x, &shape)
        },
        "Tile" => tile,
        // This is how the probabilities of several targets are given. No operator that reads a sequence is supported.
        "SequenceConstruct" => |b, c| {
            let rows = c
                .all()?
                .iter()
                .map(|part| part.with_shape(vec![1, part.len()]))
                .collect::<Result<Vec<_>>>()?;
            let all = b.concat(&Vec::from_iter(&rows), 1)?;
            b.meanings.insert(all.id, Meaning::Values);
            Ok(all)
        },
        _ => return None,
    })
}

fn reshape(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, wanted, keeps_zero) = (c.at(0)?, c.ints(b, "shape", 1)?, c.node.flag("allowzero", false)?);
    let whole = b.batch_shape(x);
    let length = |(axis, &length): (usize, &i64)| match length {
        0 if !keeps_zero => whole.get(axis).map_or(-1, |&length| length as i64),
        -1 => 1,
        _ => length,
    };
    let mut shape = lengths(&wanted.iter().enumerate().map(length).collect::<Vec<_>>())?;
    if let Some(free) = wanted.iter().position(|&length| length == -1) {
        shape[free] = count(&whole)? / count(&shape)?.max(1);
    }
    b.reshape(x, shape)
}

/// Drops `axes`, which have length 1.
pub(super) fn without_axes(x: &Value, axes: &[usize]) -> Value {
    let kept: Vec<usize> = (0..x.shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let row_axis = kept.iter().position(|&axis| Some(axis) == x.row_axis);
    Value { shape: kept.iter().map(|&axis| x.shape[axis]).collect(), row_axis, ..*x }
}

fn squeeze(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let x = c.at(0)?;
    let mut axes = axes(&c.ints(b, "axes", 1)?, x.shape.len())?;
    if axes.is_empty() {
        let is_single =
            |&axis: &usize| x.shape[axis] == 1 && (Some(axis) != x.row_axis || b.batch == Some(1));
        axes.extend((0..x.shape.len()).filter(is_single));
    }
    if axes.iter().any(|&axis| x.shape[axis] != 1) {
        bail!(Format, "the axes {axes:?} of the shape {:?} do not have length 1", x.shape);
    }
    Ok(without_axes(x, &axes))
}

fn unsqueeze(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (mut x, added) = (c.at(0)?.clone(), c.ints(b, "axes", 1)?);
    for axis in axes(&added, x.shape.len() + added.len())? {
        x.shape.insert(axis, 1);
        x.row_axis = x.row_axis.map(|rows| rows + usize::from(axis <= rows));
        count(&x.shape)?;
    }
    Ok(x)
}

fn tile(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, repeats) = (c.at(0)?, lengths(&b.known_ints(c.at(1)?)?)?);
    if repeats.len() != x.shape.len() {
        bail!(Format, "it has {} repeats for {} axes", repeats.len(), x.shape.len());
    }
    let mut walks = b.walks(x)?;
    for ((_, positions), times) in walks.iter_mut().zip(repeats) {
        b.spend(positions.len().saturating_mul(times))?;
        *positions = positions.repeat(times);
    }
    b.walk(x, &walks)
}
