//! The operators, each on its own, for what no tuned kernel covers.
//!
//! Floats are computed in f64 and rounded to the node's type, except in convolutions. candle does the work where it has the
//! operator and gives the same result. Moving values, arithmetic and reductions are loops of ours, because copying into
//! candle's tensors and out again would take longer than they do.

mod arithmetic;
mod candle;
mod contributions;
mod counters;
mod coupling;
mod functions;
mod linear_leaves;
mod moves;
mod pooling;
mod trees;

use self::arithmetic::{combine, multiply, of_ints};
use self::moves::{choose, entries, nan_if_missing, place, select};
use self::pooling::slide;
use super::CpuNeeds;
use super::convolution::Filters;
use super::isa::Isa;
use crate::base::{Result, bail, excerpt};
use crate::ir::{
    Absent, BinaryOp, Counters, Data, ElementType, NO_TEXT, Node, Op, Operand, Positions, Slice, UnaryOp,
    Words,
};

/// Smaller matrices are multiplied by a loop, because candle reads `/proc/cpuinfo` for each call.
const FEWEST_CANDLE_PRODUCTS: usize = 1 << 15;

/// Calls a function that only moves values, on operands viewed as the type of the node.
macro_rules! moving {
    ($element:expr, |$view:ident| $body:expr) => {
        match $element {
            ElementType::F32 => Data::F32({
                let $view = Slice::singles;
                $body
            }),
            ElementType::F64 => Data::F64({
                let $view = Slice::floats;
                $body
            }),
            _ => Data::I64({
                let $view = Slice::ints;
                $body
            }),
        }
    };
}

/// Computes `node` for `rows` rows. With one row, that also folds constants.
pub fn evaluate(node: &Node, operands: &[Operand], rows: usize, words: &Words) -> Result<Data> {
    let (element, len) = (node.element(), rows * node.width());
    let Some(&first) = operands.first() else { bail!(Internal, "{} has no operand", node.op) };
    let each_run = |apply: &dyn Fn(&mut [f64])| {
        let mut values = first.data.floats().into_owned();
        values.chunks_exact_mut(node.fact.run()).for_each(apply);
        Data::of_floats(element, values)
    };
    let finish = |op: &Op, mut values: Vec<f64>| {
        functions::apply(op, &mut values).map(|()| Data::of_floats(element, values))
    };
    Ok(match &node.op {
        Op::Select(columns) => moving!(element, |view| select(&view(first.data), first.width, columns)),
        Op::Concat => moving!(element, |view| {
            let mut joined = vec![Default::default(); len];
            operands.iter().fold(0, |start, part| {
                place(&view(part.data), part.width, &mut joined[start..], node.width());
                start + part.width
            });
            joined
        }),
        Op::Cast if element == ElementType::Bool => {
            Data::of_floats(element, first.data.floats().into_owned())
        }
        Op::Cast | Op::Reshape => moving!(element, |view| view(first.data).into_owned()),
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
            None => Data::I64(first.data.ints().into_owned()),
        },
        &Op::MissingWithin { low, high } => match (first.data, |x: f64| low <= x && x <= high) {
            (Slice::F32(values), is_missing) if element == ElementType::F32 => {
                Data::F32(values.iter().map(|&x| if is_missing(x.into()) { f32::NAN } else { x }).collect())
            }
            (other, is_missing) => Data::of_floats(
                element,
                other.floats().iter().map(|&x| if is_missing(x) { f64::NAN } else { x }).collect(),
            ),
        },
        Op::Unary(UnaryOp::IsNan) => {
            Data::I64(first.data.singles().iter().map(|x| x.is_nan().into()).collect())
        }
        Op::Activation(_) | Op::Unary(_) => finish(&node.op, first.data.floats().into_owned())?,
        Op::Binary(function) => combine(*function, element, first, operands[1])?,
        Op::Where => moving!(element, |view| choose(
            &first.data.ints(),
            &view(operands[1].data),
            &view(operands[2].data),
            len
        )),
        Op::Linear(linear) => {
            finish(&Op::Activation(linear.activation), candle::linear(linear, &first.data.floats())?)?
        }
        Op::Affine(affine) => {
            let terms = affine.scale.iter().zip(&affine.shift).cycle();
            let values =
                first.data.floats().iter().zip(terms).map(|(x, (scale, shift))| x * scale + shift).collect();
            finish(&Op::Activation(affine.activation), values)?
        }
        &Op::MatMul { m, k, n } => {
            let (left, right) = (first.data.floats(), operands[1].data.floats());
            let is_stack =
                operands.iter().all(|operand| operand.varies) && m * k * n >= FEWEST_CANDLE_PRODUCTS;
            let products = if is_stack {
                candle::matmul(&left, &right, [m, k, n])?
            } else {
                multiply(&left, &right, [m, k, n], len)
            };
            Data::of_floats(element, products)
        }
        Op::Conv(layers) => Data::F32(Filters::new(Isa::detect(), layers).convolve(&first.data.singles())),
        &Op::Slide { with, window, inner } => match (first.data, with) {
            (Slice::F32(values), BinaryOp::Max) => {
                Data::F32(slide(values, window, inner, |a, b| if a > b || a.is_nan() { a } else { b }))
            }
            (Slice::I64(values), BinaryOp::Max) => Data::I64(slide(values, window, inner, i64::max)),
            (other, BinaryOp::Add) => {
                Data::of_floats(element, slide(&other.floats(), window, inner, |a, b| a + b))
            }
            (other, _) => {
                Data::of_floats(element, slide(&other.floats(), window, inner, |a, b| with.of_floats(a, b)))
            }
        },
        &Op::Reduce { with: BinaryOp::Add, run } if element == ElementType::F32 => {
            let sum = |run: &[f32]| run.iter().map(|&x| f64::from(x)).sum::<f64>() as f32;
            Data::F32(first.data.singles().chunks_exact(run).map(sum).collect())
        }
        &Op::Reduce { with, run } if element.is_float() => {
            let total = |run: &[f64]| run[1..].iter().fold(run[0], |a, &b| with.of_floats(a, b));
            Data::of_floats(element, first.data.floats().chunks_exact(run).map(total).collect())
        }
        &Op::Reduce { with, run } => {
            let total = |run: &[i64]| run[1..].iter().try_fold(run[0], |a, &b| of_ints(with, a, b));
            Data::I64(first.data.ints().chunks_exact(run).map(total).collect::<Result<_>>()?)
        }
        &Op::ArgMax { run } => Data::I64(match first.data {
            Slice::I64(values) => {
                values.chunks_exact(run).map(|run| functions::arg_max(run) as i64).collect()
            }
            other => other.floats().chunks_exact(run).map(|run| functions::arg_max(run) as i64).collect(),
        }),
        &Op::ArgSort { descending } => Data::I64(match first.data {
            Slice::I64(values) => functions::arg_sort(values, node.fact.run(), descending),
            other => functions::arg_sort(&other.floats(), node.fact.run(), descending),
        }),
        &Op::Sort { descending } if element.is_float() => each_run(&|run| functions::sort(run, descending)),
        &Op::Sort { descending } => {
            let mut values = first.data.ints().into_owned();
            values
                .chunks_exact_mut(node.fact.run())
                .for_each(|run| run.sort_unstable_by_key(|&n| if descending { !n } else { n }));
            Data::I64(values)
        }
        Op::Normalize => each_run(&functions::normalize),
        Op::Softmax { log: false } => each_run(&functions::softmax),
        Op::Softmax { log: true } => each_run(&functions::log_softmax),
        &Op::LayerNorm { epsilon } => each_run(&|run| functions::layer_norm(run, epsilon)),
        // candle's is a product with a triangular matrix, which is quadratic and spreads a NaN to earlier sums.
        Op::CumSum if element.is_float() => {
            each_run(&|run| (1..run.len()).for_each(|at| run[at] += run[at - 1]))
        }
        Op::CumSum => {
            let mut sums = first.data.ints().into_owned();
            for at in (0..len).filter(|at| at % node.fact.run() > 0) {
                sums[at] = of_ints(BinaryOp::Add, sums[at - 1], sums[at])?;
            }
            Data::I64(sums)
        }
        &Op::Couple { classes } => {
            let pairs = first.data.floats();
            Data::of_floats(
                element,
                pairs.chunks_exact(first.width).flat_map(|row| coupling::couple(row, classes)).collect(),
            )
        }
        &Op::Take { count, run } => {
            let starts = entries(first, operands[1], count, run, rows)?;
            moving!(element, |view| {
                let (tables, mut taken) = (view(first.data), Vec::with_capacity(len));
                starts.iter().for_each(|&start| taken.extend_from_slice(&tables[start..start + run]));
                taken
            })
        }
        Op::Find { positions, absent } if element.is_float() => {
            let number = |position| if position < 0 { f64::NAN } else { position as f64 };
            Data::of_floats(element, find(first, positions, absent, words)?.into_iter().map(number).collect())
        }
        Op::Find { positions, absent } => Data::I64(find(first, positions, absent, words)?),
        &Op::OneHot { count } => {
            let mut flags = vec![0.0; len];
            for (flags, &position) in flags.chunks_exact_mut(count).zip(first.data.ints().iter()) {
                if let Some(flag) = flags.get_mut(position as usize) {
                    *flag = 1.0;
                }
            }
            Data::F32(flags)
        }
        Op::HashText => {
            Data::I64(first.data.ints().iter().map(|&code| Counters::hash_text(words.word(code))).collect())
        }
        Op::Counters(table) => Data::F32(counters::look_up(table, operands, rows)),
        Op::LinearLeaves(leaves) => {
            Data::of_floats(element, linear_leaves::sum(leaves, first, &operands[1..], rows))
        }
        Op::Trees(forest) => Data::of_floats(element, trees::score(forest, operands, rows)),
        Op::Contributions(attribution) => Data::F32(contributions::of(attribution, operands, rows)?),
        Op::NanIfMissing => nan_if_missing(first, operands[1], element, len),
        Op::Input
        | Op::Constant(_)
        | Op::Switch(_)
        | Op::Tokenize(_)
        | Op::Embed(_)
        | Op::PackedLinear(_)
        | Op::RmsNorm { .. }
        | Op::Rotate(_)
        | Op::Attention(_)
        | Op::Pool(_) => {
            bail!(Internal, "{} does not run on its own", node.op)
        }
    })
}

fn find(values: Operand, positions: &Positions, absent: &Absent, words: &Words) -> Result<Vec<i64>> {
    let mut keys = values.data.keys().into_owned();
    for key in &mut keys {
        *key = match (positions.get(*key), absent) {
            (Some(position), _) => position,
            (None, &Absent::Position(position)) => {
                words
                    .unknown_categories
                    .update(|count| count + usize::from(positions.are_categories && *key != NO_TEXT));
                position
            }
            (None, Absent::Error(texts)) => {
                let value = match values.element {
                    ElementType::Text => format!("'{}'", excerpt(words.word(*key))),
                    ElementType::F32 | ElementType::F64 => f64::from_bits(*key as u64).to_string(),
                    _ if *key == i64::MIN => "NaN".to_owned(),
                    _ => key.to_string(),
                };
                bail!(Input, "{}{value}{}", texts[0], texts[1]);
            }
        };
    }
    Ok(keys)
}

/// The work of [`evaluate`] for a row.
pub(super) fn needs(node: &Node) -> CpuNeeds {
    /// The multiply-adds that take as long as a value that is computed without vector instructions.
    const SCALAR: usize = 32;
    /// The leaves of a linear tree, for each of the terms that a row takes from it.
    const TYPICAL_LEAVES: usize = 8;
    let terms = match &node.op {
        Op::MatMul { k: run, .. } | Op::Reduce { run, .. } | Op::ArgMax { run } => *run,
        Op::Slide { window, .. } => window.size,
        Op::Couple { classes } => 8 * classes,
        Op::LinearLeaves(own) => own.leaves.len().div_ceil(own.outputs * TYPICAL_LEAVES),
        _ => 1,
    };
    CpuNeeds { work_per_row: SCALAR * terms * node.width(), ..CpuNeeds::default() }
}
