//! Runs any graph a tile of rows at a time: its networks and forests on their kernels, and the rest operator by operator.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::convolution::Filters;
use super::elementwise::Activate;
use super::executable::Prepared;
use super::isa::Isa;
use super::matmul::{MOST_VECTORS, multiply};
use super::operators::{self, evaluate};
use super::shap::Shap;
use super::trees::{BLOCK_ROWS, CpuForest};
use super::{CpuNeeds, Network, Tally};
use crate::base::aligned::LINE;
use crate::base::{Result, bail};
use crate::ir::{Activation, Data, ElementType, Graph, Op, Scorer, Slice, ValueId, Values, Words};
use crate::lowered::{Task, schedule};

/// The memory to aim for in the values of one tile, which then stay in the level 2 cache.
const TILE_BYTES: usize = 512 << 10;
/// The same with a forest, which gains more from many rows.
const FOREST_TILE_BYTES: usize = 4 << 20;
/// What they may take so that a kernel gets enough rows.
const MAX_TILE_BYTES: usize = 16 << 20;
/// The most work in a tile that has no forest, in multiply-adds. A query can be cancelled only between tiles.
const TILE_WORK: usize = 1 << 28;
/// The rows of a tile, memory allowing, unless a forest asks for another number.
const TILE_ROWS: usize = 1024;

pub(super) struct Interpreter {
    graph: Arc<Graph>,
    instructions: Vec<Instruction>,
    needs: CpuNeeds,
}

/// Computes one value.
struct Instruction {
    result: ValueId,
    operands: Vec<ValueId>,
    kernel: Kernel,
    /// Whether the result differs between rows. Otherwise it has one row.
    varies: bool,
    /// The values that no later instruction reads.
    frees: Vec<ValueId>,
}

enum Kernel {
    Operator,
    Network(Arc<Network>),
    Forest(Arc<CpuForest>),
    Shap(Box<Shap>),
    /// With the sizes of the matrices.
    Products(Isa, [usize; 3]),
    Filters(Box<Filters>),
    /// Of f32, which needs no rounding.
    Relu(Isa),
}

impl Interpreter {
    pub fn tuned(graph: &Arc<Graph>, prepared: &mut Prepared) -> Result<Self> {
        let instruction = |(id, task): (ValueId, Task)| {
            let node = &graph.nodes[id];
            Ok(match (task, &node.op) {
                (Task::Network { graph, source }, _) => {
                    (id, vec![source], Kernel::Network(prepared.network(&graph)?))
                }
                (_, Op::Trees(forest)) => (id, node.inputs.clone(), Kernel::Forest(prepared.forest(forest))),
                (_, Op::Contributions(own)) => match &own.scorer {
                    Scorer::Trees(forest) => (
                        id,
                        node.inputs.clone(),
                        Kernel::Shap(Shap::new(prepared.cpu.isa, own, forest)?.into()),
                    ),
                    Scorer::Linear(_) => (id, node.inputs.clone(), Kernel::Operator),
                },
                (_, &Op::MatMul { m, k, n }) => {
                    (id, node.inputs.clone(), Kernel::Products(prepared.cpu.isa, [m, k, n]))
                }
                (_, Op::Conv(layers)) => {
                    (id, node.inputs.clone(), Kernel::Filters(Filters::new(prepared.cpu.isa, layers).into()))
                }
                (_, Op::Activation(Activation::Relu)) if node.element() == ElementType::F32 => {
                    (id, node.inputs.clone(), Kernel::Relu(prepared.cpu.isa))
                }
                (_, Op::Softmax { log: false } | Op::LayerNorm { .. })
                    if graph.nodes[node.inputs[0]].element() == ElementType::F32
                        && node.width() > node.fact.run() =>
                {
                    let mut one_run = Graph::new(node.fact.run());
                    one_run.then(node.op.clone())?;
                    (
                        id,
                        node.inputs.clone(),
                        Kernel::Network(Network::new(prepared.cpu, &one_run.into())?.into()),
                    )
                }
                _ => (id, node.inputs.clone(), Kernel::Operator),
            })
        };
        Ok(Self::new(graph, schedule(graph)?.into_iter().map(instruction).collect::<Result<Vec<_>>>()?))
    }

    pub fn plain(graph: &Arc<Graph>) -> Self {
        let computed = graph.nodes.iter().enumerate().filter(|(_, node)| !node.inputs.is_empty());
        Self::new(graph, computed.map(|(id, node)| (id, node.inputs.clone(), Kernel::Operator)).collect())
    }

    fn new(graph: &Arc<Graph>, kernels: Vec<(ValueId, Vec<ValueId>, Kernel)>) -> Self {
        let mut varying = Vec::from_iter(graph.nodes.iter().map(|node| matches!(node.op, Op::Input)));
        let (mut instructions, mut last_readers) = (Vec::new(), vec![None; graph.nodes.len()]);
        for (result, operands, kernel) in kernels {
            varying[result] = operands.iter().any(|&operand| varying[operand]);
            operands.iter().for_each(|&operand| last_readers[operand] = Some(instructions.len()));
            instructions.push(Instruction {
                result,
                operands,
                kernel,
                varies: varying[result],
                frees: Vec::new(),
            });
        }
        for (value, reader) in last_readers.into_iter().enumerate() {
            if let Some(reader) =
                reader.filter(|_| value != graph.output && !graph.nodes[value].inputs.is_empty())
            {
                instructions[reader].frees.push(value);
            }
        }
        Self { needs: needs(graph, &instructions), graph: Arc::clone(graph), instructions }
    }

    pub fn needs(&self) -> CpuNeeds {
        self.needs
    }

    /// Fills `output` with the results, as `convert` gives them.
    pub fn run<T: Copy>(
        &self,
        inputs: &[Values],
        output: &mut [T],
        convert: fn(Slice) -> Cow<[T]>,
    ) -> Result<Tally> {
        let mut tally = Tally::default();
        let (tile_rows, width) = (self.needs.tile_rows, self.graph.output_width());
        for (start, output) in (0..).step_by(tile_rows).zip(output.chunks_mut(tile_rows * width)) {
            let tile = self.run_tile(inputs, start..start + output.len() / width, &mut tally)?;
            let results = tile.value(self.graph.output);
            if let Slice::I64(integers) = results
                && let Some(integer) = integers.iter().find(|&&n| n as f32 as i128 != i128::from(n))
            {
                bail!(Input, "the result {integer} is an integer that a 32-bit float cannot hold");
            }
            // A constant has one row, which is repeated.
            let results = convert(results);
            output.chunks_exact_mut(results.len()).for_each(|rows| rows.copy_from_slice(&results));
        }
        Ok(tally)
    }

    fn run_tile<'a>(
        &'a self,
        inputs: &'a [Values],
        rows: Range<usize>,
        tally: &mut Tally,
    ) -> Result<TileValues<'a>> {
        let (nodes, mut words) = (&self.graph.nodes, Words::new(&self.graph.vocabulary));
        let mut tile =
            TileValues { graph: &self.graph, inputs, rows: rows.clone(), computed: vec![None; nodes.len()] };
        for id in 0..inputs.len() {
            if let Values::Text(texts) = tile.input(id) {
                tile.computed[id] = Some(Data::I64(texts.iter().map(|&text| words.code(text)).collect()));
            }
        }
        for instruction in &self.instructions {
            let (node, rows) = (&nodes[instruction.result], if instruction.varies { rows.len() } else { 1 });
            let operands =
                Vec::from_iter(instruction.operands.iter().map(|&id| nodes[id].operand(tile.value(id))));
            let result = match &instruction.kernel {
                Kernel::Operator => evaluate(node, &operands, rows, &words)?,
                Kernel::Forest(forest) => Data::of_floats(node.element(), forest.score(&operands, rows)),
                Kernel::Shap(shap) => Data::F32(shap.run(&operands, rows)),
                &Kernel::Products(isa, shape) => {
                    match (operands[0].data, operands[1].data, rows * node.width()) {
                        (a, b, len) if node.element() == ElementType::F32 => {
                            Data::F32(multiply(isa, [&a.singles(), &b.singles()], shape, len))
                        }
                        (a, b, len) => Data::F64(multiply(isa, [&a.floats(), &b.floats()], shape, len)),
                    }
                }
                Kernel::Filters(filters) => Data::F32(filters.convolve(&operands[0].data.singles())),
                Kernel::Relu(isa) => {
                    let mut values = operands[0].data.singles().into_owned();
                    isa.run(Activate { activation: Activation::Relu, values: &mut values });
                    Data::F32(values)
                }
                Kernel::Network(network) => {
                    let mut results = vec![0.0; rows * node.width()];
                    network.run(&operands[0].data.singles(), &mut results);
                    Data::F32(results)
                }
            };
            tile.computed[instruction.result] = Some(result);
            instruction.frees.iter().for_each(|&id| tile.computed[id] = None);
        }
        tally.unknown_categories += words.unknown_categories.get();
        Ok(tile)
    }
}

/// The values of some rows. Numeric inputs and constants are read where they are.
struct TileValues<'a> {
    graph: &'a Graph,
    inputs: &'a [Values<'a>],
    rows: Range<usize>,
    computed: Vec<Option<Data>>,
}

impl<'a> TileValues<'a> {
    fn input(&self, id: ValueId) -> Values<'a> {
        let width = self.graph.nodes[id].width();
        self.inputs[id].slice(self.rows.start * width..self.rows.end * width)
    }

    fn value(&self, id: ValueId) -> Slice<'_> {
        let held = self.computed[id].as_ref().map(Data::slice).or_else(|| self.graph.nodes[id].constant());
        held.unwrap_or_else(|| match self.input(id) {
            Values::F32(values) => Slice::F32(values),
            Values::F64(values) => Slice::F64(values),
            Values::I64(values) => Slice::I64(values),
            Values::Text(_) => unreachable!("texts are turned into codes first"),
        })
    }
}

fn needs(graph: &Graph, instructions: &[Instruction]) -> CpuNeeds {
    let width = |id: &ValueId| graph.nodes[*id].width();
    let mut live = graph
        .inputs()
        .iter()
        .filter(|input| input.element() == ElementType::Text)
        .map(|input| input.width())
        .sum::<usize>();
    let (mut total, mut peak, mut kernels, mut forest_rows) = (live, 1, CpuNeeds::default(), None);
    let (mut product_work, mut convolution_work) = (0, 0);
    for instruction in instructions {
        let (needs, copies) = match &instruction.kernel {
            // An operator may also hold its operands and its result as f64.
            Kernel::Operator | Kernel::Relu(_) => {
                let varying = instruction.operands.iter().filter(|&&id| graph.nodes[id].constant().is_none());
                (
                    operators::needs(&graph.nodes[instruction.result]),
                    varying.map(width).sum::<usize>() + 2 * width(&instruction.result),
                )
            }
            Kernel::Network(network) => {
                let (needs, pieces) = (network.needs(), width(&instruction.result) / network.output_width());
                (CpuNeeds { work_per_row: pieces * needs.work_per_row, ..needs }, 0)
            }
            &Kernel::Products(_, [_, k, _]) => {
                let panel = CpuNeeds::buffers(MOST_VECTORS * k * LINE * size_of::<f32>());
                (CpuNeeds { work_per_row: 2 * k * width(&instruction.result), ..panel }, 0)
            }
            Kernel::Filters(filters) => (filters.needs(width(&instruction.result)), 0),
            Kernel::Shap(shap) => {
                forest_rows = Some(shap.needs().tile_rows);
                (shap.needs(), 0)
            }
            Kernel::Forest(forest) => {
                forest_rows = forest_rows.max(Some(forest.needs().tile_rows));
                (
                    forest.needs(),
                    instruction.operands.iter().map(width).filter(|&width| width > 1).sum::<usize>()
                        + width(&instruction.result),
                )
            }
        };
        match instruction.kernel {
            Kernel::Network(_) | Kernel::Products(..) => product_work += needs.work_per_row.max(1),
            Kernel::Filters(_) => convolution_work += needs.work_per_row,
            _ => {}
        }
        (live, total, kernels) =
            (live + width(&instruction.result), total + width(&instruction.result), kernels + needs);
        peak = peak.max(live + copies);
        live -= instruction.frees.iter().map(width).sum::<usize>();
    }
    let row_bytes = peak * size_of::<f64>();
    // A network needs 32 rows to pay for reading its weights, but that many images do not fit the cache. So the minimum
    // falls as the convolutions' share of the work grows, to one row when they do 64 times the networks' work.
    let fewest_for_networks = match product_work {
        0 => 1,
        _ => product_work.saturating_mul(64).div_ceil(convolution_work.max(1)).min(32),
    };
    let most_rows = (MAX_TILE_BYTES / row_bytes).max(1);
    let tile_rows = match forest_rows {
        Some(rows) => (FOREST_TILE_BYTES / row_bytes).max(most_rows.min(BLOCK_ROWS)).min(rows),
        None => (TILE_BYTES / row_bytes)
            .min(TILE_WORK / kernels.work_per_row.max(1))
            .clamp(fewest_for_networks.min(most_rows), TILE_ROWS),
    };
    let tile_rows = 1 << tile_rows.ilog2();
    let unshared_bytes = tile_rows * total.max(peak) * size_of::<f64>();
    CpuNeeds { tile_rows, unshared_bytes, ..CpuNeeds::buffers(tile_rows * row_bytes) } + kernels
}

impl fmt::Display for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |instruction: &Instruction| match &instruction.kernel {
            Kernel::Operator | Kernel::Filters(_) | Kernel::Relu(_) => {
                self.graph.nodes[instruction.result].op.to_string()
            }
            Kernel::Products(..) => "products".to_owned(),
            Kernel::Network(_) => "network".to_owned(),
            Kernel::Forest(forest) => forest.to_string(),
            Kernel::Shap(shap) => format!("shap({})", shap.instruction_set()),
        };
        f.write_str(&Vec::from_iter(self.instructions.iter().map(name)).join(", "))
    }
}
