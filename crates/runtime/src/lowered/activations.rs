//! Describes a network's activations to the arena planner.

use super::arena::{self, Access, ArenaPlan, Outcome, Request, Size, Storage, Symbol, Workload};
use crate::base::{Result, bail};
use crate::ir::{Graph, Op, ValueId};

/// The number of rows.
const ROWS: Symbol = Symbol(0);
/// The number of tokens in the longest text.
const LENGTH: Symbol = Symbol(1);

/// Plans and validates an arena for a network, within the request's bounds: the rows, and the tokens of the longest text.
///
/// The backend spaces rows of `width` values `stride(width)` values apart. While a node runs, it may need
/// `scratch(node)` further values for each token of the longest text. The plan's offsets are those of the nodes, and
/// then those of the scratch spaces.
pub fn plan_arena(
    network: &Graph,
    request: &Request,
    stride: impl Fn(usize) -> usize,
    scratch: impl Fn(ValueId) -> Option<usize>,
) -> Result<ArenaPlan> {
    let mut workload = Workload { outputs: vec![network.output], ..Workload::default() };
    let mut scratches = Vec::new();
    for (value, node) in network.nodes.iter().enumerate() {
        let size = Size::Product(stride(node.width()) * size_of::<f32>(), vec![ROWS]);
        let (storage, in_place) = match node.op {
            Op::Input if value == Graph::INPUT => {
                workload.values.push(Storage::Input(size));
                continue;
            }
            Op::Reshape => (Storage::View(node.inputs[0]), false),
            Op::Constant(_)
            | Op::Linear(_)
            | Op::PackedLinear(_)
            | Op::Attention(_)
            | Op::Normalize
            | Op::Select(_) => (Storage::Computed(size), false),
            Op::Affine(_)
            | Op::Activation(_)
            | Op::LayerNorm { .. }
            | Op::RmsNorm { .. }
            | Op::Rotate(_)
            | Op::Softmax { .. } => (Storage::Computed(size), true),
            Op::Binary(op) if op.is_arithmetic() => (Storage::Computed(size), true),
            _ => bail!(Internal, "{} is not an operator of a network", node.op),
        };
        workload.values.push(storage);
        let mut reads = node.inputs.clone();
        if let Some(values) = scratch(value) {
            let writes = network.nodes.len() + scratches.len();
            scratches.push(Storage::Computed(Size::Product(values * size_of::<f32>(), vec![LENGTH])));
            workload.steps.push(Access { reads: Vec::new(), writes, in_place: false });
            reads.push(writes);
        }
        workload.steps.push(Access { reads, writes: value, in_place });
    }
    workload.values.extend(scratches);
    match arena::plan(&workload, request)? {
        Outcome::Ready(plan) => arena::validate(&workload, request, &plan).map(|()| plan),
        Outcome::Deferred { .. } => bail!(Internal, "an arena needs a bound on each of its symbols"),
    }
}
