//! Computes one step for a tile of rows. With one row, that also folds constants.

use super::data::{NO_TEXT, Words};
use super::{Binary, Data, Kind, Node, Op, math, trees};
use crate::Result;
use crate::error::{bail, error};

/// The rows of a value that a step reads. No operand is empty.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub data: &'a Data,
    pub kind: Kind,
    pub width: usize,
}

/// Calls a function that only moves values, on operands viewed as the type of the node.
macro_rules! moving {
    ($kind:expr, |$view:ident| $body:expr) => {
        match $kind {
            Kind::F32 => Data::F32({
                let $view = Data::singles;
                $body
            }),
            Kind::F64 => Data::F64({
                let $view = Data::floats;
                $body
            }),
            _ => Data::I64({
                let $view = Data::ints;
                $body
            }),
        }
    };
}

pub(crate) fn evaluate(node: &Node, operands: &[Operand], rows: usize, words: &Words) -> Result<Data> {
    let (kind, len) = (node.kind, rows * node.width);
    let Some(&first) = operands.first() else { bail!(Internal, "{} has no operand", node.op) };
    let each_run = |run: usize, apply: &dyn Fn(&mut [f64])| {
        let mut values = first.data.floats().into_owned();
        values.chunks_exact_mut(run).for_each(apply);
        Data::of_floats(kind, values)
    };
    Ok(match &node.op {
        Op::Input(_) | Op::Constant(_) => bail!(Internal, "{} has an operand", node.op),
        Op::Select(columns) => moving!(kind, |view| select(&view(first.data), first.width, columns)),
        Op::Concat => moving!(kind, |view| {
            let mut joined = vec![Default::default(); len];
            operands.iter().fold(0, |start, part| {
                place(&view(part.data), part.width, &mut joined[start..], node.width);
                start + part.width
            });
            joined
        }),
        Op::Cast if kind == Kind::Bool => Data::of_floats(kind, first.data.floats().into_owned()),
        Op::Cast => moving!(kind, |view| view(first.data).into_owned()),
        &Op::Wrap { bits, signed } => {
            let wrap = |n: &i64| if signed { n << (64 - bits) >> (64 - bits) } else { n & ((1 << bits) - 1) };
            Data::I64(first.data.ints().iter().map(wrap).collect())
        }
        Op::Unary(function) => each_run(len, &|run| run.iter_mut().for_each(|x| *x = function.apply(*x))),
        Op::Binary(function) => combine(*function, kind, first, operands[1], len)?,
        Op::Where => moving!(kind, |view| {
            let (tests, yes, no) = (first.data.ints(), view(operands[1].data), view(operands[2].data));
            let choices = tests.iter().cycle().zip(yes.iter().cycle().zip(no.iter().cycle()));
            choices.take(len).map(|(&test, (&yes, &no))| if test != 0 { yes } else { no }).collect()
        }),
        Op::Linear(_) => bail!(Internal, "a linear step is outside any network"),
        &Op::MatMul { m, k, n } => {
            Data::of_floats(kind, multiply(&first.data.floats(), &operands[1].data.floats(), [m, k, n], len))
        }
        &Op::Reduce { with, run } if kind.is_float() => {
            let total = |run: &[f64]| run[1..].iter().fold(run[0], |a, &b| with.of_floats(a, b));
            Data::of_floats(kind, first.data.floats().chunks_exact(run).map(total).collect())
        }
        &Op::Reduce { with, run } => {
            let total = |run: &[i64]| run[1..].iter().try_fold(run[0], |a, &b| of_ints(with, a, b));
            Data::I64(first.data.ints().chunks_exact(run).map(total).collect::<Result<_>>()?)
        }
        &Op::ArgMax { run } => {
            Data::I64(first.data.floats().chunks_exact(run).map(|run| math::arg_max(run) as i64).collect())
        }
        &Op::Softmax { log, run } => each_run(run, &|run| math::softmax(run, log)),
        &Op::LayerNorm { epsilon, run } => each_run(run, &|run| math::layer_norm(run, epsilon)),
        &Op::Take { count, run } => {
            let starts = entries(first, operands[1], count, run, rows)?;
            moving!(kind, |view| {
                let (tables, mut taken) = (view(first.data), Vec::with_capacity(len));
                starts.iter().for_each(|&start| taken.extend_from_slice(&tables[start..start + run]));
                taken
            })
        }
        Op::Find { positions, absent } => {
            let find = |key: &i64| match (positions.get(key).or(absent.as_ref()), first.kind) {
                (Some(&position), _) => Ok(position),
                (None, Kind::Text) if *key == NO_TEXT => Ok(-1),
                (None, Kind::Text) => Err(unseen(&format!("'{}'", words.word(*key)))),
                (None, _) => Err(unseen(&key.to_string())),
            };
            Data::I64(first.data.keys().iter().map(find).collect::<Result<_>>()?)
        }
        &Op::OneHot { count } => {
            let mut flags = vec![0.0; len];
            for (flags, &position) in flags.chunks_exact_mut(count).zip(first.data.ints().iter()) {
                if let Some(flag) = flags.get_mut(position as usize) {
                    *flag = 1.0;
                }
            }
            Data::F32(flags)
        }
        Op::Trees(forest) => trees::score(forest, first, rows, kind)?,
        Op::Network { executable, .. } => {
            let mut results = vec![0.0; len];
            executable.run(&first.data.singles(), &mut results)?;
            Data::F32(results)
        }
    })
}

fn unseen(category: &str) -> crate::Error {
    error!(
        Input,
        "the model has not seen the category {category}; filter such rows out, or train the encoder with \
         handle_unknown='ignore'"
    )
}

fn select<T: Copy>(values: &[T], width: usize, columns: &[u32]) -> Vec<T> {
    let mut selected = Vec::with_capacity(values.len() / width * columns.len());
    for row in values.chunks_exact(width) {
        selected.extend(columns.iter().map(|&column| row[column as usize]));
    }
    selected
}

/// Writes rows of `width` values `stride` apart.
fn place<T: Copy>(values: &[T], width: usize, target: &mut [T], stride: usize) {
    for (target, row) in target.chunks_mut(stride).zip(values.chunks_exact(width).cycle()) {
        match row {
            [only] => target[0] = *only,
            _ => target[..width].copy_from_slice(row),
        }
    }
}

fn of_ints(function: Binary, a: i64, b: i64) -> Result<i64> {
    let name = Op::Binary(function);
    function.of_ints(a, b).ok_or_else(|| error!(Input, "{name} of the integers {a} and {b} has no result"))
}

fn combine(function: Binary, kind: Kind, a: Operand, b: Operand, len: usize) -> Result<Data> {
    if a.kind.is_float() {
        let (a, b) = (a.data.floats(), b.data.floats());
        let pairs = a.iter().cycle().zip(b.iter().cycle());
        let mut values = vec![0.0; len];
        values.iter_mut().zip(pairs).for_each(|(value, (&a, &b))| *value = function.of_floats(a, b));
        return Ok(Data::of_floats(kind, values));
    }
    let (a, b) = (a.data.ints(), b.data.ints());
    let pairs = a.iter().cycle().zip(b.iter().cycle()).take(len);
    Ok(Data::I64(pairs.map(|(&a, &b)| of_ints(function, a, b)).collect::<Result<_>>()?))
}

fn multiply(left: &[f64], right: &[f64], [m, k, n]: [usize; 3], len: usize) -> Vec<f64> {
    let mut products = vec![0.0; len];
    let pairs = left.chunks_exact(m * k).cycle().zip(right.chunks_exact(k * n).cycle());
    for (product, (left, right)) in products.chunks_exact_mut(m * n).zip(pairs) {
        for (sums, factors) in product.chunks_exact_mut(n).zip(left.chunks_exact(k)) {
            for (factor, terms) in factors.iter().zip(right.chunks_exact(n)) {
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
            }
        }
    }
    products
}

/// Where each entry that [`Op::Take`] gives starts. A negative index counts from the end.
fn entries(tables: Operand, indices: Operand, count: usize, run: usize, rows: usize) -> Result<Vec<usize>> {
    let (all, mut starts) = (indices.data.ints(), Vec::new());
    for (row, indices) in all.chunks_exact(indices.width).cycle().take(rows).enumerate() {
        let first = row * tables.width % tables.data.len();
        for table in (first..first + tables.width).step_by(count * run) {
            for &index in indices {
                let entry = if index < 0 { index + count as i64 } else { index };
                if !(0..count as i64).contains(&entry) {
                    bail!(Input, "the index {index} is out of range for a table of {count} entries");
                }
                starts.push(table + entry as usize * run);
            }
        }
    }
    Ok(starts)
}
