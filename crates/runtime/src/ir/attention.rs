//! The one operation that mixes rows.

use std::sync::Arc;

use crate::base::limits::{MAX_HEAD_WIDTH, MAX_TEXT_TOKENS};

/// Multi-head self-attention, in which a row sees the rows of its own sequence that are within its span.
///
/// A row of the operand is its queries, its keys and its values side by side, in heads of equal width. For each head of
/// queries, the result is `softmax(query . keys / sqrt(head width) + bias) . values`.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The number of heads of queries.
    pub heads: usize,
    /// The number of heads of keys, and of values. Each serves an equal run of the heads of queries.
    pub key_heads: usize,
    /// The keys that a query sees.
    pub span: Span,
    /// Added to the scores. The layers of a model share one.
    pub bias: Option<Arc<RelativeBias>>,
}

/// How many rows a query sees on each side of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Span {
    pub before: usize,
    pub after: usize,
}

impl Span {
    /// The whole sequence.
    pub const ALL: Self = Self { before: MAX_TEXT_TOKENS, after: MAX_TEXT_TOKENS };
}

/// A term of the score that depends on the head, and on how far the query is from the key.
#[derive(Clone, Debug, PartialEq)]
pub struct RelativeBias {
    /// The greatest distance that it covers.
    pub reach: usize,
    /// For each head, the terms for a query from `reach` rows before its key to `reach` rows after it.
    pub terms: Vec<f32>,
}

impl Attention {
    /// BERT's: every head has keys of its own, and sees the whole sequence.
    pub fn new(heads: usize) -> Self {
        Self { heads, key_heads: heads, span: Span::ALL, bias: None }
    }

    pub(super) fn output_width(&self, operand: usize) -> Option<usize> {
        let all_heads = self.heads + 2 * self.key_heads;
        let head_width = operand.checked_div(all_heads)?;
        let covers_heads = |bias: &Arc<RelativeBias>| bias.terms.len() == self.heads * (2 * bias.reach + 1);
        let fits = all_heads * head_width == operand
            && head_width <= MAX_HEAD_WIDTH
            && self.heads.is_multiple_of(self.key_heads);
        (fits && self.bias.as_ref().is_none_or(covers_heads)).then_some(self.heads * head_width)
    }
}

impl RelativeBias {
    /// The terms of `head` for the key in row `key`, and the queries from row `query` on.
    #[inline(always)]
    pub fn terms_from(&self, head: usize, query: usize, key: usize) -> &[f32] {
        let span = 2 * self.reach + 1;
        &self.terms[head * span..][..span][self.reach + query - key..]
    }
}
