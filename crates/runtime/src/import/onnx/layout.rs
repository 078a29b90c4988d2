//! Moves the values of tensors. With every shape known, each such move is a choice of columns.

use super::builder::{Builder, Value};
use super::tensor::count;
use crate::base::{Result, bail};
use crate::ir::{ElementType, Op, Slice};

/// An axis of a tensor of `rank` axes. A negative one counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(found) if found < rank => Ok(found),
        _ => bail!(Format, "{axis} is out of range for {rank} axes or entries"),
    }
}

/// The shape that operands of shapes `a` and `b` broadcast to.
pub(super) fn common_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (length, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match *length {
            1 => *length = other,
            _ if other == 1 || other == *length => {}
            _ => bail!(Format, "the shapes {a:?} and {b:?} of one row do not broadcast"),
        }
    }
    Ok(shape)
}

/// One axis of a result: an axis of the operand, and the positions to take along it.
pub(super) type Walk = (usize, Vec<usize>);

impl Builder<'_> {
    /// Every axis of `x`, whole and in order.
    pub fn walks(&mut self, x: &Value) -> Result<Vec<Walk>> {
        self.spend(x.shape.iter().sum())?;
        Ok(x.shape.iter().map(|&length| (0..length).collect()).enumerate().collect())
    }

    pub fn walk(&mut self, x: &Value, walks: &[Walk]) -> Result<Value> {
        let shape: Vec<usize> = walks.iter().map(|(_, positions)| positions.len()).collect();
        self.spend(count(&shape)?)?;
        let mut columns = vec![0u32];
        for (axis, positions) in walks {
            let stride: usize = x.shape[axis + 1..].iter().product();
            let along = |&start: &u32| positions.iter().map(move |&at| start + (at * stride) as u32);
            columns = if shape.contains(&0) { Vec::new() } else { columns.iter().flat_map(along).collect() };
        }
        let row_axis =
            walks.iter().position(|(axis, positions)| Some(*axis) == x.row_axis && positions.len() == 1);
        let moved = match columns.iter().copied().eq(0..x.len() as u32) {
            true => x.with_shape(shape)?,
            false => self.push(Op::Select(columns.into()), &[x], x.kind, shape)?,
        };
        Ok(Value { row_axis, ..moved })
    }

    pub fn transpose(&mut self, x: &Value, order: &[usize]) -> Result<Value> {
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..x.shape.len()) {
            bail!(Format, "{order:?} is not an order of {} axes", x.shape.len());
        }
        let walks = self.walks(x)?;
        self.walk(x, &order.iter().map(|&axis| walks[axis].clone()).collect::<Vec<_>>())
    }

    /// Undoes a [`transpose`](Self::transpose) by `order`.
    pub fn transpose_back(&mut self, x: &Value, order: &[usize]) -> Result<Value> {
        let mut back = vec![0; order.len()];
        order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
        self.transpose(x, &back)
    }

    /// Moves `axes` behind the others. Also returns the new order of all the axes.
    pub fn move_last(&mut self, x: &Value, axes: &[usize]) -> Result<(Value, Vec<usize>)> {
        self.keep_rows_apart(x, axes)?;
        let order: Vec<usize> =
            (0..x.shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.to_vec()).collect();
        Ok((self.transpose(x, &order)?, order))
    }

    pub fn broadcast(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        if x.shape == shape {
            return Ok(x.clone());
        }
        if common_shape(&x.shape, shape)? != shape {
            bail!(Format, "the shape {:?} does not broadcast to {shape:?}", x.shape);
        }
        count(shape)?;
        self.spend(shape.iter().sum())?;
        let added = shape.len() - x.shape.len();
        let padded = x.with_shape([&vec![1; added], &x.shape[..]].concat())?;
        let padded = Value { row_axis: x.row_axis.map(|axis| axis + added), ..padded };
        let repeat = |(&to, &from): (&usize, &usize)| (0..to).map(|at| at % from).collect();
        self.walk(&padded, &shape.iter().zip(&padded.shape).map(repeat).enumerate().collect::<Vec<_>>())
    }

    pub fn pick(&mut self, x: &Value, axis: usize, positions: Vec<usize>) -> Result<Value> {
        let mut walks = self.walks(x)?;
        walks[axis].1 = positions;
        self.walk(x, &walks)
    }

    /// The entries of `x` along `along` that `indices` name.
    pub fn gather(&mut self, x: &Value, along: usize, indices: &Value) -> Result<Value> {
        self.keep_rows_apart(x, &[along])?;
        if indices.kind != ElementType::Int {
            bail!(Format, "the indices are not integers");
        }
        let (entries, inner) = (x.shape[along], &x.shape[along + 1..]);
        let shape = [&x.shape[..along], &indices.shape, inner].concat();
        if let (None, Some(Slice::I64(known))) = (self.data(x), self.data(indices)) {
            let positions = known.iter().map(|&index| axis(index, entries)).collect::<Result<_>>()?;
            return self.pick(x, along, positions)?.with_shape(shape);
        }
        let take = Op::Take { count: entries, run: inner.iter().product() };
        let row_axis = x.row_axis.filter(|&axis| axis < along).or(indices.row_axis.map(|axis| axis + along));
        Ok(Value { row_axis, ..self.push(take, &[x, indices], x.kind, shape)? })
    }

    /// Adds a last axis of `count` flags, of which each position sets one, or none if it is out of range.
    pub fn one_hot(&mut self, positions: &Value, count: usize) -> Result<Value> {
        let shape = [&positions.shape[..], &[count]].concat();
        Ok(Value {
            row_axis: positions.row_axis,
            ..self.push(Op::OneHot { count }, &[positions], ElementType::F32, shape)?
        })
    }

    pub fn concat(&mut self, parts: &[&Value], along: usize) -> Result<Value> {
        let first = parts[0];
        let others = |x: &Value| (x.kind, x.shape[..along].to_vec(), x.shape[along + 1..].to_vec());
        if parts.iter().any(|part| part.shape.len() != first.shape.len() || others(part) != others(first)) {
            bail!(Format, "the operands differ in type or shape");
        }
        let mut shape = first.shape.clone();
        shape[along] = parts.iter().map(|part| part.shape[along]).sum();
        let parts: Vec<&Value> = parts.iter().copied().filter(|part| part.len() > 0).collect();
        if let [only] = parts[..] {
            return Ok(only.clone());
        }
        let joined = self.push(Op::Concat, &parts, first.kind, shape.clone())?;
        let outer: usize = shape[..along].iter().product();
        if outer <= 1 || parts.is_empty() {
            return Ok(joined);
        }
        // The parts lie one after another, and the result takes a block from each in turn.
        let mut columns = Vec::new();
        for block in 0..outer {
            parts.iter().fold(0, |start, part| {
                let len = part.len() / outer;
                columns.extend((start + block * len..).take(len).map(|column| column as u32));
                start + part.len()
            });
        }
        self.map(Op::Select(columns.into()), &joined)
    }
}
