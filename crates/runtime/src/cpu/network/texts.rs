//! Runs a network on a block of texts, whose tokens lie end to end with no padding between them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{BLOCK_TOKENS, Network, scale_for};
use crate::cpu::linear::ROW_MULTIPLE;
use crate::cpu::lookahead::Lookahead;
use crate::cpu::one_query::OneQuery;
use crate::cpu::step::{NodeKernel, Place, copy_rows};
use crate::ir::{Graph, Op};

/// A step other than attention takes a block in tiles of about this many tokens, so that its activation finds them in cache.
const TILE_TOKENS: usize = 5 * ROW_MULTIPLE;

/// The tokens of each text whose results are read.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum TokensRead {
    All,
    First,
    Last,
}

impl TokensRead {
    /// Their positions in a text of this length.
    pub fn of(self, length: usize) -> Range<usize> {
        match self {
            Self::All => 0..length,
            Self::First => 0..length.min(1),
            Self::Last => length.saturating_sub(1)..length,
        }
    }
}

impl Network {
    /// Runs one block. `input` has a row for each token of texts of these `lengths`, and `output` gets one for each token
    /// that is `read`. From the last attention on, no other token is computed. A text's results do not depend on the
    /// other texts.
    pub fn run_texts(&self, lengths: &[usize], input: &[f32], read: TokensRead, output: &mut [f32]) {
        let (width, rows) = (self.output.width, lengths.iter().sum::<usize>());
        let (scale, is_usual) = (scale_for(rows), rows <= BLOCK_TOKENS);
        let mut arena = self.arena(scale, is_usual);
        let texts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
        let texts = Vec::from_iter(texts.filter(|text| !text.is_empty()));
        let mut positions = Vec::from_iter(texts.iter().flat_map(|text| 0..text.len() as u32));

        let kept = Vec::from_iter(texts.iter().map(|text| text.start + read.of(text.len()).start));

        let mut rest = &self.steps[..];
        while let Some(at) = rest.iter().position(NodeKernel::is_attention) {
            let (earlier, attention, later) = (&rest[..at], &rest[at], &rest[at + 1..]);
            let read = if later.iter().any(NodeKernel::is_attention) { TokensRead::All } else { read };
            if let Some(one) = self.one_query(read).filter(|_| rows > 0) {
                // It does the work of the layer before the attention too.
                self.run_tokens(&earlier[..at - 1], input, &positions, &mut arena, scale);
                let [states, result] =
                    [one.states, one.result].map(|id| Place::of(&self.graph, &self.plan, id).scaled(scale));
                let results = one.run(self.isa, states.tile(input, &arena, rows), &texts, &kept);
                for (row, values) in kept.iter().zip(results.chunks_exact(result.width)) {
                    arena[result.offset.unwrap_or(0) + row * result.stride..][..result.width]
                        .copy_from_slice(values);
                }
            } else {
                self.run_tokens(earlier, input, &positions, &mut arena, scale);
                for text in &texts {
                    attention.attend(self.isa, input, text.clone(), read.of(text.len()), &mut arena, scale);
                }
            }
            rest = later;
        }
        let (mut input, gathered) = (input, &mut Vec::new());
        if read != TokensRead::All {
            self.move_to_front(&kept, input, gathered, &mut arena, scale);
            (input, positions) = (gathered, kept.iter().map(|&row| positions[row]).collect());
        }
        self.run_tokens(rest, input, &positions, &mut arena, scale);
        copy_rows(self.output.scaled(scale).tile(input, &arena, positions.len()), width, output, width);
        self.idle.lock().extend(is_usual.then_some(arena));
    }

    /// The form of the last attention that needs no keys and values, if it serves when these tokens are `read`. It is
    /// prepared the first time.
    pub(in crate::cpu) fn one_query(&self, read: TokensRead) -> Option<&OneQuery> {
        (read != TokensRead::All)
            .then(|| self.one_query.get_or_init(|| OneQuery::of(self.isa, &self.graph)))?
            .as_ref()
    }

    /// Runs steps that treat each token alone. `positions` has that of each token in its text.
    fn run_tokens(
        &self,
        steps: &[NodeKernel],
        input: &[f32],
        positions: &[u32],
        arena: &mut [f32],
        scale: usize,
    ) {
        let rows = positions.len();
        // Equal tiles, because a short last one would read all the weights for a few rows.
        let tile_rows =
            rows.div_ceil(rows.div_ceil(TILE_TOKENS).max(1)).max(1).next_multiple_of(ROW_MULTIPLE);
        // What follows a step in place takes each tile while that is still in cache.
        for steps in steps.chunk_by(|_, next| next.is_in_place()) {
            for first in (0..rows).step_by(tile_rows) {
                let tile = first..rows.min(first + tile_rows);
                for step in steps {
                    step.run(self.isa, input, tile.clone(), arena, scale, &mut Lookahead::default());
                    step.rotate(self.isa, positions, tile.clone(), arena, scale);
                }
            }
        }
    }

    /// Makes the `kept` rows the first ones of each value that is still needed after the last attention. Those of
    /// the input go to `gathered`.
    fn move_to_front(
        &self,
        kept: &[usize],
        input: &[f32],
        gathered: &mut Vec<f32>,
        arena: &mut [f32],
        scale: usize,
    ) {
        let nodes = &self.graph.nodes;
        let last = nodes.iter().rposition(|node| matches!(node.op, Op::Attention(_))).unwrap_or(Graph::INPUT);
        let read = nodes[last + 1..].iter().flat_map(|node| &node.inputs).chain([&self.graph.output]);
        for value in BTreeSet::from_iter(read.filter(|&&value| value <= last)) {
            let Place { offset, width, stride } = Place::of(&self.graph, &self.plan, *value).scaled(scale);
            for (to, from) in kept.iter().map(|row| row * stride..row * stride + width).enumerate() {
                match offset {
                    Some(offset) => arena[offset..].copy_within(from, to * stride),
                    None => gathered.extend_from_slice(&input[from]),
                }
            }
        }
    }
}
