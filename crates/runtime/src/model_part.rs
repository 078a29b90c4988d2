//! Runs of a model's sections, for a model that is divided between devices.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::cpu::Cpu;
use crate::error::bail;
use crate::graph::{Graph, Section};
use crate::{Backend, Executable, Result};

/// How many times over a model keeps its weights in parts that nobody is using. Two copies hold any one way of
/// dividing it, or two that queries alternate between.
const RETAINED_COPIES: usize = 2;

/// Consecutive sections of a [`Model`](crate::Model), which run as a graph of their own.
pub struct ModelPart {
    sections: Range<usize>,
    graph: Arc<Graph>,
    /// Prepared on first use, because a part that runs on a GPU never needs it.
    on_cpu: OnceLock<Result<Arc<dyn Executable>>>,
}

impl ModelPart {
    /// Which of the model's sections it spans.
    pub fn sections(&self) -> Range<usize> {
        self.sections.clone()
    }

    /// Its steps.
    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// The number of values that it reads for a row.
    pub fn input_width(&self) -> usize {
        self.graph.input_width()
    }

    /// The number of values that it gives for a row.
    pub fn output_width(&self) -> usize {
        self.graph.output_width()
    }

    /// Runs it on the CPU, as [`Executable::run`] does.
    pub fn run(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.on_cpu()?.run(input, output)
    }

    /// The working memory of one call of [`run`](Self::run). Asking prepares the part for the CPU.
    pub fn arena_bytes(&self) -> Result<usize> {
        Ok(self.on_cpu()?.arena_bytes())
    }

    /// The most rows that the CPU scores efficiently in about `multiply_adds`, and at least one tile of them.
    pub fn rows_within(&self, multiply_adds: usize) -> Result<usize> {
        let tile = self.on_cpu()?.tile_rows();
        Ok((multiply_adds / self.graph.multiply_adds().max(1) / tile).max(1) * tile)
    }

    fn on_cpu(&self) -> Result<&dyn Executable> {
        let prepared = self.on_cpu.get_or_init(|| Cpu::detect().prepare(&self.graph).map(Arc::from));
        prepared.as_deref().map_err(Clone::clone)
    }
}

impl fmt::Debug for ModelPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ModelPart({:?}: {})", self.sections, self.graph)
    }
}

/// The parts of one model.
pub(crate) struct Parts {
    sections: Vec<Section>,
    whole: Arc<ModelPart>,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    /// A graph may outlive its part, in a pipeline.
    alive: HashMap<Range<usize>, (Weak<ModelPart>, Weak<Graph>)>,
    /// The least recently asked for comes first.
    retained: VecDeque<Arc<ModelPart>>,
}

impl Parts {
    pub fn new(graph: &Arc<Graph>, on_cpu: &Arc<dyn Executable>) -> Self {
        let sections = graph.sections();
        let on_cpu = OnceLock::from(Ok(Arc::clone(on_cpu)));
        let whole = Arc::new(ModelPart { sections: 0..sections.len(), graph: Arc::clone(graph), on_cpu });
        Self { sections, whole, made: Mutex::default() }
    }

    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    pub fn whole(&self) -> &Arc<ModelPart> {
        &self.whole
    }

    pub fn get(&self, range: Range<usize>) -> Result<Arc<ModelPart>> {
        if range == self.whole.sections {
            return Ok(Arc::clone(&self.whole));
        }
        let nodes = match self.sections.get(range.clone()) {
            Some([only]) => only.nodes.clone(),
            Some([first, .., last]) => first.nodes.start..last.nodes.end,
            _ => bail!(Input, "{range:?} is not a run of the model's {} sections", self.sections.len()),
        };
        let mut made = self.made.lock();
        let (part, graph) = made.alive.get(&range).cloned().unwrap_or_default();
        let part = part.upgrade().unwrap_or_else(|| {
            let graph = graph.upgrade().unwrap_or_else(|| Arc::new(self.whole.graph.extract(nodes)));
            Arc::new(ModelPart { sections: range, graph, on_cpu: OnceLock::new() })
        });
        made.remember(&part, RETAINED_COPIES * self.whole.graph.bytes());
        Ok(part)
    }
}

impl Made {
    fn remember(&mut self, part: &Arc<ModelPart>, most_bytes: usize) {
        self.retained.retain(|other| !Arc::ptr_eq(other, part));
        self.retained.push_back(Arc::clone(part));
        let mut bytes: usize = self.retained.iter().map(|part| part.graph.bytes()).sum();
        while bytes > most_bytes
            && let Some(oldest) = self.retained.pop_front()
        {
            bytes -= oldest.graph.bytes();
        }
        self.alive.retain(|_, (_, graph)| graph.strong_count() > 0);
        self.alive.insert(part.sections(), (Arc::downgrade(part), Arc::downgrade(&part.graph)));
    }
}
