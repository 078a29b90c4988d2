//! Computes one step for a tile of rows. With one row, that also folds constants.

use super::arithmetic::{combine, multiply, of_ints};
use super::moves::{choose, entries, place, select};
use super::words::Words;
use super::{Binary, Data, Kind, Node, Op, Unary, math, trees};
use crate::Result;
use crate::error::{bail, error};
use crate::graph::BinaryOp;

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
            let wrap = |&n: &i64| match signed {
                // What was NaN stays the smallest integer.
                true if n == i64::MIN && bits == 32 => i32::MIN.into(),
                true => n << (64 - bits) >> (64 - bits),
                false => n & ((1 << bits) - 1),
            };
            Data::I64(first.data.ints().iter().map(wrap).collect())
        }
        &Op::Within { low, high } => match first.data.ints().iter().find(|n| !(low..=high).contains(n)) {
            Some(n) => {
                bail!(Input, "the integer {n} does not fit its input, whose type holds {low} to {high}")
            }
            None => first.data.clone(),
        },
        Op::Unary(Unary::IsNan) => {
            Data::I64(first.data.singles().iter().map(|x| x.is_nan().into()).collect())
        }
        Op::Unary(function) => each_run(len, &|run| run.iter_mut().for_each(|x| *x = function.apply(*x))),
        Op::Binary(function) => combine(*function, kind, first, operands[1])?,
        Op::Where => moving!(kind, |view| choose(
            &first.data.ints(),
            &view(operands[1].data),
            &view(operands[2].data),
            len
        )),
        Op::Linear(_) => bail!(Internal, "a linear step is outside any network"),
        &Op::MatMul { m, k, n } => {
            Data::of_floats(kind, multiply(&first.data.floats(), &operands[1].data.floats(), [m, k, n], len))
        }
        &Op::Reduce { with: Binary::Arithmetic(BinaryOp::Add), run } if kind == Kind::F32 => {
            let sum = |run: &[f32]| run.iter().map(|&x| f64::from(x)).sum::<f64>() as f32;
            Data::F32(first.data.singles().chunks_exact(run).map(sum).collect())
        }
        &Op::Reduce { with, run } if kind.is_float() => {
            let total = |run: &[f64]| run[1..].iter().fold(run[0], |a, &b| with.of_floats(a, b));
            Data::of_floats(kind, first.data.floats().chunks_exact(run).map(total).collect())
        }
        &Op::Reduce { with, run } => {
            let total = |run: &[i64]| run[1..].iter().try_fold(run[0], |a, &b| of_ints(with, a, b));
            Data::I64(first.data.ints().chunks_exact(run).map(total).collect::<Result<_>>()?)
        }
        &Op::ArgMax { run } => Data::I64(match first.data {
            Data::I64(values) => values.chunks_exact(run).map(|run| math::arg_max(run) as i64).collect(),
            other => other.floats().chunks_exact(run).map(|run| math::arg_max(run) as i64).collect(),
        }),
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
            let find = |key: &i64| match (positions.get(*key).or(*absent), first.kind) {
                (Some(position), _) => Ok(position),
                (None, Kind::Text) => Err(unseen(&format!("'{}'", words.word(*key)))),
                (None, _) if *key == i64::MIN => Err(unseen("NaN")),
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
        Op::NanIfMissing => trees::nan_if_missing(first, operands[1]),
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
