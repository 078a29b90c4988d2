//! A fixed rotation that spreads any vector evenly over its coordinates, so that one step of rounding suits them all.

use super::random;

/// Each round flips signs at random and applies a Walsh-Hadamard transform, to the first and the last values in turn.
const ROUNDS: usize = 4;

/// The width of a rotated vector.
pub(super) fn padded(width: usize) -> usize {
    width.next_multiple_of(32)
}

pub(super) struct Rotation {
    /// For each round, the signs, scaled so that the round keeps lengths.
    factors: Vec<f32>,
}

impl Rotation {
    pub fn new(width: usize) -> Self {
        let block = 1usize << padded(width).ilog2();
        let scale = (block as f32).sqrt().recip();
        let factor = |at: usize| if random(at as u64) & 1 == 0 { scale } else { -scale };
        Self { factors: (0..ROUNDS * block).map(factor).collect() }
    }

    /// Appends the rotation of `vector` to `rotated`.
    #[inline(always)]
    pub fn append(&self, vector: impl ExactSizeIterator<Item = f32>, rotated: &mut Vec<f32>) {
        let (start, width, block) = (rotated.len(), padded(vector.len()), self.factors.len() / ROUNDS);
        rotated.extend(vector);
        rotated.resize(start + width + 2 * block, 0.0);
        let (vector, scratch) = rotated[start..].split_at_mut(width);
        let (mut from, mut to) = scratch.split_at_mut(block);
        for (round, factors) in self.factors.chunks_exact(block).enumerate() {
            let part = &mut vector[round % 2 * (width - block)..][..block];
            from.iter_mut().zip(&*part).zip(factors).for_each(|((own, value), factor)| *own = value * factor);
            // Every stage pairs neighbours, so that one vectorised loop serves them all.
            for _ in 0..block.ilog2() {
                let (sums, differences) = to.split_at_mut(block / 2);
                for ((sum, difference), [a, b]) in sums.iter_mut().zip(differences).zip(from.as_chunks().0) {
                    (*sum, *difference) = (a + b, a - b);
                }
                (from, to) = (to, from);
            }
            part.copy_from_slice(from);
        }
        rotated.truncate(start + width);
    }
}
