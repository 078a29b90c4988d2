//! The definitions of the operations, in f64 and one value at a time. No backend shares this code.

#[path = "../runtime/support/reference.rs"]
mod graphs;

use datafusion_predict_runtime::Metric;

pub use self::graphs::evaluate as network;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// NaN for the cosine distance to a zero vector.
pub fn distance(metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    match metric {
        Metric::L2 => a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt(),
        Metric::Cosine => 1.0 - dot(a, b) / dot(a, a).sqrt() / dot(b, b).sqrt(),
        Metric::InnerProduct => dot(a, b),
    }
}

/// Those `k` of `rows` that have the largest scores, in the order of the rows.
pub fn largest(rows: impl IntoIterator<Item = usize>, k: usize, score: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut rows: Vec<usize> = rows.into_iter().collect();
    rows.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
    rows.truncate(k);
    rows.sort();
    rows
}
