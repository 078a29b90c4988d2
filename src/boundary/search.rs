//! Hands single vectors of two columns to the kernels of a search.

use std::ops::Range;
use std::sync::OnceLock;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::search::Rows;

use super::column::{Column, any_null};
use super::convert::convert_to_f32;
use super::numbers::{Numbers, Selection};
use super::types::unequal_lengths;
use crate::error::Problem;

/// A column of vectors, in the precision in which their distances are computed.
pub(crate) struct VectorColumn {
    values: ArrayRef,
    numbers: Numbers,
    /// The same, if they are narrower than that precision. They are widened for the screen, and for queries.
    widened: OnceLock<Numbers>,
    /// The length of every list, or else where each starts and the last one ends.
    bounds: Result<usize, Vec<usize>>,
    null_lists: Option<NullBuffer>,
    /// The lists that are NULL or have a NULL element.
    nulls: Option<NullBuffer>,
}

impl VectorColumn {
    pub fn new(array: &ArrayRef, in_f32: bool) -> Result<Self, Problem> {
        let column = Column::new(array)?;
        let starts =
            || (0..array.len()).map(|row| column.range(row).start).chain([column.values.len()]).collect();
        Ok(Self {
            numbers: Numbers::as_stored(&column.values, in_f32)?,
            widened: OnceLock::new(),
            bounds: column.regular_width().ok_or_else(starts),
            nulls: any_null([column.nulls.clone(), column.rows_with_null_values(0..usize::MAX)]),
            null_lists: column.nulls,
            values: column.values,
        })
    }

    /// The most memory that it takes beside the array.
    pub fn own_bytes(&self) -> usize {
        let size = if let Numbers::F64(_) | Numbers::F32AsDouble(_) = self.numbers {
            size_of::<f64>()
        } else {
            size_of::<f32>()
        };
        let is_shared =
            self.values.data_type().is_floating() && self.values.data_type().primitive_width() == Some(size);
        self.bounds.as_ref().map_or_else(|starts| size_of_val(&starts[..]), |_| 0)
            + if is_shared { 0 } else { self.values.len() * size }
    }

    /// The length of a list that is not NULL.
    pub fn width(&self, row: usize) -> Option<usize> {
        self.null_lists.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.range(row).len())
    }

    fn range(&self, row: usize) -> Range<usize> {
        match &self.bounds {
            Ok(width) => row * width..(row + 1) * width,
            Err(starts) => starts[row]..starts[row + 1],
        }
    }

    fn complete(&self, row: usize) -> Option<Range<usize>> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.range(row))
    }

    /// In f32 or f64.
    fn wide(&self) -> &Numbers {
        match &self.numbers {
            Numbers::F32(_) | Numbers::F64(_) => &self.numbers,
            Numbers::F32AsDouble(singles) => {
                self.widened.get_or_init(|| Numbers::F64(singles.iter().map(|&own| f64::from(own)).collect()))
            }
            _ => self.widened.get_or_init(|| {
                let mut floats = vec![0.0; self.values.len()];
                convert_to_f32(&self.values, 0, &mut floats);
                Numbers::F32(ScalarBuffer::from(floats))
            }),
        }
    }

    /// The vectors of `rows`, with an empty one for each that `is_unknown`.
    pub fn with_rows<T>(
        &self,
        rows: &[u32],
        is_unknown: impl Fn(u32) -> bool,
        use_rows: impl FnOnce(Rows) -> T,
    ) -> T {
        let ranges =
            rows.iter().map(|&row| if is_unknown(row) { Some(0..0) } else { self.complete(row as usize) });
        match if let Numbers::F32AsDouble(_) = self.numbers { &self.numbers } else { self.wide() } {
            Numbers::F32(all) | Numbers::F32AsDouble(all) => {
                use_rows(Rows::F32(&ranges.map(|range| Some(&all[range?])).collect::<Vec<_>>()))
            }
            Numbers::F64(all) => {
                use_rows(Rows::F64(&ranges.map(|range| Some(&all[range?])).collect::<Vec<_>>()))
            }
            _ => unreachable!("they have been widened"),
        }
    }

    /// The distance of every row to one of the `queries`, with NaN for NULL, unless the lengths differ or the query is NULL.
    pub fn distances_to(
        &self,
        queries: &Self,
        query: usize,
        rows: usize,
        metric: Metric,
    ) -> Result<Option<Vec<f64>>, Problem> {
        let Some(query) = queries.complete(query).filter(|own| self.bounds == Ok(own.len())) else {
            return Ok(None);
        };
        let (width, mut distances, mut undefined) = (query.len(), vec![0.0; rows], Vec::new());
        let sides = [Selection::Each(0..rows * width), Selection::Same(query)];
        self.numbers.distances(queries.wide(), metric, sides, width, &mut distances, &mut |row| {
            undefined.push(row)
        })?;
        undefined.extend(self.nulls.iter().flat_map(|nulls| (0..rows).filter(|&row| nulls.is_null(row))));
        undefined.into_iter().for_each(|row| distances[row] = f64::NAN);
        Ok(Some(distances))
    }

    /// Exactly what the SQL function gives for each pair of one of these rows and one of the `queries`, with NaN for NULL.
    pub fn distances(
        &self,
        queries: &Self,
        pairs: &[[u32; 2]],
        metric: Metric,
        distances: &mut Vec<f64>,
    ) -> Result<(), Problem> {
        distances.clear();
        distances.resize(pairs.len(), f64::NAN);
        let measure = |starts: &[Vec<usize>; 2], width: usize, output: &mut [f64]| {
            let (mut undefined, at) = (Vec::new(), starts.each_ref().map(|starts| Selection::At(starts)));
            self.numbers
                .distances(queries.wide(), metric, at, width, output, &mut |pair| undefined.push(pair))?;
            undefined.into_iter().for_each(|pair| output[pair] = f64::NAN);
            Ok::<_, Problem>(())
        };
        if let (&Ok(width), None, None) = (&self.bounds, &self.nulls, &queries.nulls)
            && queries.bounds == Ok(width)
        {
            let starts = [0, 1].map(|side| pairs.iter().map(|pair| pair[side] as usize * width).collect());
            return measure(&starts, width, distances);
        }
        // The pairs that have a distance, with the range of each vector.
        let mut complete = Vec::with_capacity(pairs.len());
        for (index, [row, query]) in pairs.iter().map(|pair| pair.map(|at| at as usize)).enumerate() {
            if let Some((a, b)) = queries.width(query).zip(self.width(row)).filter(|(a, b)| a != b) {
                return Err(unequal_lengths("a query's", a, "a row's", b));
            }
            complete.extend(
                self.complete(row).zip(queries.complete(query)).map(|(row, query)| (index, [row, query])),
            );
        }
        for run in complete.chunk_by(|a, b| a.1[0].len() == b.1[0].len()) {
            let mut results = vec![0.0; run.len()];
            measure(
                &[0, 1].map(|side| run.iter().map(|pair| pair.1[side].start).collect()),
                run[0].1[0].len(),
                &mut results,
            )?;
            run.iter().zip(results).for_each(|(pair, distance)| distances[pair.0] = distance);
        }
        Ok(())
    }
}
