//! Evaluates the linear models of the leaves that rows have reached.

use crate::ir::{LinearLeaves, Operand};

pub(super) fn sum(model: &LinearLeaves, reached: Operand, features: &[Operand], rows: usize) -> Vec<f64> {
    let (leaves, columns) =
        (reached.data.floats(), Vec::from_iter(features.iter().map(|own| own.data.floats())));
    let (mut sums, mut values) = (vec![0.0; rows * model.outputs], vec![0.0; columns.len()]);
    let each_row = sums.chunks_exact_mut(model.outputs).zip(leaves.chunks_exact(reached.width).cycle());
    for (row, (sums, leaves)) in each_row.enumerate() {
        // A constant has one row.
        values
            .iter_mut()
            .zip(&columns)
            .for_each(|(value, column)| *value = column[row.min(column.len() - 1)]);
        let has_missing = values.iter().any(|value| value.is_nan());
        for round in leaves.chunks(model.outputs) {
            for (sum, &leaf) in sums.iter_mut().zip(round) {
                let leaf = &model.leaves[leaf as usize];
                let terms =
                    model.terms[leaf.terms.clone()].iter().map(|&(at, weight)| (values[at as usize], weight));
                *sum += match has_missing && terms.clone().any(|(value, _)| value.is_nan()) {
                    true => leaf.if_missing,
                    false => terms.fold(leaf.intercept, |total, (value, weight)| total + weight * value),
                };
            }
        }
    }
    sums
}
