//! The special tokens that stand around a text, or around the two texts of a pair.

use tokenizers::{Encoding, Token};

use super::{Sequence, contained};
use crate::base::{Result, bail};

/// Stands for a text among the special tokens.
const MARKER: u32 = u32::MAX;

#[derive(Clone)]
pub(crate) struct Template {
    /// The ids of the special tokens, with a marker for each text in order.
    ids: Vec<u32>,
    /// How many of those have token type 0. The rest have type 1.
    first_type: usize,
}

impl Template {
    /// What the post-processor of `tokenizer` puts around one text or two. Without `has_types`, every token has type 0.
    pub fn of(tokenizer: &tokenizers::Tokenizer, texts: usize, has_types: bool) -> Result<Self> {
        let text = |kind| Encoding::from_tokens(vec![Token::new(MARKER - kind, String::new(), (0, 0))], kind);
        let framed = contained(|| tokenizer.post_process(text(0), (texts == 2).then(|| text(1)), true))?;
        let (ids, types) = (framed.get_ids(), framed.get_type_ids());
        let first_type = types.iter().take_while(|&&kind| kind == 0 || !has_types).count();
        let markers = ids.iter().filter_map(|&id| (id >= MARKER - 1).then_some(MARKER - id));
        if !markers.eq(0..texts as u32) || types[first_type..].iter().any(|&kind| kind != 1 || texts == 1) {
            bail!(
                Format,
                "the tokenizer's template is not supported: it must hold {}",
                if texts == 1 {
                    "the text once, with type 0"
                } else {
                    "both texts once, with type 0 before type 1"
                }
            );
        }
        Ok(Self {
            ids: ids.iter().map(|&id| if id == MARKER - 1 { MARKER } else { id }).collect(),
            first_type,
        })
    }

    pub fn texts(&self) -> usize {
        self.ids.iter().filter(|&&id| id == MARKER).count()
    }

    pub fn special_tokens(&self) -> usize {
        self.ids.len() - self.texts()
    }

    /// Whether any token has type 1.
    pub fn has_second_type(&self) -> bool {
        self.first_type < self.ids.len()
    }

    /// Puts the special tokens around the tokens of each text.
    pub(super) fn fill(&self, mut texts: &[&[u32]]) -> Sequence {
        let mut sequence = Sequence::default();
        for (position, &id) in self.ids.iter().enumerate() {
            match id {
                MARKER => sequence.ids.extend(texts.split_off_first().copied().unwrap_or_default()),
                _ => sequence.ids.push(id),
            }
            if position < self.first_type {
                sequence.first_type_tokens = sequence.ids.len();
            }
        }
        sequence
    }
}
