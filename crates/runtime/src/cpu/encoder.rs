//! Runs a text encoder.
//!
//! Texts are tokenized one at a time into a block, which runs when the next text would not fit. So no row is
//! padding, and memory does not depend on the number of texts.

use std::fmt;
use std::sync::Arc;

use super::executable::Prepared;
use super::network::BLOCK_TOKENS;
use super::{CpuNeeds, Executable, Network, Tally, TokensRead};
use crate::base::{Precision, Result, bail};
use crate::ir::{Pooling, PoolingMode, Values};
use crate::lowered::{Encoder, TYPICAL_TOKENS};

pub(super) struct CpuEncoder {
    encoder: Encoder,
    network: Arc<Network>,
    read: TokensRead,
    tail: Executable,
}

/// Texts that are waiting to run, and room for their rows.
#[derive(Default)]
struct Block {
    lengths: Vec<usize>,
    embedded: Vec<f32>,
    states: Vec<f32>,
}

impl CpuEncoder {
    pub fn new(prepared: &mut Prepared, encoder: Encoder) -> Result<Self> {
        let longest = encoder.tokenizer.longest();
        let network =
            prepared.network_with(&encoder.network, |cpu, graph| Network::for_texts(cpu, graph, longest))?;
        let read = match (&encoder.pooling.modes[..], encoder.pooling.skipped) {
            ([PoolingMode::First], 0) => TokensRead::First,
            ([PoolingMode::Last], 0) => TokensRead::Last,
            _ => TokensRead::All,
        };
        // Prepared now, so that it counts among the model's bytes.
        network.one_query(read);
        // The tail runs once for a text, so rounding it would save no time.
        let tail = prepared.cpu.with_precision(Precision::F32).compile(&encoder.tail)?;
        Ok(Self { network, read, tail, encoder })
    }

    /// `columns` has the texts, or the first and the second texts of pairs.
    pub fn run<'a>(&self, columns: &[Values<'a>], mut output: &mut [f32]) -> Result<Tally> {
        let Encoder { tokenizer, embeddings, tail, .. } = &self.encoder;
        let (mut block, mut tally) = (Block::default(), Tally::default());
        for row in 0..output.len() / tail.output_width() {
            let text = |column: &Values<'a>| if let Values::Text(texts) = column { texts[row] } else { None };
            let Some(texts) = columns.iter().map(text).collect::<Option<Vec<_>>>() else {
                bail!(Input, "an encoder's text cannot be missing")
            };
            let sequence = tokenizer.encode(&texts)?;
            let (rows, length) = (block.embedded.len() / embeddings.width, sequence.ids.len());
            if (rows > 0 && rows + length > BLOCK_TOKENS) || block.lengths.len() == BLOCK_TOKENS {
                self.run_block(&mut block, &mut output)?;
            }
            embeddings.append(&sequence, &mut block.embedded)?;
            block.lengths.push(length);
            tally.truncated_texts += usize::from(sequence.is_truncated);
        }
        if !block.lengths.is_empty() {
            self.run_block(&mut block, &mut output)?;
        }
        Ok(tally)
    }

    /// Empties `block` into the start of `output`, and leaves the rest of that.
    fn run_block(&self, block: &mut Block, output: &mut &mut [f32]) -> Result<()> {
        let (pooling, width, texts) =
            (&self.encoder.pooling, self.encoder.embeddings.width, block.lengths.len());
        let lengths = block.lengths.iter().map(|&length| self.read.of(length).len());
        block.states.resize(lengths.clone().sum::<usize>() * width, 0.0);
        self.network.run_texts(&block.lengths, &block.embedded, self.read, &mut block.states);

        let mut vectors = Vec::with_capacity(texts * pooling.modes.len() * width);
        let mut rest = &block.states[..];
        for length in lengths {
            let (states, later) = rest.split_at(length * width);
            pool(pooling, states, width, &mut vectors);
            rest = later;
        }
        let results = output.split_off_mut(..texts * self.encoder.tail.output_width()).unwrap_or_default();
        self.tail.run(&[Values::F32(&vectors)], results)?;
        block.lengths.clear();
        block.embedded.clear();
        Ok(())
    }

    /// For a call in which no row's texts have more than `text_bytes` bytes.
    pub fn needs(&self, text_bytes: usize) -> CpuNeeds {
        let Encoder { tokenizer, embeddings, network, pooling, tail, .. } = &self.encoder;
        let rows = tokenizer.most_tokens(text_bytes).max(BLOCK_TOKENS);
        let per_row = (2 + pooling.modes.len()) * embeddings.width + tail.output_width();
        let own = CpuNeeds {
            bytes: self.tail.needs().bytes - tail.bytes(),
            tile_rows: BLOCK_TOKENS.div_ceil(TYPICAL_TOKENS).min(16),
            work_per_row: TYPICAL_TOKENS * network.multiply_adds(),
            ..CpuNeeds::buffers(rows * per_row * size_of::<f32>())
        };
        own + self.network.needs_for_tokens(rows)
    }
}

impl fmt::Display for CpuEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.read {
            TokensRead::All => "encoder",
            TokensRead::First => "encoder, whose last layer computes the first token",
            TokensRead::Last => "encoder, whose last layer computes the last token",
        })
    }
}

/// Appends one text's vector to `vectors`. With no tokens to pool, it gives what sentence-transformers does.
fn pool(pooling: &Pooling, states: &[f32], width: usize, vectors: &mut Vec<f32>) {
    let mut every = states.chunks_exact(width);
    let tokens = every.clone().enumerate().skip(pooling.skipped);
    let first = tokens.clone().next().map(|(_, state)| state).or(every.next());
    for &mode in &pooling.modes {
        let start = vectors.len();
        vectors.resize(start + width, if mode == PoolingMode::Max { f32::NEG_INFINITY } else { 0.0 });
        let vector = &mut vectors[start..];
        match mode {
            PoolingMode::First => first.into_iter().for_each(|state| vector.copy_from_slice(state)),
            PoolingMode::Last => {
                tokens.clone().next_back().into_iter().for_each(|(_, state)| vector.copy_from_slice(state));
            }
            PoolingMode::Max => {
                for (_, state) in tokens.clone() {
                    for (largest, &x) in vector.iter_mut().zip(state) {
                        *largest = if x > *largest || x.is_nan() { x } else { *largest };
                    }
                }
            }
            PoolingMode::Mean | PoolingMode::RootMean | PoolingMode::WeightedMean => {
                let mut total = 0.0f32;
                for (position, state) in tokens.clone() {
                    let weight = if mode == PoolingMode::WeightedMean { position as f32 + 1.0 } else { 1.0 };
                    vector.iter_mut().zip(state).for_each(|(sum, x)| *sum += weight * x);
                    total += weight;
                }
                let divisor = if mode == PoolingMode::RootMean { total.sqrt() } else { total }.max(1.0);
                vector.iter_mut().for_each(|sum| *sum /= divisor);
            }
        }
    }
}
