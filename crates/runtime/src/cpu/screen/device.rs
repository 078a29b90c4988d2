//! The same screen as a pipeline, which gives a bit for each pair of a row and a query.

use std::sync::Arc;

use super::{Screen, ScreenScratch};
use crate::base::Result;
use crate::ir::{Graph, Linear, Op};
use crate::lowered::pipeline::{Element, HostColumn, Pipeline, Stage};

impl Screen {
    /// The network that gives a row's products with the queries.
    pub fn products(&self) -> Result<Arc<Graph>> {
        let mut graph = Graph::new(self.forms.width());
        graph.then(Op::Linear(Linear::new(self.queries.clone(), self.outcomes.len()).into()))?;
        Ok(graph.into())
    }

    /// Builds the GPU pipeline from each query's current threshold.
    pub fn pipeline(products: &Arc<Graph>, thresholds: &[f32]) -> Pipeline {
        let stages = vec![
            Stage::Network { graph: Arc::clone(products), features: vec![0] },
            Stage::Reach { products: 2, row_offsets: 1, thresholds: thresholds.to_vec() },
        ];
        Pipeline { stages, outputs: vec![3] }
    }

    /// The pipeline's input, for the rows last [prepared](Self::prepare).
    pub fn columns<'a>(&self, scratch: &'a ScreenScratch) -> [HostColumn<'a>; 2] {
        [(&scratch.rows, self.forms.width()), (&scratch.row_offsets, 1)].map(|(values, width)| HostColumn {
            element: Element::F32,
            width,
            values: bytemuck::cast_slice(values),
            present: None,
        })
    }

    /// Appends `[row, query]` for each bit of the pipeline's output.
    pub fn read_survivors(bits: HostColumn, pairs: &mut Vec<[u32; 2]>) {
        for (position, &word) in bits.values.as_chunks().0.iter().enumerate() {
            let (row, first) = (position / bits.width, position % bits.width * u32::BITS as usize);
            let mut word = u32::from_ne_bytes(word);
            while word != 0 {
                pairs.push([row as u32, first as u32 + word.trailing_zeros()]);
                word &= word - 1;
            }
        }
    }
}
