//! Arithmetic on the rows of two operands, either of which may be a constant.

use crate::base::{Result, error};
use crate::cpu::vectorized;
use crate::ir::{BinaryOp, Data, ElementType, Op, Operand, Slice};

pub(super) fn combine(function: BinaryOp, element: ElementType, a: Operand, b: Operand) -> Result<Data> {
    Ok(match (function, a.data, b.data) {
        (BinaryOp::Add, Slice::F32(a), Slice::F32(b)) => Data::F32(pairs(a, b, |a, b| a + b)),
        (BinaryOp::Sub, Slice::F32(a), Slice::F32(b)) => Data::F32(pairs(a, b, |a, b| a - b)),
        (BinaryOp::Mul, Slice::F32(a), Slice::F32(b)) => Data::F32(pairs(a, b, |a, b| a * b)),
        (BinaryOp::Div, Slice::F32(a), Slice::F32(b)) => Data::F32(pairs(a, b, |a, b| a / b)),
        (_, Slice::F32(a), Slice::F32(b)) if element == ElementType::Bool && function.compares() => {
            compare(function, a, b)
        }
        (_, Slice::I64(a), Slice::I64(b)) if function.compares() => compare(function, a, b),
        (_, Slice::I64(a), Slice::I64(b)) => {
            let mut fault = Ok(());
            let results = pairs(a, b, |a, b| {
                of_ints(function, a, b).unwrap_or_else(|error| {
                    fault = Err(error);
                    0
                })
            });
            fault.map(|()| Data::I64(results))?
        }
        (_, a, b) if element == ElementType::Bool && function.compares() => {
            compare(function, &a.floats(), &b.floats())
        }
        (_, a, b) => {
            let (a, b) = (&a.floats()[..], &b.floats()[..]);
            // Each of these gets a loop of its own, which is vectorised.
            let results = match function {
                BinaryOp::Add => pairs(a, b, |a, b| a + b),
                BinaryOp::Sub => pairs(a, b, |a, b| a - b),
                BinaryOp::Mul => pairs(a, b, |a, b| a * b),
                BinaryOp::Div => pairs(a, b, |a, b| a / b),
                _ => pairs(a, b, |a, b| function.of_floats(a, b)),
            };
            Data::of_floats(element, results)
        }
    })
}

fn compare<T: Copy + PartialOrd>(function: BinaryOp, a: &[T], b: &[T]) -> Data {
    Data::I64(match function {
        BinaryOp::Less => pairs(a, b, |a, b| (a < b).into()),
        BinaryOp::LessOrEqual => pairs(a, b, |a, b| (a <= b).into()),
        _ => pairs(a, b, |a, b| (a == b).into()),
    })
}

fn pairs<T: Copy, R: Copy + Default>(a: &[T], b: &[T], mut apply: impl FnMut(T, T) -> R) -> Vec<R> {
    let (step, len) = (a.len().min(b.len()), a.len().max(b.len()));
    let mut results = vec![R::default(); len];
    vectorized(
        #[inline(always)]
        || {
            match (a, b) {
                (_, &[b]) => return results.iter_mut().zip(a).for_each(|(result, &a)| *result = apply(a, b)),
                (&[a], _) => return results.iter_mut().zip(b).for_each(|(result, &b)| *result = apply(a, b)),
                _ => {}
            }
            let runs = a.chunks_exact(step).cycle().zip(b.chunks_exact(step).cycle());
            for (results, (a, b)) in results.chunks_exact_mut(step).zip(runs) {
                for ((result, &a), &b) in results.iter_mut().zip(a).zip(b) {
                    *result = apply(a, b);
                }
            }
        },
    );
    results
}

pub(super) fn of_ints(function: BinaryOp, a: i64, b: i64) -> Result<i64> {
    let fault = || error!(Input, "{} of the integers {a} and {b} has no result", Op::Binary(function));
    function.of_ints(a, b).ok_or_else(fault)
}

/// For small matrices, and for a constant operand: candle would stack the rows into one product, whose rounding depends on their number.
pub(super) fn multiply(left: &[f64], right: &[f64], [m, k, n]: [usize; 3], len: usize) -> Vec<f64> {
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
