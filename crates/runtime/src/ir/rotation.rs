//! Rotary position embeddings.

/// Turns the leading heads of a row, which are its queries and then its keys.
///
/// Value `i` of a head's first half and value `i` of its second half are a point in a plane. That point is turned by
/// the token's position, counted from 0, times frequency `i`. The angle is rounded to f32, as in transformers.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotation {
    /// One for each two values of a head.
    pub frequencies: Vec<f32>,
    /// The number of heads of queries.
    pub heads: usize,
    /// The number of heads of keys.
    pub key_heads: usize,
    /// Applied to each of those heads before it is turned.
    pub norm: Option<HeadNorm>,
}

/// An RMS norm of one head.
#[derive(Clone, Debug, PartialEq)]
pub struct HeadNorm {
    /// Added to the mean square.
    pub epsilon: f32,
    /// A factor for each value of a query, and then one for each value of a key.
    pub scales: Vec<f32>,
}

impl Rotation {
    /// The number of values in a head.
    pub fn head_width(&self) -> usize {
        2 * self.frequencies.len()
    }

    pub(super) fn fits(&self, width: usize) -> bool {
        (1..=width).contains(&((self.heads + self.key_heads) * self.head_width()))
            && self.head_width() <= crate::base::limits::MAX_HEAD_WIDTH
            && self.norm.as_ref().is_none_or(|norm| norm.scales.len() == 2 * self.head_width())
    }
}
