//! A uniform sample of a table's vectors, of which some train the centroids and the others measure recall.

use super::{has_usual_length, length_of, random};
use crate::cpu::vectorized;

/// The vectors that are kept out of training.
pub(super) const HELD_OUT: usize = 500;
/// The training vectors for each list.
const VECTORS_PER_LIST: usize = 48;

/// A reservoir of vectors.
pub struct Sample {
    pub(super) width: usize,
    capacity: usize,
    /// How many vectors it was chosen from.
    pub(super) seen: usize,
    pub(super) rows: Vec<u32>,
    pub(super) values: Vec<f32>,
}

/// The number of lists for this many rows. A small table is one list, which every search scans.
pub(super) fn lists_for(rows: usize) -> usize {
    if rows < 4 * HELD_OUT { 1 } else { (3 * rows.isqrt()).min(1 << 14) }
}

impl Sample {
    /// For a table of this many `rows`. It takes at most `most_bytes`, unless that is too little to be of use.
    pub fn new(rows: usize, width: usize, most_bytes: usize) -> Self {
        let fitting = (most_bytes / (width * size_of::<f32>())).max(2 * HELD_OUT);
        let capacity = (HELD_OUT + VECTORS_PER_LIST * lists_for(rows)).min(fitting).min(rows);
        Self { width, capacity, seen: 0, rows: Vec::new(), values: Vec::new() }
    }

    /// The memory that it grows to.
    pub fn bytes(&self) -> usize {
        self.capacity * (self.width + 1) * size_of::<f32>()
    }

    /// Gives the vector of `row` the same chance as every other.
    pub fn offer(&mut self, row: u32, vector: &[f64]) {
        if !has_usual_length(vectorized(|| length_of(vector))) {
            return;
        }
        self.seen += 1;
        let values = vector.iter().map(|&value| value as f32);
        let place = (random(row.into()) % self.seen as u64) as usize;
        if self.rows.len() < self.capacity {
            self.values.reserve_exact(self.capacity * self.width - self.values.len());
            self.values.extend(values);
            self.rows.push(row);
            // This shuffles the sample, so that any part of it is uniform too.
            let last = self.rows.len() - 1;
            self.rows.swap(place, last);
            (0..self.width).for_each(|at| self.values.swap(place * self.width + at, last * self.width + at));
        } else if place < self.capacity {
            self.rows[place] = row;
            self.values[place * self.width..].iter_mut().zip(values).for_each(|(own, value)| *own = value);
        }
    }
}
