//! A network's features, as the caller has them.

use std::ops::Range;

use crate::base::aligned::Aligned;

/// Writes the values from a position on as f32, until the slice is full.
type Convert<'a> = Box<dyn Fn(usize, &mut [f32]) + 'a>;

/// One feature of every row, or all the features of one row after another.
pub enum FeatureSource<'a> {
    /// They are read where they lie.
    F32(&'a [f32]),
    /// They are converted a tile at a time, while the next tile is fetched from memory.
    Other {
        /// The stored values.
        bytes: &'a [u8],
        /// The size of one.
        value_bytes: usize,
        /// Reads them.
        convert: Convert<'a>,
    },
}

impl FeatureSource<'_> {
    /// The number of values.
    pub(super) fn values(&self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::Other { bytes, value_bytes, .. } => bytes.len() / value_bytes,
        }
    }

    /// The memory of these values, to prefetch.
    pub(super) fn memory(&self, range: Range<usize>) -> &[f32] {
        match self {
            Self::F32(values) => &values[range],
            Self::Other { bytes, value_bytes, .. } => {
                bytemuck::pod_align_to(&bytes[range.start * value_bytes..range.end * value_bytes]).1
            }
        }
    }

    /// Room to [`read`](Self::read) this many values at a time.
    pub(super) fn room(&self, values: usize) -> Option<Aligned> {
        matches!(self, Self::Other { .. }).then(|| Aligned::zeroed(values))
    }

    pub(super) fn read<'a>(&'a self, range: Range<usize>, room: &'a mut Option<Aligned>) -> &'a [f32] {
        let (Self::Other { convert, .. }, Some(room)) = (self, room) else { return self.memory(range) };
        convert(range.start, &mut room[..range.len()]);
        &room[..range.len()]
    }
}
