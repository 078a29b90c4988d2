//! Operators that make constants, and that rearrange values without computing any.

use super::{Builder, Call, Lower, Value, axes};
use crate::Result;
use crate::error::{bail, error};
use crate::format::onnx::layout::{axis, common_shape};
use crate::format::onnx::patterns;
use crate::format::onnx::tensor::count;
use crate::graph::Activation;
use crate::typed::{Data, Kind};

pub(super) fn find(operator: &str) -> Option<Lower> {
    Some(match operator {
        "Identity" => |_, c| c.at(0).cloned(),
        "Constant" => constant,
        "ConstantOfShape" => |b, c| {
            let value = match c.node.tensor("value")? {
                Some(tensor) => b.tensor(&tensor)?.with_shape(Vec::new())?,
                None => b.scalar(Kind::F32, 0.0)?,
            };
            let shape = lengths(&b.known_ints(c.at(0)?)?)?;
            b.broadcast(&value, &shape)
        },
        "Range" => range,
        "Shape" => |b, c| {
            let shape = &c.at(0)?.shape;
            let (start, end) = (c.node.int("start", 0)?, c.node.int("end", i64::MAX)?);
            let lengths = stepped(start, end, 1, shape.len()).map(|axis| shape[axis] as i64).collect();
            b.vector(Kind::Int, Data::I64(lengths))
        },
        "Size" => |b, c| b.scalar(Kind::Int, c.at(0)?.len() as f64),
        "Reshape" => reshape,
        "Flatten" => |_, c| {
            let x = c.at(0)?;
            let rank = x.shape.len();
            let cut = if c.node.int("axis", 1)? == rank as i64 { rank } else { c.axis(1)? };
            x.with_shape(vec![x.shape[..cut].iter().product(), x.shape[cut..].iter().product()])
        },
        "Squeeze" => squeeze,
        "Unsqueeze" => unsqueeze,
        "Transpose" => |b, c| {
            let x = c.at(0)?;
            let order = lengths(&c.node.ints("perm")?)?;
            b.transpose(x, &if order.is_empty() { (0..x.shape.len()).rev().collect() } else { order })
        },
        "Expand" => |b, c| {
            let shape = common_shape(&c.at(0)?.shape, &lengths(&b.known_ints(c.at(1)?)?)?)?;
            b.broadcast(c.at(0)?, &shape)
        },
        "Tile" => tile,
        "Concat" => concat,
        "Split" => split,
        "Slice" => slice,
        "Gather" => |b, c| b.gather(c.at(0)?, c.axis(0)?, c.at(1)?),
        _ => return None,
    })
}

fn lengths(list: &[i64]) -> Result<Vec<usize>> {
    list.iter().map(|&n| usize::try_from(n).map_err(|_| error!(Format, "{n} is not a length"))).collect()
}

fn constant(b: &mut Builder, c: &mut Call) -> Result<Value> {
    if let Some(tensor) = c.node.tensor("value")? {
        return b.tensor(&tensor);
    }
    let names = ["value_float", "value_floats", "value_int", "value_ints", "value_string", "value_strings"];
    let Some(name) = names.into_iter().find(|name| c.node.has(name)) else {
        bail!(Format, "it has no dense value");
    };
    let list = match name.trim_end_matches('s') {
        "value_float" => b.vector(Kind::F32, Data::F32(c.node.floats(name)?))?,
        "value_int" => b.vector(Kind::Int, Data::I64(c.node.ints(name)?))?,
        _ => b.texts(&c.node.texts(name)?)?,
    };
    if name.ends_with('s') { Ok(list) } else { list.with_shape(Vec::new()) }
}

fn range(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let number = |position| match b.data(c.at(position)?).filter(|data| data.len() == 1) {
        Some(data) => Ok(data.floats()[0]),
        None => bail!(Format, "its bounds are not constants"),
    };
    let (start, limit, step, kind) = (number(0)?, number(1)?, number(2)?, c.at(0)?.kind);
    let len = ((limit - start) / step).ceil() as usize;
    b.spend(len)?;
    b.vector(kind, Data::of_floats(kind, (0..len).map(|at| start + at as f64 * step).collect()))
}

fn reshape(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, wanted, keeps_zero) = (c.at(0)?, c.ints(b, "shape", 1)?, c.node.flag("allowzero", false)?);
    let length = |(axis, &length): (usize, &i64)| match length {
        0 if !keeps_zero => x.shape.get(axis).map_or(-1, |&length| length as i64),
        _ if Some(axis) == x.row_axis && usize::try_from(length).ok() == b.batch && length > 0 => 1,
        -1 => 1,
        _ => length,
    };
    let mut shape = lengths(&wanted.iter().enumerate().map(length).collect::<Vec<_>>())?;
    if let Some(free) = wanted.iter().position(|&length| length == -1) {
        shape[free] = x.len() / count(&shape)?.max(1);
    }
    x.with_shape(shape)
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

fn concat(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (parts, along) = (c.all()?, c.axis(1)?);
    if let [rest, positive] = parts[..]
        && let Some(id) = patterns::two_classes(&b.nodes, rest.id, positive.id)
        && (along, &positive.shape[..], &rest.shape[..]) == (1, &[1, 1], &[1, 1])
    {
        // As a product, the two probabilities stay within a graph.
        let signs = b.constant(positive.kind, Data::of_floats(positive.kind, vec![-1.0, 1.0]), vec![2, 1])?;
        let scores = b.linear(&Value { id, ..positive.clone() }, &signs)?;
        return b.activate(Activation::Sigmoid, &scores);
    }
    b.concat(&parts, along)
}

fn split(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, along, parts) = (c.at(0)?.clone(), c.axis(0)?, c.node.outputs.len().max(1));
    b.keep_rows_apart(&x, &[along])?;
    let (mut sizes, length) = (lengths(&c.ints(b, "split", 1)?)?, x.shape[along]);
    if sizes.is_empty() {
        let size = length.div_ceil(parts);
        sizes = (0..parts).map(|part| size.min(length.saturating_sub(part * size))).collect();
    }
    if sizes.len() != parts || sizes.iter().try_fold(length, |left, &size| left.checked_sub(size)) != Some(0)
    {
        bail!(Format, "its sizes do not cut {length} values into {parts} parts");
    }
    let mut start = 0;
    for size in sizes {
        c.more.push(b.pick(&x, along, (start..start + size).collect())?);
        start += size;
    }
    Ok(c.more.remove(0))
}

/// The positions of Python's `[start:end:step]` in `len` entries. `step` is not 0.
fn stepped(start: i64, end: i64, step: i64, len: usize) -> impl Iterator<Item = usize> {
    let len = len as i64;
    let within = |at: i64, low: i64, high: i64| (if at < 0 { at + len } else { at }).max(low).min(high);
    let (start, end) = match step > 0 {
        true => (within(start, 0, len), within(end, 0, len)),
        false => (within(start, 0, len - 1), within(end, -1, len - 1)),
    };
    let positions = std::iter::successors(Some(start), move |at| at.checked_add(step));
    positions.take_while(move |&at| if step > 0 { at < end } else { at > end }).map(|at| at as usize)
}

fn slice(b: &mut Builder, c: &mut Call) -> Result<Value> {
    let (x, starts, ends) = (c.at(0)?, c.ints(b, "starts", 1)?, c.ints(b, "ends", 2)?);
    let (named, steps) = (c.ints(b, "axes", 3)?, c.ints(b, "steps", 4)?);
    if starts.len() != ends.len() || starts.len() > x.shape.len() || steps.contains(&0) {
        bail!(Format, "its starts, ends and steps do not fit the shape {:?}", x.shape);
    }
    let mut walks = b.walks(x)?;
    for (entry, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
        let along = axis(named.get(entry).copied().unwrap_or(entry as i64), x.shape.len())?;
        let step = steps.get(entry).copied().unwrap_or(1);
        if (start, step) != (0, 1) || end < 1 {
            b.keep_rows_apart(x, &[along])?;
        }
        walks[along].1 = stepped(start, end, step, x.shape[along]).collect();
    }
    b.walk(x, &walks)
}
