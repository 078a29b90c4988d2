//! Finds the rank of each value of a feature among the bounds that the splits compare it with.
//!
//! A grid of equal cells covers the bounds. A value's cell takes one multiplication to find, and leaves a binary
//! search among as many bounds as the fullest cell has: two steps, if the values are spread about evenly.

use std::hint::select_unpredictable;

use super::features::Column;
use crate::cpu::isa::{LEVEL_1, prefetch};
use crate::ir::forest::{FloatType, key};

/// The values that are ranked in one pass.
const CHUNK: usize = 256;
/// The cache lines of each table that are fetched ahead. A block of rows reads only a part of a larger table.
const PREFETCHED_LINES: usize = 40;
const CELLS_PER_BOUND: usize = 2;
/// The bounds at each end that the grid leaves to its outer cells, because they are often far from the rest.
const OUTLIERS: usize = 2;
/// Adding this to a small number leaves the nearest integer in the low bits.
const ROUNDER: f64 = (1u64 << 52) as f64;

/// The distinct bounds of one feature. A key is at most a bound exactly if its rank is at most the bound's.
pub(super) struct Bounds {
    pub float_type: FloatType,
    count: usize,
    /// In ascending order, and then `window` times `i64::MAX`, which is above every key.
    keys: Box<[i64]>,
    grid: Grid,
    /// The number of bounds in the cells before each cell. After the last cell is the rank of a missing value.
    starts: Box<[u32]>,
    /// A power of two that is more than the bounds in any cell.
    window: usize,
}

#[derive(Clone, Copy)]
struct Grid {
    low: f64,
    scale: f64,
    last_cell: f64,
}

impl Grid {
    fn over(values: &[f64]) -> Self {
        let outliers = OUTLIERS.min(values.len() / 4);
        let mut inner = values[outliers..values.len() - outliers].iter().filter(|value| value.is_finite());
        let low = *inner.next().unwrap_or(&0.0);
        let last_cell = (values.len() * CELLS_PER_BOUND) as f64;
        let scale = last_cell / (inner.next_back().unwrap_or(&low) - low);
        Self { low, scale: if scale.is_normal() { scale } else { 1.0 }, last_cell }
    }

    /// However it rounds, a larger value never has an earlier cell. NaN has the one after the last.
    #[inline(always)]
    fn cell(self, value: f64) -> u32 {
        let place = (value - self.low) * self.scale;
        let place = if place > 0.0 { place } else { 0.0 };
        let place = if place < self.last_cell { place } else { self.last_cell };
        (if value.is_nan() { self.last_cell + 1.0 } else { place } + ROUNDER).to_bits() as u32
    }
}

impl Bounds {
    pub fn new(float_type: FloatType, mut keys: Vec<i64>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        let values: Vec<f64> = keys.iter().map(|&key| float_type.value(key)).collect();
        let (count, grid) = (keys.len(), Grid::over(&values));
        let mut starts = vec![0; grid.cell(f64::NAN) as usize + 1];
        values.iter().for_each(|&value| starts[grid.cell(value) as usize + 1] += 1);
        let window = (*starts.iter().max().unwrap_or(&0) as usize + 1).next_power_of_two();
        (1..starts.len()).for_each(|cell| starts[cell] += starts[cell - 1]);
        starts[grid.cell(f64::NAN) as usize] += 1;
        keys.resize(count + window, i64::MAX);
        Self { float_type, count, keys: keys.into(), grid, starts: starts.into(), window }
    }

    /// The number of bounds below `key`.
    pub fn rank(&self, key: i64) -> u32 {
        self.keys.partition_point(|&bound| bound < key) as u32
    }

    /// The bound that has this rank.
    #[inline(always)]
    pub fn key(&self, rank: u32) -> i64 {
        self.keys[rank as usize]
    }

    /// The rank of a missing value, which is above all others.
    pub fn missing(&self) -> u32 {
        self.count as u32 + 1
    }

    /// Fills `ranks` with the rank of each value of `column`, which is as long.
    #[inline(always)]
    pub fn rank_all(&self, column: Column, ranks: &mut [u32]) {
        match (column, self.float_type) {
            (Column::F32(values), FloatType::F32) => self.rank_with(values, ranks, narrow),
            (Column::F64(values), FloatType::F32) => self.rank_with(values, ranks, |it| narrow(it as f32)),
            (Column::F32(values), FloatType::F64) => self.rank_with(values, ranks, |it| wide(it.into())),
            (Column::F64(values), FloatType::F64) => self.rank_with(values, ranks, wide),
        }
    }

    /// The rank of one row's value, or `None` if that is missing.
    pub fn rank_one(&self, column: Column, row: usize) -> Option<u32> {
        let value = match column {
            Column::F32(values) => values[row].into(),
            Column::F64(values) => values[row],
        };
        let (value, key) = if self.float_type == FloatType::F32 { narrow(value as f32) } else { wide(value) };
        let mut rank = [self.grid.cell(value)];
        self.search::<0>(&[key], &mut rank);
        (!value.is_nan()).then_some(rank[0])
    }

    #[inline(always)]
    fn rank_with<T: Copy>(&self, values: &[T], ranks: &mut [u32], read: impl Fn(T) -> (f64, i64)) {
        let mut keys = [0; CHUNK];
        for (values, ranks) in values.chunks(CHUNK).zip(ranks.chunks_mut(CHUNK)) {
            for ((cell, key), &value) in ranks.iter_mut().zip(&mut keys).zip(values) {
                let (value, own_key) = read(value);
                (*cell, *key) = (self.grid.cell(value), own_key);
            }
            match self.window {
                2 => self.search::<2>(&keys, ranks),
                4 => self.search::<4>(&keys, ranks),
                _ => self.search::<0>(&keys, ranks),
            }
        }
    }

    /// Replaces the cell of each key by its rank. `WINDOW` is the window, or 0 for any. It is not inlined so that
    /// it is not vectorised: scalar loads are faster here.
    #[inline(never)]
    fn search<const WINDOW: usize>(&self, keys: &[i64], cells: &mut [u32]) {
        for (cell, &key) in cells.iter_mut().zip(keys) {
            let mut rank = self.starts[*cell as usize] as usize;
            let mut half = if WINDOW == 0 { self.window } else { WINDOW } / 2;
            while half > 0 {
                // SAFETY: a start is at most `count + 1`, and the halves add up to `window - 1`, so the index is
                // below `count + window`.
                let bound = unsafe { *self.keys.get_unchecked(rank + half - 1) };
                rank = select_unpredictable(bound < key, rank + half, rank);
                half /= 2;
            }
            *cell = rank as u32;
        }
    }

    /// Asks for its tables, which other models may have pushed out of the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.keys.chunks(8).take(PREFETCHED_LINES).for_each(|line| prefetch::<LEVEL_1>(line.as_ptr()));
        self.starts.chunks(16).take(PREFETCHED_LINES).for_each(|line| prefetch::<LEVEL_1>(line.as_ptr()));
    }

    /// The look-ups for one rank.
    pub fn steps(&self) -> usize {
        1 + self.window.ilog2() as usize
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.keys) + size_of_val(&*self.starts)
    }
}

/// A value as the grid reads it, and its key.
#[inline(always)]
fn narrow(value: f32) -> (f64, i64) {
    (value.into(), key::of_f32(value).into())
}

#[inline(always)]
fn wide(value: f64) -> (f64, i64) {
    (value, key::of_f64(value))
}
