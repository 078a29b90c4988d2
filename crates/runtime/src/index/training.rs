//! Finds the centroids of a sample, by Lloyd's k-means.

use super::encoder::Encoder;
use super::geometry::Geometry;
use super::rotation::{Rotation, padded};
use super::sample::{HELD_OUT, Sample, lists_for};
use super::{in_parallel, random};
use crate::cpu::{Cpu, vectorized};

const ITERATIONS: usize = 10;
/// A sample that memory has kept small gets fewer lists, so that each has this many of its vectors.
const FEWEST_PER_LIST: usize = 8;

/// A run of k-means. The caller takes it one step at a time, and so can stop between two.
pub struct Training {
    geometry: Geometry,
    /// Rotated, and measured from the centre.
    vectors: Vec<f32>,
    held_out: Vec<(u32, Vec<f64>)>,
    steps: usize,
}

impl Training {
    /// It takes twice the sample's memory for a moment.
    pub fn new(cpu: Cpu, sample: Sample) -> Self {
        let Sample { width, seen, rows, values, .. } = sample;
        // The median, because one huge vector would carry the mean away.
        let median = |at: usize| {
            let mut column = Vec::from_iter(values.iter().skip(at).step_by(width).take(HELD_OUT).copied());
            column.sort_unstable_by(f32::total_cmp);
            column.get(column.len() / 2).copied().unwrap_or(0.0)
        };
        let centre = Vec::from_iter((0..width).map(median));
        let held = if lists_for(seen) > 1 { HELD_OUT } else { 0 };
        let widened = |vector: &[f32]| vector.iter().map(|&value| f64::from(value)).collect();
        let held_out = rows.iter().copied().zip(values.chunks_exact(width).map(widened)).take(held).collect();

        let (rotation, count) = (Rotation::new(width), rows.len() - held);
        let mut vectors = Vec::with_capacity((count + 2) * padded(width));
        for vector in values.chunks_exact(width).skip(held) {
            vectorized(|| rotation.append(vector.iter().zip(&centre).map(|(a, b)| a - b), &mut vectors));
        }
        let lists = lists_for(seen).min(count / FEWEST_PER_LIST).max(1);
        let mut centroids = Vec::from_iter(vectors.iter().copied().take(lists * padded(width)));
        centroids.resize(lists * padded(width), 0.0);
        Self { geometry: Geometry::new(cpu, centre, centroids), vectors, held_out, steps: 0 }
    }

    /// Whether no step is left to take.
    pub fn is_done(&self) -> bool {
        self.steps == ITERATIONS || self.vectors.is_empty()
    }

    /// Moves each centroid to the mean of the vectors that are nearest to it.
    pub fn step(self, threads: usize) -> Self {
        let (width, lists) = (self.geometry.width(), self.geometry.lists());
        let mut nearest = vec![0; self.vectors.len() / width];
        let share = nearest.len().div_ceil(threads);
        in_parallel(
            self.vectors.chunks(share * width).zip(nearest.chunks_mut(share)),
            |(vectors, nearest)| {
                vectorized(
                    #[inline(always)]
                    || self.geometry.assign(vectors, nearest),
                )
            },
        );
        let (mut centroids, mut counts) = (vec![0.0; lists * width], vec![0u32; lists]);
        for (vector, &list) in self.vectors.chunks_exact(width).zip(&nearest) {
            counts[list as usize] += 1;
            centroids[list as usize * width..].iter_mut().zip(vector).for_each(|(sum, value)| *sum += value);
        }
        for (list, (centroid, &count)) in centroids.chunks_exact_mut(width).zip(&counts).enumerate() {
            if count > 0 {
                centroid.iter_mut().for_each(|sum| *sum /= count as f32);
            } else {
                let other = random((self.steps * lists + list) as u64) as usize % nearest.len();
                centroid.copy_from_slice(&self.vectors[other * width..][..width]);
            }
        }
        let geometry = Geometry::new(self.geometry.cpu, self.geometry.centre, centroids);
        Self { geometry, steps: self.steps + 1, ..self }
    }

    /// The encoder that has these centroids.
    pub fn finish(self) -> Encoder {
        Encoder { geometry: self.geometry, held_out: self.held_out }
    }
}
