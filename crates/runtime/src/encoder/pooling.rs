//! From the states of a text's tokens to its vector.

use std::fmt;
use std::sync::Arc;

use crate::graph::Graph;
use crate::{Executable, Result};

/// PyTorch's floor under the length that a vector is divided by.
pub(crate) const SMALLEST_NORM: f64 = 1e-12;

pub(crate) struct Pooling {
    /// Their results are joined.
    pub modes: Vec<PoolingMode>,
    /// The leading tokens that are left out, for a model that does not pool its prompt.
    pub skipped: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PoolingMode {
    First,
    Max,
    Mean,
    /// The sum, over the square root of the number of tokens.
    RootMean,
    /// Weighted by position, counting from 1.
    WeightedMean,
    Last,
}

impl PoolingMode {
    pub const ALL: [Self; 6] =
        [Self::First, Self::Max, Self::Mean, Self::RootMean, Self::WeightedMean, Self::Last];

    /// What sentence-transformers calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "cls",
            Self::Max => "max",
            Self::Mean => "mean",
            Self::RootMean => "mean_sqrt_len_tokens",
            Self::WeightedMean => "weightedmean",
            Self::Last => "lasttoken",
        }
    }
}

impl Pooling {
    /// Appends one text's vector to `vectors`. With no tokens to pool, it gives what sentence-transformers does.
    pub fn append(&self, states: &[f32], width: usize, vectors: &mut Vec<f32>) {
        let mut every = states.chunks_exact(width);
        let tokens = every.clone().enumerate().skip(self.skipped);
        let first = tokens.clone().next().map(|(_, state)| state).or(every.next());
        for &mode in &self.modes {
            let start = vectors.len();
            vectors.resize(start + width, if mode == PoolingMode::Max { f32::NEG_INFINITY } else { 0.0 });
            let vector = &mut vectors[start..];
            match mode {
                PoolingMode::First => first.into_iter().for_each(|state| vector.copy_from_slice(state)),
                PoolingMode::Last => {
                    tokens
                        .clone()
                        .next_back()
                        .into_iter()
                        .for_each(|(_, state)| vector.copy_from_slice(state));
                }
                PoolingMode::Max => {
                    for (_, state) in tokens.clone() {
                        for (largest, &x) in vector.iter_mut().zip(state) {
                            *largest = if x > *largest || x.is_nan() { x } else { *largest };
                        }
                    }
                }
                PoolingMode::Mean | PoolingMode::RootMean | PoolingMode::WeightedMean => {
                    let mut total = 0.0f32;
                    for (position, state) in tokens.clone() {
                        let weight =
                            if mode == PoolingMode::WeightedMean { position as f32 + 1.0 } else { 1.0 };
                        vector.iter_mut().zip(state).for_each(|(sum, x)| *sum += weight * x);
                        total += weight;
                    }
                    let divisor = if mode == PoolingMode::RootMean { total.sqrt() } else { total }.max(1.0);
                    vector.iter_mut().for_each(|sum| *sum /= divisor);
                }
            }
        }
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.modes.iter().map(|mode| mode.name()).collect();
        write!(f, "pooling({})", names.join("+"))
    }
}

/// A step after pooling.
pub(crate) enum Finish {
    Network {
        graph: Arc<Graph>,
        executable: Box<dyn Executable>,
    },
    /// Scales to unit length.
    Normalize,
    /// Keeps this many leading values.
    Truncate(usize),
}

impl Finish {
    /// `vectors` holds `rows` of them, and at least one.
    pub(super) fn apply(&self, mut vectors: Vec<f32>, rows: usize) -> Result<Vec<f32>> {
        let given = vectors.len() / rows;
        Ok(match self {
            Self::Network { graph, executable } => {
                let mut results = vec![0.0; rows * graph.output_width()];
                executable.run(&vectors, &mut results)?;
                results
            }
            Self::Normalize => {
                for vector in vectors.chunks_exact_mut(given) {
                    let norm = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
                    let norm = norm.clamp(SMALLEST_NORM, f64::INFINITY) as f32;
                    vector.iter_mut().for_each(|x| *x /= norm);
                }
                vectors
            }
            &Self::Truncate(kept) => {
                vectors.chunks_exact(given).flat_map(|vector| &vector[..kept]).copied().collect()
            }
        })
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Network { graph, executable } => graph.bytes() + executable.weight_bytes(),
            Self::Normalize | Self::Truncate(_) => 0,
        }
    }
}

impl fmt::Display for Finish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network { graph, .. } => graph.fmt(f),
            Self::Normalize => f.write_str("normalize"),
            Self::Truncate(kept) => write!(f, "truncate({kept})"),
        }
    }
}
