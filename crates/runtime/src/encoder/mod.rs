//! Turns texts into vectors: tokens, their embeddings, a graph with attention, pooling, and a few last steps.
//!
//! Texts are tokenized one at a time into a block, which runs when the next text would not fit. So no row is
//! padding, and memory does not depend on the number of texts.

mod embeddings;
mod pooling;
mod tokenizer;

use std::fmt;

pub(crate) use embeddings::{Embeddings, Positions};
pub(crate) use pooling::{Finish, Pooling, PoolingMode};
pub(crate) use tokenizer::{Tokenizer, contained};

use crate::cpu::SequenceNetwork;
use crate::error::bail;
use crate::program::Program;
use crate::{Result, Values};

/// The length of text that estimates of work are for.
const TYPICAL_TOKENS: usize = 32;

pub(crate) struct Encoder {
    pub tokenizer: Tokenizer,
    pub embeddings: Embeddings,
    /// From each token's embedding to its last hidden state, which is as wide.
    pub network: SequenceNetwork,
    /// What the network is, in words.
    pub architecture: String,
    pub multiply_adds_per_token: usize,
    pub pooling: Pooling,
    pub finish: Vec<Finish>,
    pub dimension: usize,
}

/// Texts that are waiting to run, and room for their rows.
#[derive(Default)]
struct Block {
    lengths: Vec<usize>,
    embedded: Vec<f32>,
    states: Vec<f32>,
}

impl Encoder {
    /// Empties `block` into the start of `output`, and returns the rest.
    fn run_block<'a>(&self, block: &mut Block, output: &'a mut [f32]) -> Result<&'a mut [f32]> {
        let width = self.embeddings.width;
        block.states.resize(block.embedded.len(), 0.0);
        self.network.run(&block.lengths, &block.embedded, &mut block.states)?;

        let mut vectors = Vec::with_capacity(block.lengths.len() * self.pooling.modes.len() * width);
        let mut rest = &block.states[..];
        for &length in &block.lengths {
            let (states, later) = rest.split_at(length * width);
            self.pooling.append(states, width, &mut vectors);
            rest = later;
        }
        for step in &self.finish {
            vectors = step.apply(vectors, block.lengths.len())?;
        }
        let (results, later) = output.split_at_mut(vectors.len());
        for (result, x) in results.iter_mut().zip(vectors) {
            *result = if x.is_nan() { f32::NAN } else { x };
        }
        block.lengths.clear();
        block.embedded.clear();
        Ok(later)
    }
}

impl Program for Encoder {
    fn run(&self, inputs: &[Values], mut output: &mut [f32]) -> Result<()> {
        let &[Values::Text(texts)] = inputs else { bail!(Input, "an encoder takes one input of text") };
        if output.len() != texts.len() * self.dimension {
            let (texts, room, dimension) = (texts.len(), output.len(), self.dimension);
            bail!(
                Input,
                "{texts} texts give vectors of {dimension} values, but there is room for {room} in all"
            );
        }
        let (mut block, mut ids) = (Block::default(), Vec::new());
        let block_rows = self.network.block_rows();
        for text in texts {
            let Some(text) = text else { bail!(Input, "an encoder's text cannot be missing") };
            self.tokenizer.encode(text, &mut ids)?;
            let rows = block.embedded.len() / self.embeddings.width;
            if rows + ids.len() > block_rows || block.lengths.len() == block_rows {
                output = self.run_block(&mut block, output)?;
            }
            self.embeddings.append(&ids, &mut block.embedded)?;
            block.lengths.push(ids.len());
        }
        if !block.lengths.is_empty() {
            self.run_block(&mut block, output)?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let finish: usize = self.finish.iter().map(Finish::bytes).sum();
        self.tokenizer.bytes() + self.embeddings.bytes() + self.network.weight_bytes() + finish
    }

    fn working_bytes(&self) -> usize {
        let per_row = (2 + self.pooling.modes.len()) * self.embeddings.width + self.dimension;
        self.network.arena_bytes() + self.network.block_rows() * per_row * size_of::<f32>()
    }

    fn tile_rows(&self) -> usize {
        self.network.block_rows().div_ceil(TYPICAL_TOKENS).min(16)
    }

    fn work_per_row(&self) -> usize {
        TYPICAL_TOKENS * self.multiply_adds_per_token
    }
}

impl fmt::Display for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.tokenizer, self.architecture, self.pooling)?;
        self.finish.iter().try_for_each(|step| write!(f, ", {step}"))
    }
}
