//! Turns texts into vectors: tokens, their embeddings, a graph with attention, pooling, and a few last steps.
//!
//! Texts are tokenized one at a time into a block, which runs when the next text would not fit. So no row is
//! padding, and memory does not depend on the number of texts.

mod embeddings;
mod long_text;
mod pooling;
mod tokenizer;

use std::fmt;
use std::sync::Arc;

pub(crate) use embeddings::{Embeddings, Positions};
pub(crate) use pooling::{Finish, Pooling, PoolingMode, SMALLEST_NORM};
pub(crate) use tokenizer::{Tokenizer, contained};

use crate::cpu::SequenceNetwork;
use crate::error::bail;
use crate::graph::{Graph, Op};
use crate::outputs::Outputs;
use crate::program::Program;
use crate::work::Work;
use crate::{Result, Values};

/// The length of text that estimates of work are for.
const TYPICAL_TOKENS: usize = 32;

/// A model that turns texts into vectors.
pub struct Encoder {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) embeddings: Embeddings,
    /// From each token's embedding to its last hidden state, which is as wide.
    pub(crate) graph: Arc<Graph>,
    /// The same, ready for the CPU.
    pub(crate) network: SequenceNetwork,
    /// What the network is, in words.
    pub(crate) architecture: String,
    pub(crate) pooling: Pooling,
    pub(crate) finish: Vec<Finish>,
    pub(crate) dimension: usize,
}

/// The tokens of some texts, end to end, as a GPU takes them.
#[derive(Debug)]
pub struct Tokens {
    /// The fields of `Token` in text.cu.
    pub(crate) tokens: Vec<[u32; 4]>,
    /// Where each text starts, and where the last one ends.
    pub(crate) starts: Vec<u32>,
}

/// Texts that are waiting to run, and room for their rows.
#[derive(Default)]
struct Block {
    lengths: Vec<usize>,
    embedded: Vec<f32>,
    states: Vec<f32>,
}

impl Encoder {
    /// A missing text has no tokens.
    pub fn tokenize<'a>(&self, texts: impl IntoIterator<Item = Option<&'a str>>) -> Result<Tokens> {
        let (mut all, mut ids) = (Tokens { tokens: Vec::new(), starts: vec![0] }, Vec::new());
        for text in texts {
            ids.clear();
            text.map_or(Ok(()), |text| self.tokenizer.encode(text, &mut ids))?;
            let (start, length) = (all.tokens.len() as u32, ids.len() as u32);
            self.embeddings
                .for_each(&ids, |id, place| all.tokens.push([id as u32, place as u32, start, length]))?;
            all.starts.push(start + length);
        }
        Ok(all)
    }

    /// What it does to each token, and how many of those a text is taken to have.
    pub fn works(&self) -> (Vec<Work>, usize) {
        let attention = self.graph.nodes().iter().filter(|node| matches!(node.op, Op::Attention(_)));
        let products =
            attention.map(|node| Work::MatrixProduct { inputs: 2 * node.width, outputs: TYPICAL_TOKENS });
        (Work::of_graph(&self.graph).into_iter().chain(products).collect(), TYPICAL_TOKENS)
    }

    /// The memory that one call uses on the CPU if none of its texts has more than `text_bytes` bytes.
    pub fn working_bytes_for(&self, text_bytes: usize) -> usize {
        let rows = self.tokenizer.most_tokens(text_bytes).max(self.network.block_rows());
        let per_row = (2 + self.pooling.modes.len()) * self.embeddings.width + self.dimension;
        self.network.arena_bytes(rows) + rows * per_row * size_of::<f32>()
    }

    /// Its networks, whose weights a device holds beside its tables.
    pub fn graphs(&self) -> impl Iterator<Item = &Arc<Graph>> {
        let last = self.finish.iter().filter_map(|step| match step {
            Finish::Network { graph, .. } => Some(graph),
            _ => None,
        });
        [&self.graph].into_iter().chain(last)
    }

    /// Empties `block` into `output`.
    fn run_block(&self, block: &mut Block, output: &mut Outputs) -> Result<()> {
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
        output.extend(vectors.into_iter().map(f64::from));
        block.lengths.clear();
        block.embedded.clear();
        Ok(())
    }
}

impl Program for Encoder {
    fn run(&self, inputs: &[Values], mut output: Outputs) -> Result<()> {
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
            if (rows > 0 && rows + ids.len() > block_rows) || block.lengths.len() == block_rows {
                self.run_block(&mut block, &mut output)?;
            }
            self.embeddings.append(&ids, &mut block.embedded)?;
            block.lengths.push(ids.len());
        }
        if !block.lengths.is_empty() {
            self.run_block(&mut block, &mut output)?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let finish: usize = self.finish.iter().map(Finish::bytes).sum();
        self.tokenizer.bytes()
            + self.embeddings.bytes()
            + self.graph.bytes()
            + self.network.weight_bytes()
            + finish
    }

    fn working_bytes(&self) -> usize {
        self.working_bytes_for(0)
    }

    fn tile_rows(&self) -> usize {
        self.network.block_rows().div_ceil(TYPICAL_TOKENS).min(16)
    }

    fn work_per_row(&self) -> usize {
        TYPICAL_TOKENS * self.graph.multiply_adds()
    }

    fn encoder(self: Arc<Self>) -> Option<Arc<Encoder>> {
        Some(self)
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Encoder({self})")
    }
}

impl fmt::Display for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, {}", self.tokenizer, self.architecture, self.pooling)?;
        self.finish.iter().try_for_each(|step| write!(f, ", {step}"))
    }
}
