//! The rows of one list: as they are stored, and as the kernel reads them.

use super::dot;
use super::geometry::ROUNDING;
use crate::base::aligned::Aligned;
use crate::cpu::{CODE_GROUP, CodeWords};

/// The step between codes that loses least of a normal distribution, in standard deviations.
const STEP: f32 = 0.3352;
/// The code that would stand for zero.
pub(super) const MIDDLE_CODE: f32 = 7.5;
/// The relative error that rounding a query to bytes adds, squared.
const QUERY_ERROR: f32 = 1e-4;
/// The 32-bit words of a stored row before its codes: its number, and its [`Terms`].
const HEAD_WORDS: usize = 6;

/// What an estimate needs to know of each row of a group. A row's residual is its difference from the centroid.
#[derive(Clone)]
pub(super) struct Terms {
    /// Turns a product with the codes into an unbiased estimate of the product with the residual.
    pub scale: [f32; CODE_GROUP],
    /// The standard deviation of that estimate, for a query of length 1.
    pub error: [f32; CODE_GROUP],
    /// The residual's squared length.
    pub square: [f32; CODE_GROUP],
    /// The residual's product with the centroid.
    pub along: [f32; CODE_GROUP],
    /// One over the vector's length, or NaN for a zero vector.
    pub inverse_length: [f32; CODE_GROUP],
}

/// One list, ready to be scanned.
pub struct List {
    pub(super) rows: Vec<u32>,
    /// NaN past the last row, so that no comparison holds there.
    pub(super) terms: Vec<Terms>,
    codes: Aligned,
}

/// The size of a stored row, for rotated vectors of `width`.
pub(super) fn entry_bytes(width: usize) -> usize {
    4 * HEAD_WORDS + width / 2
}

/// Appends the stored form of `row`, whose vector has this `length`. `along` is as in [`Terms`].
#[inline(always)]
pub(super) fn append_entry(row: u32, residual: &[f32], along: f32, length: f32, entries: &mut Vec<u8>) {
    let (square, width) = (dot(residual, residual), residual.len() as f32);
    let factor = (STEP * (square / width).sqrt()).max(1e-30).recip();
    let codes = Vec::from_iter(residual.iter().map(|own| (own * factor).floor().clamp(-8.0, 7.0) + 0.5));
    let product = dot(residual, &codes).max(1e-30);
    let tangent_square = (square / product * (dot(&codes, &codes) / product) - 1.0).max(0.0);
    let error = (square * (tangent_square + QUERY_ERROR) / (width - 1.0)).sqrt() + ROUNDING * square.sqrt();
    entries.extend(row.to_le_bytes());
    let terms =
        [square / product, error, square, along, if length > 0.0 { length.recip() } else { f32::NAN }];
    entries.extend(terms.iter().flat_map(|term| term.to_le_bytes()));
    for codes in codes.as_chunks::<8>().0 {
        let byte = |at: usize| (codes[at] + MIDDLE_CODE + 16.0 * (codes[at + 4] + MIDDLE_CODE)) as u8;
        entries.extend([0, 1, 2, 3].map(byte));
    }
}

impl List {
    /// From the stored rows of rotated vectors of `width`, which may be in several pieces.
    pub(super) fn new(width: usize, pieces: &[&[u8]]) -> Self {
        let (size, words) = (entry_bytes(width), width / 8);
        let count: usize = pieces.iter().map(|piece| piece.len() / size).sum();
        let (groups, none) = (count.div_ceil(CODE_GROUP), [f32::NAN; CODE_GROUP]);
        let blank = Terms { scale: none, error: none, square: none, along: none, inverse_length: none };
        let (mut rows, mut terms) = (Vec::with_capacity(count), vec![blank; groups]);
        let mut codes = Aligned::zeroed(groups * words * CODE_GROUP);
        let packed: &mut [CodeWords] = bytemuck::cast_slice_mut(&mut codes);
        for (at, entry) in pieces.iter().flat_map(|piece| piece.chunks_exact(size)).enumerate() {
            let ((head, stored), group, lane) =
                (entry.as_chunks::<4>().0.split_at(HEAD_WORDS), at / CODE_GROUP, at % CODE_GROUP);
            rows.push(u32::from_le_bytes(head[0]));
            let Terms { scale, error, square, along, inverse_length } = &mut terms[group];
            for (term, &bytes) in [scale, error, square, along, inverse_length].into_iter().zip(&head[1..]) {
                term[lane] = f32::from_le_bytes(bytes);
            }
            for (words, &bytes) in packed[group * words..].iter_mut().zip(stored) {
                words[lane] = u32::from_le_bytes(bytes);
            }
        }
        Self { rows, terms, codes }
    }

    pub(super) fn codes(&self) -> &[CodeWords] {
        bytemuck::cast_slice(&self.codes)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.rows[..])
            + size_of_val(&self.terms[..])
            + size_of_val(self.codes())
    }
}
