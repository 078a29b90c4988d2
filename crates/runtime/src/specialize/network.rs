//! A network of which a query reads only some outputs.
//!
//! A NaN in any output makes a row undefined. So the rare row that could have one in an output that is left out is
//! scored by the whole network, and so is every row on a GPU.

use std::fmt;
use std::sync::Arc;

use crate::cpu::{Cpu, FEWEST_WIDE_OUTPUTS};
use crate::error::bail;
use crate::graph::Graph;
use crate::outputs::Outputs;
use crate::program::Program;
use crate::script::{Builder, Value};
use crate::{Backend, Executable, ModelPart, Result, Values};

pub(super) struct CutNetwork {
    whole: Arc<ModelPart>,
    /// From [`Graph::with_outputs`].
    graph: Arc<Graph>,
    executable: Box<dyn Executable>,
    outputs: Vec<usize>,
}

impl CutNetwork {
    /// `None` if no output can be left out.
    pub fn new(whole: &Arc<ModelPart>, outputs: &[usize]) -> Result<Option<Self>> {
        let cut = whole.graph().and_then(|graph| graph.with_outputs(outputs, FEWEST_WIDE_OUTPUTS));
        let Some(graph) = cut.map(Arc::new) else { return Ok(None) };
        let executable = Cpu::detect().prepare(&graph)?;
        Ok(Some(Self { whole: Arc::clone(whole), graph, executable, outputs: outputs.to_vec() }))
    }
}

impl Program for CutNetwork {
    fn run(&self, inputs: &[Values], mut output: Outputs) -> Result<()> {
        let (features, width, kept) =
            (self.graph.input_width(), self.graph.output_width(), self.outputs.len());
        let rows = output.len() / kept;
        let input = match inputs {
            [Values::F32(input)] if input.len() == rows * features => input,
            _ => bail!(Input, "the network takes one input of {rows} rows of {features} f32 values"),
        };
        let mut results = vec![0.0; rows * width];
        self.executable.run(input, &mut results)?;
        let (mut doubtful, mut all) = (Vec::new(), Vec::new());
        let tile = self.tile_rows();
        for (input, results) in input.chunks(tile * features).zip(results.chunks(tile * width)) {
            doubtful.clear();
            for (features, results) in input.chunks_exact(features).zip(results.chunks_exact(width)) {
                if results[kept].is_nan() {
                    doubtful.extend_from_slice(features);
                }
            }
            all.resize(doubtful.len() / features * self.whole.output_width(), 0.0);
            if !all.is_empty() {
                self.whole.run(&[Values::F32(&doubtful)], &mut all)?;
            }
            let mut whole_rows = all.chunks_exact(self.whole.output_width());
            for results in results.chunks_exact(width) {
                match results[kept].is_nan().then(|| whole_rows.next()).flatten() {
                    Some(row) => output.extend_with_some(row, &self.outputs),
                    None => output.extend(results[..kept].iter().map(|&value| value.into())),
                }
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.graph.bytes() + self.executable.weight_bytes()
    }

    fn working_bytes(&self) -> usize {
        let values = self.graph.input_width() + self.whole.output_width();
        self.executable.arena_bytes() + self.tile_rows() * values * size_of::<f32>()
    }

    fn tile_rows(&self) -> usize {
        self.executable.tile_rows()
    }

    fn work_per_row(&self) -> usize {
        self.graph.multiply_adds()
    }

    fn script<'a>(&'a self, script: &mut Builder<'a>, features: &[Value]) -> Option<Vec<Value>> {
        let all = script.network(self.whole.graph()?, features);
        Some(script.some_outputs(&all, &self.outputs))
    }
}

impl fmt::Display for CutNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.graph.fmt(f)
    }
}
