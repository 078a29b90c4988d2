//! Looks up each token's first row: that of its word, plus that of its position.

use crate::Result;
use crate::error::bail;

pub(crate) struct Embeddings {
    pub width: usize,
    pub words: Vec<f32>,
    /// With the embedding of the first token type added, since a single text has no other.
    pub places: Vec<f32>,
    pub positions: Positions,
}

/// How tokens are numbered.
#[derive(Clone, Copy)]
pub(crate) enum Positions {
    FromZero,
    /// From one past this id. The padding token, which a text can spell out, has its id for a position and is not
    /// counted.
    AfterPadding(usize),
}

impl Positions {
    pub fn first(self) -> usize {
        match self {
            Self::FromZero => 0,
            Self::AfterPadding(id) => id.saturating_add(1),
        }
    }
}

impl Embeddings {
    /// Appends a row to `rows` for each token of one text.
    pub fn append(&self, ids: &[u32], rows: &mut Vec<f32>) -> Result<()> {
        let mut next = self.positions.first();
        for id in ids.iter().map(|&id| id as usize) {
            let position = match self.positions {
                Positions::AfterPadding(padding) if id == padding => padding,
                _ => {
                    next += 1;
                    next - 1
                }
            };
            let Some(word) = self.words.chunks_exact(self.width).nth(id) else {
                bail!(
                    Format,
                    "the tokenizer gave token {id}, but the weights have only {} tokens; \
                     use the tokenizer that the model was trained with",
                    self.words.len() / self.width
                );
            };
            let Some(place) = self.places.chunks_exact(self.width).nth(position) else {
                bail!(Internal, "position {position} has no embedding");
            };
            rows.extend(word.iter().zip(place).map(|(word, place)| word + place));
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..]) + size_of_val(&self.places[..])
    }
}
