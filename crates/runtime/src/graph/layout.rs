//! Describes a graph to the arena planner.

use super::{Graph, Node, Op};
use crate::Result;
use crate::arena::{self, Outcome, Plan, Request, Size, Step, Storage, Symbol, Workload};
use crate::error::bail;

/// The row count.
pub const ROWS: Symbol = Symbol(0);
/// The number of rows in the longest sequence.
pub const LENGTH: Symbol = Symbol(1);

impl Graph {
    /// Plans and validates an arena for up to `request.bounds[0]` rows, for a backend that spaces rows of
    /// `width` values `stride(width)` values apart. The plan's offsets are indexed by [`super::ValueId`].
    pub fn plan_arena(&self, request: &Request, stride: impl Fn(usize) -> usize) -> Result<Plan> {
        self.plan_arena_with_scratch(request, stride, |_| None)
    }

    /// As [`plan_arena`](Self::plan_arena), for a backend in which a node may need `scratch(node)` further
    /// values for each row of the longest sequence, while it runs. Their offsets follow those of the nodes.
    pub fn plan_arena_with_scratch(
        &self,
        request: &Request,
        stride: impl Fn(usize) -> usize,
        scratch: impl Fn(&Node) -> Option<usize>,
    ) -> Result<Plan> {
        let mut workload = Workload { outputs: vec![self.output], ..Workload::default() };
        let mut scratches = Vec::new();
        for (value, node) in self.nodes.iter().enumerate() {
            let size = Size::Product(stride(node.width) * size_of::<f32>(), vec![ROWS]);
            workload.values.push(match node.op {
                Op::Input => Storage::Input(size),
                Op::View => Storage::View(node.inputs[0]),
                _ => Storage::Computed(size),
            });
            if node.op != Op::Input {
                let (mut reads, in_place) = (node.inputs.clone(), node.op.works_in_place());
                if let Some(values) = scratch(node) {
                    let writes = self.nodes.len() + scratches.len();
                    scratches.push(Storage::Computed(Size::Product(values * size_of::<f32>(), vec![LENGTH])));
                    workload.steps.push(Step { reads: Vec::new(), writes, in_place: false });
                    reads.push(writes);
                }
                workload.steps.push(Step { reads, writes: value, in_place });
            }
        }
        workload.values.extend(scratches);
        match arena::plan(&workload, request)? {
            Outcome::Ready(plan) => arena::validate(&workload, request, &plan).map(|()| plan),
            Outcome::Deferred { .. } => bail!(Internal, "an arena needs a bound on each of its symbols"),
        }
    }
}
