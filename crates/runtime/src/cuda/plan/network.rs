//! The network stage: the features are joined, the graph runs in its arena, and the results become a column.

use std::sync::Arc;

use super::download::Tally;
use super::{Column, Planner, array_bytes};
use crate::base::{Result, bail};
use crate::cuda::address::{ALIGNMENT, Ptr, Word};
use crate::cuda::driver::Grid;
use crate::cuda::kernels::{
    Affine, Attend, Binary, Count, CountPresent, JoinFeatures, Kernel, LayerNorm, LinearFew, LinearTiled,
    Normalize, Pick, RepeatRow, Rotate, Rows, Softmax, StoreResults, lanes_for,
};
use crate::cuda::weights::{self, BlockShape};
use crate::ir::{AnyLinear, Attention, Graph, Op, Rotation, Span, ValueId};
use crate::lowered::arena::{self, Request};
use crate::lowered::pipeline::{ColumnId, Element};
use crate::lowered::{self, SMALLEST_NORM};

const ROWS_COUNTED_BY_THREAD: usize = 8;

/// The device memory that a network stage needs for `rows` rows beside its weights and the columns that it
/// reads: its arena and the column that it appends. `usize::MAX` if they are too many for one job.
pub fn working_bytes(graph: &Graph, rows: usize) -> usize {
    let results = || (rows * graph.output_width() * size_of::<f32>()).next_multiple_of(ALIGNMENT);
    plan_arena(graph, rows, true).map_or(usize::MAX, |arena| arena.peak_bytes + results())
}

/// Rows are not padded, so that an uploaded column can be read where it is.
fn plan_arena(graph: &Graph, rows: usize, include_inputs: bool) -> Result<arena::ArenaPlan> {
    for node in graph.nodes() {
        array_bytes(rows.max(1), node.width(), size_of::<f32>())?;
    }
    lowered::plan_arena(
        graph,
        &Request { bounds: &[rows.max(1)], alignment: ALIGNMENT, include_inputs },
        |width| width,
        |_| None,
    )
}

/// What a graph reads.
pub(super) enum Input<'a> {
    /// Dense rows of f32, outside the scratch space.
    Rows(Ptr<f32>),
    /// The selected rows of these.
    Columns(&'a [Column]),
}

impl Planner<'_> {
    pub(super) fn network(&mut self, graph: &Arc<Graph>, features: &[ColumnId]) -> Result<()> {
        let features: Vec<Column> = features.iter().map(|&id| self.column(id)).collect::<Result<_>>()?;
        let given = features.iter().fold(0usize, |sum, column| sum.saturating_add(column.width));
        if given != graph.input_width() {
            bail!(Input, "the network takes {} features, but {given} were given", graph.input_width());
        }
        let input = match features[..] {
            [only] if only.element == Element::F32 && self.rows.selection.is_null() => {
                Input::Rows(only.values.cast())
            }
            _ => Input::Columns(&features),
        };
        let results = self.run_graph(graph, self.rows.count, input, Ptr::NULL)?;
        let present = self.all_present(features.iter().map(|column| column.present));
        self.store_results(results, graph.output_width(), present)
    }

    /// Returns the graph's dense results, which last until the scratch space is next used. `tokens` is null unless
    /// the rows are tokens.
    pub(super) fn run_graph(
        &mut self,
        graph: &Arc<Graph>,
        count: Count,
        input: Input,
        tokens: Ptr<u8>,
    ) -> Result<Ptr<f32>> {
        let outside = if let Input::Rows(rows) = input { rows } else { Ptr::NULL };
        let arena = plan_arena(graph, count.capacity, outside.is_null())?;
        let values = self.place_values(graph, &arena, count.capacity, outside);
        if let Input::Columns(features) = input {
            self.join_features(features, values[Graph::INPUT]);
        }
        let space = self.hold(Arc::clone(graph) as _);
        for (id, offsets) in weights::offsets(graph).enumerate() {
            self.node(graph, id, count, tokens, &values, offsets.map(|offset| Ptr::new(space, offset)))?;
        }
        Ok(values[graph.output()])
    }

    /// Where the result of each node goes. A node with no place in the arena is `outside`.
    fn place_values(
        &mut self,
        graph: &Graph,
        arena: &arena::ArenaPlan,
        rows: usize,
        outside: Ptr<f32>,
    ) -> Vec<Ptr<f32>> {
        if !self.separates_buffers {
            let start: Ptr<f32> = self.scratch(arena.peak_bytes);
            return arena
                .offsets
                .iter()
                .map(|offset| offset.map_or(outside, |at| start.add_bytes(at)))
                .collect();
        }
        let mut values = Vec::new();
        for (node, offset) in graph.nodes().iter().zip(&arena.offsets) {
            values.push(match (offset, &node.op) {
                (None, _) => outside,
                (_, Op::Reshape) => values[node.inputs[0]],
                _ => self.scratch(rows * node.width() * size_of::<f32>()),
            });
        }
        values
    }

    /// Appends a model's dense results as a column.
    pub(super) fn store_results(&mut self, input: Ptr<f32>, width: usize, present: Ptr<u8>) -> Result<()> {
        let output = self.append(Element::F32, width, present)?;
        self.launch(self.capacity() * width, StoreResults { rows: self.rows, input, output, width });
        self.count_scored(present);
        Ok(())
    }

    pub(super) fn count_scored(&mut self, present: Ptr<u8>) {
        let is_known = self.capacity() == 0 || (present.is_null() && self.rows.selection.is_null());
        let tally = if is_known {
            Tally::Known(self.capacity())
        } else {
            let output = self.counter();
            self.launch(
                self.capacity().div_ceil(ROWS_COUNTED_BY_THREAD),
                CountPresent { rows: self.rows, present, output },
            );
            Tally::At(output)
        };
        self.scored.push(tally);
    }

    fn join_features(&mut self, features: &[Column], output: Ptr<f32>) {
        let (mut table, mut columns, mut width) = (Vec::new(), 0, 0);
        for column in features.iter().filter(|column| column.width > 0) {
            // The fields of `Feature` in network.cu.
            table.push(column.values.word());
            table.extend(
                [column.element as usize, column.width, width].map(|field| Word::Value(field as u64)),
            );
            columns += 1;
            width += column.width;
        }
        let features = self.upload.table(table);
        self.launch(
            self.capacity() * width,
            JoinFeatures { rows: self.rows, features, columns, output, width },
        );
    }

    /// `arrays` are the node's weights, and `values` says where every node's result is.
    fn node(
        &mut self,
        graph: &Graph,
        id: ValueId,
        count: Count,
        tokens: Ptr<u8>,
        values: &[Ptr<f32>],
        arrays: [Ptr<f32>; 2],
    ) -> Result<()> {
        let (node, output) = (&graph.nodes[id], values[id]);
        let (width, lanes) = (node.width(), lanes_for(node.width()));
        let operand = |index: usize| node.inputs.get(index).map_or(Ptr::NULL, |&value| values[value]);
        let input = operand(0);
        let (each_value, each_row) = (count.capacity * width, count.capacity * lanes);
        if let Some(linear) = node.op.linear() {
            self.linear(linear, count, input, arrays, output);
            return Ok(());
        }
        match node.op {
            Op::Input | Op::Reshape => {}
            Op::Constant(_) => self.launch(each_value, RepeatRow { count, row: arrays[0], output, width }),
            Op::Affine(ref affine) => {
                let ([scale, shift], activation) = (arrays, affine.activation);
                self.launch(each_value, Affine { count, input, scale, shift, activation, output, width });
            }
            Op::Activation(activation) => {
                let (scale, shift) = (Ptr::NULL, Ptr::NULL);
                self.launch(each_value, Affine { count, input, scale, shift, activation, output, width });
            }
            Op::Binary(op) => {
                self.launch(each_value, Binary { count, left: input, right: operand(1), op, output, width });
            }
            Op::LayerNorm { epsilon } | Op::RmsNorm { epsilon } => {
                let centres = matches!(node.op, Op::LayerNorm { .. });
                self.launch(each_row, LayerNorm { count, lanes, input, centres, epsilon, output, width });
            }
            Op::Softmax { log } => self.launch(each_row, Softmax { count, lanes, input, log, output, width }),
            Op::Normalize => {
                let (rows, smallest_norm) = (count.capacity, SMALLEST_NORM as f32);
                self.launch(each_row, Normalize { rows, lanes, input, smallest_norm, output, width });
            }
            // An encoder keeps the leading values of its vectors.
            Op::Select(_) => {
                let [row_bytes, value_bytes] =
                    [graph.nodes[node.inputs[0]].width(), width].map(|len| len * size_of::<f32>());
                let rows = Rows { selection: Ptr::NULL, count };
                self.launch(
                    count.capacity,
                    Pick { rows, input: input.cast(), row_bytes, output: output.cast(), value_bytes },
                );
            }
            Op::Attention(_) | Op::Rotate(_) if tokens.is_null() => {
                bail!(Device, "attention runs only within a text encoder")
            }
            Op::Rotate(ref rotation) => {
                let (&Rotation { heads, key_heads, ref norm, .. }, head_width) =
                    (&**rotation, rotation.head_width());
                let (rows, lanes, frequencies) = (count.capacity, lanes_for(head_width), arrays[0]);
                let (scales, epsilon) =
                    norm.as_ref().map_or((Ptr::NULL, 0.0), |norm| (arrays[1], norm.epsilon));
                self.launch(
                    rows * width.div_ceil(head_width) * lanes,
                    Rotate {
                        rows,
                        lanes,
                        tokens,
                        input,
                        heads,
                        key_heads,
                        head_width,
                        frequencies,
                        scales,
                        epsilon,
                        output,
                        width,
                    },
                );
            }
            Op::Attention(Attention { heads, key_heads, span: Span { before, after }, ref bias }) => {
                // A lane takes up to `SHARE` of text.cu.
                let (rows, lanes) = (count.capacity, (width / heads).div_ceil(8).next_power_of_two());
                let (bias, reach) = bias.as_ref().map_or((Ptr::NULL, 0), |bias| (arrays[0], bias.reach));
                self.launch(
                    rows * heads * lanes,
                    Attend {
                        rows,
                        lanes,
                        tokens,
                        input,
                        heads,
                        key_heads,
                        before,
                        after,
                        bias,
                        reach,
                        output,
                        width,
                    },
                );
            }
            _ => bail!(Internal, "{} is not an operator of a network", node.op),
        }
        Ok(())
    }

    fn linear(
        &mut self,
        linear: AnyLinear,
        count: Count,
        input: Ptr<f32>,
        [weights, bias]: [Ptr<f32>; 2],
        output: Ptr<f32>,
    ) {
        let activation = linear.activation();
        let (inputs, outputs) = (linear.inputs(), linear.outputs());
        if let Some(BlockShape { variant, rows, columns, threads }) = BlockShape::for_outputs(outputs) {
            let blocks = (count.capacity.div_ceil(rows) * outputs.div_ceil(columns)) as u32;
            let kernel = LinearTiled { count, input, inputs, weights, bias, activation, output, outputs };
            self.launches.push(kernel.variant_on(variant, Grid { blocks, threads }));
        } else {
            let lanes = lanes_for(inputs);
            let kernel =
                LinearFew { count, lanes, input, inputs, weights, bias, activation, output, outputs };
            self.launch(count.capacity * lanes, kernel);
        }
    }
}
