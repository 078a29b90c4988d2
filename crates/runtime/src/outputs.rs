//! Where a model writes its results.

/// Room for whole rows of results, in the precision that the caller wants.
pub(crate) enum Outputs<'a> {
    F32(&'a mut [f32]),
    F64(&'a mut [f64]),
}

impl Outputs<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
        }
    }

    /// Fills the start with `results`, and leaves the rest for the next call.
    pub fn extend(&mut self, results: impl ExactSizeIterator<Item = f64>) {
        match self {
            Self::F32(rest) => {
                let start = rest.split_off_mut(..results.len()).unwrap_or_default();
                start.iter_mut().zip(results).for_each(|(value, result)| *value = result as f32);
            }
            Self::F64(rest) => {
                let start = rest.split_off_mut(..results.len()).unwrap_or_default();
                start.iter_mut().zip(results).for_each(|(value, result)| *value = result);
            }
        }
    }

    /// Writes the `kept` outputs of one row. A NaN makes the whole row undefined, even if it is not kept.
    pub fn extend_with_some<T: Copy + Into<f64>>(&mut self, row: &[T], kept: &[usize]) {
        let is_undefined = row.iter().any(|&value| value.into().is_nan());
        self.extend(kept.iter().map(|&at| if is_undefined { f64::NAN } else { row[at].into() }));
    }
}
