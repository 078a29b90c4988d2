//! Looks up each token's first row: that of its word, plus that of its type and its position.

use crate::base::{Result, bail};
use crate::text::Sequence;

/// The tables that give each token its first hidden state.
#[derive(Debug, PartialEq)]
pub struct Embeddings {
    pub(crate) width: usize,
    pub(crate) words: Vec<f32>,
    /// For each token type, a row for each position, which is the sum of their two embeddings.
    pub(crate) places: Vec<f32>,
    /// The number of token types in `places`: 2 if the second text of a pair has a type of its own, or else 1.
    pub(crate) types: usize,
    pub(crate) positions: Numbering,
}

/// How tokens are numbered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbering {
    /// The first token has position 0.
    FromZero,
    /// From one past this id. The padding token, which a text can spell out, has its id for a position and is not
    /// counted.
    AfterPadding(usize),
    /// Every token has the same row. Positions enter later, by rotation.
    None,
}

impl Numbering {
    pub(crate) fn first(self) -> usize {
        match self {
            Self::FromZero | Self::None => 0,
            Self::AfterPadding(id) => id.saturating_add(1),
        }
    }
}

impl Embeddings {
    /// Appends a row to `rows` for each token of one text.
    pub(crate) fn append(&self, sequence: &Sequence, rows: &mut Vec<f32>) -> Result<()> {
        self.for_each(sequence, |id, position| {
            let [word, place] =
                [(&self.words, id), (&self.places, position)].map(|(table, at)| &table[at * self.width..]);
            rows.extend(word.iter().zip(place).take(self.width).map(|(word, place)| word + place));
        })
    }

    /// Gives `visit` the row in `words` and the row in `places` of each token of one text.
    pub(crate) fn for_each(&self, sequence: &Sequence, mut visit: impl FnMut(usize, usize)) -> Result<()> {
        let (mut next, positions) = (self.positions.first(), self.places.len() / self.width / self.types);
        for (index, id) in sequence.ids.iter().map(|&id| id as usize).enumerate() {
            let position = match self.positions {
                Numbering::None => 0,
                Numbering::AfterPadding(padding) if id == padding => padding,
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
            if position >= positions {
                bail!(Internal, "position {position} has no embedding");
            }
            let is_second_type = self.types > 1 && index >= sequence.first_type_tokens;
            visit(id, usize::from(is_second_type) * positions + position);
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.words[..]) + size_of_val(&self.places[..])
    }
}
