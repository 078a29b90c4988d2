//! A vector index: inverted lists of 4-bit codes, from which a search takes the rows that may be the nearest.
//!
//! k-means divides the vectors into lists. Each vector's difference from its list's centroid is rotated at random and
//! rounded, as in RaBitQ, which gives an unbiased estimate of any distance and the size of that estimate's error. The
//! caller reads and writes the bytes, and measures the candidates exactly.
//!
//! | To | Use, in this order |
//! | --- | --- |
//! | Build a segment | [`Sample`], [`Training`], [`Encoder`], [`SegmentWriter`] |
//! | Search segments | [`Segment`], [`IndexSearch`], [`List`] |

mod calibration;
mod encoder;
mod format;
mod geometry;
mod list;
mod rotation;
mod route;
mod sample;
mod scan;
mod search;
mod training;
mod writer;

pub use self::encoder::{Encoded, Encoder};
pub use self::format::{Description, IndexedFile, Segment};
pub use self::list::List;
pub use self::sample::Sample;
pub use self::search::{IndexSearch, Probe, Reach, Target};
pub use self::training::Training;
pub use self::writer::SegmentWriter;
use crate::base::aligned::LINE;
use crate::cpu::sum_by_halves;

/// The widest vectors. The sums of their codes fit 32 bits.
pub const MOST_WIDTH: usize = 1 << 15;

/// Whether a vector's squares and products stay well within the range of f32.
fn has_usual_length(length: f64) -> bool {
    (1e-12..1e12).contains(&length)
}

/// The Euclidean length.
#[inline(always)]
fn length_of(vector: &[f64]) -> f64 {
    let ((whole, rest), mut sums) = (vector.as_chunks::<8>(), [0.0; 8]);
    for values in whole {
        (0..8).for_each(|lane| sums[lane] += values[lane] * values[lane]);
    }
    (sums.iter().sum::<f64>() + rest.iter().map(|value| value * value).sum::<f64>()).sqrt()
}

/// The inner product of two rotated vectors, whose width is a multiple of [`LINE`].
#[inline(always)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; LINE];
    for (a, b) in a.as_chunks::<LINE>().0.iter().zip(b.as_chunks::<LINE>().0) {
        (0..LINE).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    over_lanes(sums, |a, b| a + b)
}

/// Combines the lanes that a loop has accumulated.
#[inline(always)]
fn over_lanes<T: Copy>(lanes: [T; LINE], combine: impl Fn(T, T) -> T) -> T {
    // If the compiler sees the halving, it splits the loop's vectors in the same way.
    sum_by_halves(&mut std::hint::black_box(lanes), combine)
}

/// The number at `position` of a fixed sequence that looks random: SplitMix64's.
fn random(position: u64) -> u64 {
    let mut bits = position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Runs `work` on a thread of its own for each of `parts`.
fn in_parallel<P: Send>(parts: impl Iterator<Item = P>, work: impl Fn(P) + Sync) {
    std::thread::scope(|scope| parts.for_each(|part| drop(scope.spawn(|| work(part)))));
}
