//! Where a segment's lists lie, and how near to a query each may come.
//!
//! A search ranks by a score that is smaller for a nearer row: the squared L2 distance, twice the cosine distance, or
//! the negated inner product with the query scaled to length 1.

use super::rotation::{Rotation, padded};
use super::{dot, length_of};
use crate::base::Metric;
use crate::base::aligned::LINE;
use crate::cpu::{Cpu, Matrix};

/// A bound on the rounding of a product in f32, relative to the product of the lengths.
pub(super) const ROUNDING: f32 = 1e-6;

pub(super) struct Geometry {
    pub cpu: Cpu,
    pub rotation: Rotation,
    /// The middle of the vectors. L2 distances are computed from here, so that a large offset costs no precision.
    pub centre: Vec<f32>,
    rotated_centre: Vec<f32>,
    /// Rotated, and measured from the centre.
    pub centroids: Vec<f32>,
    /// The same, measured from the origin.
    absolute: Vec<f32>,
    matrix: Matrix,
    /// Each centroid's squared distance from the centre.
    squares: Vec<f32>,
    /// Each centroid's distance from the origin.
    pub lengths: Vec<f32>,
    /// The share of the effort that a query gives to its nearest list, its second nearest and so on. Without this, the few
    /// queries that are far from every row would take most of the time, and add little recall.
    pub discounts: Vec<f32>,
}

/// How the rows of each list lie around its centroid.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Spreads {
    /// The root mean square of their distances from it.
    #[prost(float, repeated, tag = "1")]
    pub radii: Vec<f32>,
    /// The mean of their cosines with it.
    #[prost(float, repeated, tag = "2")]
    pub cosines: Vec<f32>,
}

/// What a query can expect of each list.
#[derive(Clone)]
pub(super) struct Prospects {
    /// The mean score of its rows.
    pub means: Vec<f32>,
    /// By how much a row would beat the mean if it lay straight towards the query. A search's effort is the share of this
    /// that it allows for.
    pub gains: Vec<f32>,
}

impl Geometry {
    pub fn new(cpu: Cpu, centre: Vec<f32>, centroids: Vec<f32>) -> Self {
        let (rotation, width) = (Rotation::new(centre.len()), padded(centre.len()));
        let mut rotated_centre = Vec::new();
        rotation.append(centre.iter().copied(), &mut rotated_centre);
        let absolute =
            Vec::from_iter(centroids.iter().zip(rotated_centre.iter().cycle()).map(|(a, b)| a + b));
        Self {
            matrix: Matrix::new(cpu, &centroids, width),
            squares: centroids.chunks_exact(width).map(|own| dot(own, own)).collect(),
            lengths: absolute.chunks_exact(width).map(|own| dot(own, own).sqrt().max(1e-15)).collect(),
            discounts: (1..=centroids.len() / width).map(|rank| (rank as f32).powf(-0.1)).collect(),
            absolute,
            cpu,
            rotation,
            centre,
            rotated_centre,
            centroids,
        }
    }

    /// Of a rotated vector.
    pub fn width(&self) -> usize {
        self.rotated_centre.len()
    }

    pub fn lists(&self) -> usize {
        self.squares.len()
    }

    pub fn centroid(&self, list: usize) -> &[f32] {
        &self.centroids[list * self.width()..][..self.width()]
    }

    pub fn absolute_centroid(&self, list: usize) -> &[f32] {
        &self.absolute[list * self.width()..][..self.width()]
    }

    /// Appends `vector`, rotated and measured from the centre.
    #[inline(always)]
    pub fn append_centred(&self, vector: &[f64], rotated: &mut Vec<f32>) {
        let centred =
            vector.iter().zip(&self.centre).map(|(&value, &centre)| (value - f64::from(centre)) as f32);
        self.rotation.append(centred, rotated);
    }

    /// Writes the nearest centroid to each of the centred `vectors`.
    #[inline(always)]
    pub fn assign(&self, vectors: &[f32], nearest: &mut [u32]) {
        let mut distances = vec![f32::INFINITY; self.lists().next_multiple_of(LINE)];
        self.matrix.for_each_product(
            vectors,
            #[inline(always)]
            |row, products| {
                for ((distance, product), square) in distances.iter_mut().zip(products).zip(&self.squares) {
                    *distance = square - 2.0 * product;
                }
                let (mut least, mut first) = ([f32::INFINITY; LINE], [0u32; LINE]);
                for (start, values) in (0..).step_by(LINE).zip(distances.as_chunks::<LINE>().0) {
                    for lane in 0..LINE {
                        let is_less = values[lane] < least[lane];
                        first[lane] = if is_less { start } else { first[lane] };
                        least[lane] = if is_less { values[lane] } else { least[lane] };
                    }
                }
                let lane =
                    (1..LINE).fold(0, |best, lane| if least[lane] < least[best] { lane } else { best });
                nearest[row] = first[lane] + lane as u32;
            },
        );
    }

    /// The rotated `vectors`: measured from the centre for L2, and otherwise scaled to length 1.
    #[inline(always)]
    pub fn queries(&self, metric: Metric, vectors: &[&[f64]]) -> Vec<f32> {
        let mut rotated = Vec::with_capacity((vectors.len() + 2) * self.width());
        for vector in vectors {
            if metric == Metric::L2 {
                self.append_centred(vector, &mut rotated);
            } else {
                let scale = length_of(vector).recip();
                self.rotation.append(vector.iter().map(|value| (value * scale) as f32), &mut rotated);
            }
        }
        rotated
    }

    /// Calls `visit` with the position of each of the [`queries`](Self::queries), and its prospects.
    #[inline(always)]
    pub fn for_each_prospects(
        &self,
        metric: Metric,
        queries: &[f32],
        spreads: &Spreads,
        mut visit: impl FnMut(usize, Prospects),
    ) {
        let count = self.lists();
        let (squares, lengths) = (&self.squares[..count], &self.lengths[..count]);
        let (radii, cosines) = (&spreads.radii[..count], &spreads.cosines[..count]);
        self.matrix.for_each_product(
            queries,
            #[inline(always)]
            |position, products| {
                let (query, products) =
                    (&queries[position * self.width()..][..self.width()], &products[..count]);
                let (square, with_centre) = (dot(query, query), dot(query, &self.rotated_centre));
                let (mut means, mut gains) = (vec![0.0; count], vec![0.0; count]);
                let (own_means, own_gains) = (&mut means[..count], &mut gains[..count]);
                match metric {
                    Metric::L2 => {
                        for at in 0..count {
                            let least = radii[at] * radii[at];
                            let mean =
                                (square + squares[at]) * (1.0 - 2.0 * ROUNDING) - 2.0 * products[at] + least;
                            (own_means[at], own_gains[at]) = (mean, 2.0 * radii[at] * mean.max(least).sqrt());
                        }
                    }
                    Metric::Cosine => {
                        for at in 0..count {
                            let least = (1.0 - cosines[at] * cosines[at]).max(ROUNDING);
                            let mean = 2.0
                                - 4.0 * ROUNDING
                                - 2.0 * cosines[at] * (products[at] + with_centre) / lengths[at];
                            (own_means[at], own_gains[at]) = (mean, 2.0 * (least * mean.max(least)).sqrt());
                        }
                    }
                    Metric::InnerProduct => {
                        for at in 0..count {
                            (own_means[at], own_gains[at]) =
                                (-products[at] - with_centre - 2.0 * ROUNDING * lengths[at], radii[at]);
                        }
                    }
                }
                visit(position, Prospects { means, gains });
            },
        );
    }
}
