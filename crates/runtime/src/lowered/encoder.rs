//! A text encoder, matched as a whole: tokens, their embeddings, a network with attention, pooling and a few last steps.

use std::fmt;
use std::sync::Arc;

use super::{Work, network_between};
use crate::base::{Result, bail};
use crate::ir::{Embeddings, Graph, Op, Pooling};
use crate::text::{Sequence, Tokenizer};

/// The length of text that estimates of work are for.
pub(crate) const TYPICAL_TOKENS: usize = 32;
/// PyTorch's floor under the length that a vector is divided by.
pub(crate) const SMALLEST_NORM: f64 = 1e-12;

/// A model that turns texts, or pairs of them, into vectors or scores.
#[derive(Debug)]
pub struct Encoder {
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) embeddings: Arc<Embeddings>,
    /// From each token's embedding to its last hidden state, which is as wide.
    pub(crate) network: Arc<Graph>,
    pub(crate) pooling: Pooling,
    /// From the pooled vector to the result.
    pub(crate) tail: Arc<Graph>,
}

/// The tokens of some texts, end to end, as a GPU takes them.
#[derive(Debug)]
pub struct Tokens {
    /// The fields of `Token` in text.cu.
    pub(crate) tokens: Vec<[u32; 4]>,
    /// Where each text starts, and where the last one ends.
    pub(crate) starts: Vec<u32>,
    /// The number of rows whose text was too long for the model.
    pub truncated: usize,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { tokens: Vec::new(), starts: vec![0], truncated: 0 }
    }
}

impl Encoder {
    /// The encoder that `graph` is, or `None` if it reads no text as tokens.
    pub(crate) fn of(graph: &Graph) -> Result<Option<Self>> {
        let ops = Vec::from_iter(graph.nodes.iter().map(|node| &node.op));
        let texts = graph.inputs().len();
        let [Op::Tokenize(tokenizer), Op::Embed(embeddings), ..] = ops[texts..] else {
            return Ok(None);
        };
        let pooled = ops
            .iter()
            .enumerate()
            .find_map(|(id, op)| if let Op::Pool(pooling) = op { Some((id, pooling)) } else { None });
        let Some((pooled, pooling)) = pooled else { bail!(Internal, "the tokens are never pooled") };
        Ok(Some(Self {
            tokenizer: Arc::clone(tokenizer),
            embeddings: Arc::clone(embeddings),
            network: network_between(graph, texts + 2..pooled)?.into(),
            pooling: pooling.clone(),
            tail: network_between(graph, pooled + 1..ops.len())?.into(),
        }))
    }

    /// Appends one row to `all`. `texts` is its text, or its pair. A row with a missing text has no tokens.
    pub fn tokenize(&self, texts: &[Option<&str>], all: &mut Tokens) -> Result<()> {
        let sequence = match texts.iter().copied().collect::<Option<Vec<_>>>() {
            Some(texts) => self.tokenizer.encode(&texts)?,
            None => Sequence::default(),
        };
        let (start, length) = (all.tokens.len() as u32, sequence.ids.len() as u32);
        self.embeddings
            .for_each(&sequence, |id, place| all.tokens.push([id as u32, place as u32, start, length]))?;
        all.starts.push(start + length);
        all.truncated += usize::from(sequence.is_truncated);
        Ok(())
    }

    /// What it does to each token of a typical text.
    pub(crate) fn works(&self) -> Vec<Work> {
        let products = self
            .attention()
            .map(|(width, _)| Work::MatrixProduct { inputs: 2 * width, outputs: TYPICAL_TOKENS });
        Work::of_graph(&self.network).into_iter().chain(products).collect()
    }

    /// Its networks, whose weights a device holds beside its tables.
    pub(crate) fn networks(&self) -> impl Iterator<Item = &Arc<Graph>> {
        [&self.network, &self.tail].into_iter()
    }

    /// The width and the number of heads of each attention layer.
    fn attention(&self) -> impl Iterator<Item = (usize, usize)> {
        self.network.nodes.iter().filter_map(|node| {
            if let Op::Attention(attention) = &node.op { Some((node.width(), attention.heads)) } else { None }
        })
    }
}

impl fmt::Display for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layers, width) = (self.attention().count(), self.embeddings.width);
        let heads = self.attention().next().map_or(0, |(_, heads)| heads);
        write!(
            f,
            "{}, encoder({layers} layers of {width}, {heads} heads), {}",
            self.tokenizer, self.pooling
        )?;
        if self.tail.output == Graph::INPUT { Ok(()) } else { write!(f, ", {}", self.tail) }
    }
}
