//! Describes a graph to the arena planner.

use super::{Graph, Op};
use crate::Result;
use crate::arena::{self, Outcome, Plan, Request, Size, Step, Storage, Symbol, Workload};
use crate::error::bail;

/// The row count: the one symbolic dimension of a graph.
pub const ROWS: Symbol = Symbol(0);

impl Graph {
    /// Plans and validates an arena for up to `request.bounds[0]` rows, for a backend that spaces rows of
    /// `width` values `stride(width)` values apart. The plan's offsets are indexed by [`super::ValueId`].
    pub fn plan_arena(&self, request: &Request, stride: impl Fn(usize) -> usize) -> Result<Plan> {
        let mut workload = Workload { outputs: vec![self.output], ..Workload::default() };
        for (value, node) in self.nodes.iter().enumerate() {
            let size = Size::Product(stride(node.width) * size_of::<f32>(), vec![ROWS]);
            workload.values.push(match node.op {
                Op::Input => Storage::Input(size),
                Op::View => Storage::View(node.inputs[0]),
                _ => Storage::Computed(size),
            });
            if node.op != Op::Input {
                let (reads, in_place) = (node.inputs.clone(), node.op.works_in_place());
                workload.steps.push(Step { reads, writes: value, in_place });
            }
        }
        match arena::plan(&workload, request)? {
            Outcome::Ready(plan) => arena::validate(&workload, request, &plan).map(|()| plan),
            Outcome::Deferred { .. } => bail!(Internal, "an arena needs a bound on the row count"),
        }
    }
}
