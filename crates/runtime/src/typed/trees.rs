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

fn used_columns<T: Copy>(forest: &Forest, values: &[T]) -> Vec<Vec<T>> {
    let rows = values.chunks_exact(forest.features());
    let column = |feature| rows.clone().map(|row| row[feature]).collect();
    (0..forest.features())
        .map(|feature| if forest.uses(feature) { column(feature) } else { Vec::new() })
        .collect()
}
