//! The stage of a text encoder.

use std::sync::Arc;

use super::network::Input;
use super::{Planner, array_bytes};
use crate::base::{Result, bail, error};
use crate::cuda::address::Ptr;
use crate::cuda::kernels::{EmbedTokens, Pool, Rows};
use crate::lowered::pipeline::{ColumnId, Encoder};

impl Planner<'_> {
    pub(super) fn encode(&mut self, encoder: &Arc<Encoder>, texts: &[ColumnId]) -> Result<()> {
        let given =
            self.batch.tokens.split_off_first().ok_or_else(|| error!(Input, "the encoder has no tokens"))?;
        let masks = texts.iter().map(|&id| Ok(self.column(id)?.present)).collect::<Result<Vec<_>>>()?;
        let (present, rows, count) = (self.all_present(masks), self.rows, self.input_rows);
        if !rows.selection.is_null() || given.starts.len() != count + 1 {
            bail!(Input, "an encoder takes the tokens of every row of the input");
        }
        let (tokens, starts) = (bytemuck::cast_slice(&given.tokens), bytemuck::cast_slice(&given.starts));
        let (tokens, starts) = (self.upload.borrow(tokens), self.upload.borrow(starts));
        let (length, width) = (given.tokens.len(), encoder.embeddings.width);
        let words: Ptr<f32> = Ptr::new(self.hold(Arc::clone(encoder) as _), 0);
        let places = words.add_bytes(size_of_val(&encoder.embeddings.words[..]));
        let output = self.floats(length, width)?;
        self.launch(length * width, EmbedTokens { rows: length, tokens, words, places, output, width });
        let states =
            self.run_graph(&encoder.network, Rows::first(length).count, Input::Rows(output), tokens)?;

        let stride = encoder.pooling.modes.len() * width;
        let (vectors, skipped) = (self.floats(count, stride)?, encoder.pooling.skipped);
        for (position, &mode) in encoder.pooling.modes.iter().enumerate() {
            let output = vectors.add_bytes(position * width * size_of::<f32>());
            self.launch(
                count * width,
                Pool { texts: count, starts, states, width, mode, skipped, output, stride },
            );
        }
        let results = self.run_graph(&encoder.tail, rows.count, Input::Rows(vectors), Ptr::NULL)?;
        self.store_results(results, encoder.tail.output_width(), present)
    }

    fn floats(&mut self, rows: usize, width: usize) -> Result<Ptr<f32>> {
        Ok(self.kept.take(array_bytes(rows, width, size_of::<f32>())?))
    }
}
