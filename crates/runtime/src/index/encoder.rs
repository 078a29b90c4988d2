//! Gives each vector its list and its codes.

use super::geometry::Geometry;
use super::list::append_entry;
use super::{dot, has_usual_length, length_of};
use crate::cpu::vectorized;

/// Trained centroids. Any number of threads can use it.
pub struct Encoder {
    pub(super) geometry: Geometry,
    /// The rows that took no part in training, with their vectors.
    pub(super) held_out: Vec<(u32, Vec<f64>)>,
}

/// Consecutive rows of a table, encoded.
#[derive(Default)]
pub struct Encoded {
    pub(super) rows: usize,
    /// The stored form of each row that is in a list, and its place there.
    pub(super) entries: Vec<u8>,
    pub(super) members: Vec<Member>,
    pub(super) exceptions: Exceptions,
}

pub(super) struct Member {
    pub list: u32,
    /// Its squared distance from the centroid, and its cosine with it.
    pub square: f32,
    pub cosine: f32,
}

/// The rows that the lists do not rank, in order.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Exceptions {
    /// A NULL, or a vector with a NULL or NaN. Every distance to it is NULL.
    #[prost(uint32, repeated, tag = "1")]
    pub undefined: Vec<u32>,
    /// An infinite vector, or one too long or short for f32. Every search measures it.
    #[prost(uint32, repeated, tag = "2")]
    pub extreme: Vec<u32>,
    /// It is in a list, but has no cosine.
    #[prost(uint32, repeated, tag = "3")]
    pub zero: Vec<u32>,
}

impl Encoder {
    /// Encodes the rows from number `first` on. `None` stands for one that is NULL or has a NULL.
    pub fn encode(&self, first: u32, vectors: &[Option<&[f64]>]) -> Encoded {
        vectorized(
            #[inline(always)]
            || {
                let (geometry, mut encoded) =
                    (&self.geometry, Encoded { rows: vectors.len(), ..Encoded::default() });
                let (mut rotated, mut listed) = (Vec::new(), Vec::new());
                for (row, vector) in (first..).zip(vectors) {
                    let (vector, length) = vector.map_or((&[][..], f64::NAN), |own| (own, length_of(own)));
                    let is_zero = length == 0.0 && vector.iter().all(|&value| value == 0.0);
                    if is_zero || has_usual_length(length) {
                        encoded.exceptions.zero.extend(is_zero.then_some(row));
                        geometry.append_centred(vector, &mut rotated);
                        listed.push((row, length as f32));
                    } else if length.is_nan() {
                        encoded.exceptions.undefined.push(row);
                    } else {
                        encoded.exceptions.extreme.push(row);
                    }
                }
                let mut nearest = vec![0; listed.len()];
                geometry.assign(&rotated, &mut nearest);
                let rows = rotated.chunks_exact_mut(geometry.width()).zip(listed).zip(nearest);
                for ((residual, (row, length)), list) in rows {
                    let (centroid, own_length) =
                        (geometry.centroid(list as usize), geometry.lengths[list as usize]);
                    residual.iter_mut().zip(centroid).for_each(|(value, centroid)| *value -= centroid);
                    let along = dot(residual, geometry.absolute_centroid(list as usize));
                    append_entry(row, residual, along, length, &mut encoded.entries);
                    let cosine = if length > 0.0 { (own_length + along / own_length) / length } else { 0.0 };
                    let square = dot(residual, residual);
                    encoded.members.push(Member { list, square, cosine: cosine.clamp(-1.0, 1.0) });
                }
                encoded
            },
        )
    }
}
