//! Compiles a graph for a GPU.

use std::sync::Arc;

use super::plan::working_bytes;
use super::{Gpu, Resident};
use crate::ir::{Graph, InputSpec};
use crate::lowered::script::Script;
use crate::lowered::{Encoder, Section, TYPICAL_TOKENS, sections};
use crate::passes::regions;

/// A model in the form that a [stage](crate::lowered::pipeline::Stage) of a pipeline takes. It is plain data: a device
/// uploads the weights when a job first needs them.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum GpuModel {
    Network(Arc<Graph>),
    Encoder(Arc<Encoder>),
    Script(Arc<Script>),
}

/// The GPU's form of the first `outputs` results of `graph`, or `None` if it has an operator that a GPU cannot run.
pub fn compile(graph: &Arc<Graph>, inputs: &[InputSpec], outputs: usize) -> Option<GpuModel> {
    Some(if regions::is_network(graph) {
        GpuModel::Network(Arc::clone(graph))
    } else if let Some(encoder) = Encoder::of(graph).ok()? {
        GpuModel::Encoder(encoder.into())
    } else {
        GpuModel::Script(Script::of(graph, inputs, outputs)?.into())
    })
}

impl GpuModel {
    /// Its sections, in order.
    pub fn sections(&self) -> Vec<Section> {
        let whole = |works, own: &dyn Resident| {
            let weight_bytes = own.device_bytes()
                + self.networks().iter().map(|network| network.device_bytes()).sum::<usize>();
            vec![Section { nodes: 0..0, works, weight_bytes, handed_on: None }]
        };
        match self {
            Self::Encoder(encoder) => whole(encoder.works(), &**encoder),
            Self::Script(script) => whole(script.works(), &**script),
            Self::Network(graph) => sections(graph),
        }
    }

    /// For an encoder, the number of tokens that a text is taken to have.
    pub fn typical_tokens(&self) -> Option<usize> {
        matches!(self, Self::Encoder(_)).then_some(TYPICAL_TOKENS)
    }

    /// The device memory that it needs for `rows` rows, beside its weights and the columns that it reads.
    pub fn working_bytes(&self, rows: usize) -> usize {
        let own = if let Self::Script(script) = self { script.row_bytes().saturating_mul(rows) } else { 0 };
        self.networks()
            .iter()
            .map(|network| working_bytes(network, rows))
            .max()
            .unwrap_or(0)
            .saturating_add(own)
    }

    /// Whether a job could run it on `gpu` without uploading its weights.
    pub fn is_resident_on(&self, gpu: &Gpu) -> bool {
        match self {
            Self::Network(graph) => gpu.has_weights(graph),
            Self::Encoder(encoder) => gpu.has_weights(encoder),
            Self::Script(script) => gpu.has_weights(script),
        }
    }

    fn networks(&self) -> Vec<&Arc<Graph>> {
        match self {
            Self::Network(graph) => vec![graph],
            Self::Encoder(encoder) => encoder.networks().collect(),
            Self::Script(script) => script.networks().collect(),
        }
    }
}
