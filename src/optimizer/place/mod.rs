//! Moves calls, and the filters and top-k next to them, to a GPU: where they are pinned, or where that is cheaper.
//!
//! The unit is a chain: operators that each take one batch at a time from the one below.

mod build;
mod choose;
mod segment;
mod workload;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_predict_runtime::Device;

use super::search::has_lambda;
use crate::physical_plan::{Call, Plan, PredictExec};
use crate::{Engine, PredictOptions};

#[derive(Debug)]
pub(super) struct PlaceOperators(pub Engine);

impl PhysicalOptimizerRule for PlaceOperators {
    fn name(&self) -> &str {
        "place_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if has_lambda(&plan)? {
            return Ok(plan);
        }
        let (options, batch_size) = (PredictOptions::of(config), config.execution.batch_size.into());
        Context { engine: &self.0, options, batch_size }.place(plan)
    }
}

struct Context<'a> {
    engine: &'a Engine,
    options: PredictOptions,
    batch_size: usize,
}

/// One operator of a chain.
struct Link<'a> {
    node: &'a Plan,
    kind: Kind<'a>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Call(&'a Arc<Call>),
    Filter(&'a FilterExec),
    Project(&'a ProjectionExec),
    /// A round-robin exchange, which gives the same rows wherever in the chain it is.
    Spread,
    /// A sort with a limit. It can only be the last link, and stays, to merge what a GPU picks from each batch.
    TopK(&'a SortExec),
}

impl Context<'_> {
    fn place(&self, plan: Plan) -> Result<Plan> {
        plan.transform_down(|node| {
            let (links, input) = chain_ending_at(&node);
            if !links.iter().any(|link| self.may_move(link)) {
                return Ok(Transformed::no(node));
            }
            let input = self.place(Arc::clone(input))?;
            let choices = self.choose(&input, &links)?;
            let placed = build::build(self.engine, input, &links, &choices)?.plan;
            Ok(Transformed::new(placed, true, TreeNodeRecursion::Jump))
        })
        .data()
    }

    /// Whether the link is a reason to look at its chain. Under `auto` a filter alone never pays for its copies.
    fn may_move(&self, link: &Link) -> bool {
        match link.kind {
            Kind::Call(call) => call.device != Device::Cpu,
            Kind::Filter(_) => matches!(self.options.device, Device::Cuda(_)),
            _ => false,
        }
    }
}

/// The links from the bottom up, and their input.
fn chain_ending_at(top: &Plan) -> (Vec<Link<'_>>, &Plan) {
    let (mut links, mut node) = (Vec::new(), top);
    while let Some(kind) = kind_of(node).filter(|kind| links.is_empty() || !matches!(kind, Kind::TopK(_))) {
        links.insert(0, Link { node, kind });
        node = node.children()[0];
    }
    (links, node)
}

fn kind_of(node: &Plan) -> Option<Kind<'_>> {
    if let Some(predict) = node.downcast_ref::<PredictExec>() {
        return Some(Kind::Call(predict.call()));
    }
    if let Some(exchange) = node.downcast_ref::<RepartitionExec>() {
        let is_round_robin = matches!(exchange.partitioning(), Partitioning::RoundRobinBatch(_));
        return (is_round_robin && !exchange.preserve_order()).then_some(Kind::Spread);
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        // A segment may evaluate these later, and more than once.
        let can_wait = |column: &ProjectionExpr| !is_volatile(&column.expr);
        return projection.expr().iter().all(can_wait).then_some(Kind::Project(projection));
    }
    let top_k = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_some());
    top_k.map(Kind::TopK).or(node.downcast_ref().map(Kind::Filter))
}
