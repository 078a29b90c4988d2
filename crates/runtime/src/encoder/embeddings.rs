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
        self.for_each(ids, |id, position| {
            let [word, place] =
                [(&self.words, id), (&self.places, position)].map(|(table, at)| &table[at * self.width..]);
            rows.extend(word.iter().zip(place).take(self.width).map(|(word, place)| word + place));
        })
    }

    /// Gives `visit` each token of one text and its position, both of which have a row.
    pub fn for_each(&self, ids: &[u32], mut visit: impl FnMut(usize, usize)) -> Result<()> {
        let mut next = self.positions.first();
        for id in ids.iter().map(|&id| id as usize) {
            let position = match self.positions {
                Positions::AfterPadding(padding) if id == padding => padding,
                _ => {
                    next += 1;
                    next - 1
                }
            };
            if id >= self.words.len() / self.width {
                bail!(
                    Format,
                    "the tokenizer gave token {id}, but the weights have only {} tokens; \
                     use the tokenizer that the model was trained with",
                    self.words.len() / self.width
                );
            }
            if position >= self.places.len() / self.width {
                bail!(Internal, "position {position} has no embedding");
            }
            visit(id, position);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..]) + size_of_val(&self.places[..])
    }
}
