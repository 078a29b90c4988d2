//! Hands rows of features to a forest, which reads columns.

use super::{Data, Kind, Operand};
use crate::Result;
use crate::trees::{Column, Forest};

pub(super) fn score(forest: &Forest, features: Operand, rows: usize, kind: Kind) -> Result<Data> {
    let mut scores = vec![0.0; rows * forest.outputs()];
    match features.data {
        Data::F32(values) => {
            let columns = used_columns(forest, values);
            forest.run(&columns.iter().map(|column| Column::F32(column)).collect::<Vec<_>>(), &mut scores)?;
        }
        other => {
            let columns = used_columns(forest, &other.floats());
            forest.run(&columns.iter().map(|column| Column::F64(column)).collect::<Vec<_>>(), &mut scores)?;
        }
    }
    Ok(Data::of_floats(kind, scores))
}

/// For a forest that does not record which way a missing value goes.
pub(super) fn nan_if_missing(scores: Operand, features: Operand) -> Data {
    // Without an early exit, the search is vectorised.
    let has_nan = |values: &[f32]| values.iter().fold(false, |found, value| found | value.is_nan());
    let values = features.data.singles();
    if !has_nan(&values) {
        return scores.data.clone();
    }
    let mut results = scores.data.floats().into_owned();
    let rows = results.chunks_exact_mut(scores.width).zip(values.chunks_exact(features.width));
    rows.filter(|(_, row)| has_nan(row)).for_each(|(results, _)| results.fill(f64::NAN));
    Data::of_floats(scores.kind, results)
}

fn used_columns<T: Copy>(forest: &Forest, values: &[T]) -> Vec<Vec<T>> {
    let rows = values.chunks_exact(forest.features());
    let column = |feature| rows.clone().map(|row| row[feature]).collect();
    (0..forest.features())
        .map(|feature| if forest.uses(feature) { column(feature) } else { Vec::new() })
        .collect()
}
