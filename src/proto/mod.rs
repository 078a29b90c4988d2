//! Sends plans that call models to other processes, such as those of a Ballista cluster. It needs the feature `proto`.
//!
//! A plan carries no weights. It names each model by its location and version, and the process that decodes it loads
//! that version through its own [`Engine`], under that engine's confinement.
//!
//! | Process | Takes |
//! | --- | --- |
//! | Writes the query | [`Engine::install`], [`lost_in_encoding`] and [`LogicalCodec`] |
//! | Makes the physical plan | [`install_unplaced`] and both codecs |
//! | Runs the plan | [`PhysicalCodec`], and then [`place`] |

mod functions;
mod knn;
mod logical;
mod messages;
mod model;
mod physical;
mod predict;
mod round_trip;
mod runs;
mod scans;
mod unavailable;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;

pub use self::logical::LogicalCodec;
pub use self::physical::PhysicalCodec;
use self::round_trip::RefuseLosses;
pub use self::round_trip::lost_in_encoding;
use self::runs::{FoldRuns, unfold};
pub use crate::optimizer::bind_remote_models;
use crate::optimizer::{PlanKnnJoins, local_rules};
use crate::physical_plan::gpu::DeviceToHostExec;
use crate::physical_plan::{KnnJoinExec, PredictExec};
#[doc(hidden)]
pub use crate::plans::{listing_table, rewrite_parts};
#[doc(hidden)]
pub use crate::text_files::is_text_files;
pub use crate::upstream::function_aliases::builder_from;
use crate::{Engine, PredictOptions};

/// As [`Engine::install`], for a session whose plans will run on other machines. It leaves out the rules that
/// [`place`] applies there, because what they make cannot be encoded.
///
/// Planning fails if `datafusion-proto` would change the physical plan on its way, so that it gave another answer.
pub fn install_unplaced(engine: &Engine, builder: SessionStateBuilder) -> SessionStateBuilder {
    let (mut builder, local) = (engine.install(builder), local_rules(engine));
    let environment = Arc::clone(builder.runtime_env().get_or_insert_default());
    let context = SessionContext::new_with_config_rt(Default::default(), environment).task_ctx();
    let codec = PhysicalCodec::new(engine, Arc::new(DefaultPhysicalExtensionCodec {}));
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| local.iter().all(|local| local.name() != rule.name()));
    let searches = Arc::new(PlanKnnJoins { is_distributed: true });
    rules
        .iter_mut()
        .filter(|rule| rule.name() == searches.name())
        .for_each(|rule| *rule = Arc::clone(&searches) as _);
    rules.push(Arc::new(FoldRuns));
    rules.push(Arc::new(RefuseLosses { codec, context }));
    builder
}

/// Suits a decoded plan to this machine: chooses between its CPU and GPUs, and the reader for vectors in Parquet.
///
/// `config` has the settings of the session that planned it. The first large plan on a machine with a GPU may block for a
/// few seconds, to open and calibrate it.
pub fn place(
    engine: &Engine,
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    engine.apply(&PredictOptions::of(config));
    local_rules(engine).iter().try_fold(unfold(plan)?, |plan, rule| rule.optimize(plan, config))
}

/// The methods for the functions other than scalar ones, which both codec traits have.
macro_rules! other_functions {
    () => {
        fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
            if functions::encode_aggregate(function, buffer) {
                Ok(())
            } else {
                self.others.try_encode_udaf(function, buffer)
            }
        }

        fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
            functions::decode_aggregate(name, bytes)?
                .map_or_else(|| self.others.try_decode_udaf(name, bytes), Ok)
        }

        $crate::proto::other_functions!(WindowUDF, try_encode_udwf, try_decode_udwf);
        $crate::proto::other_functions!(
            HigherOrderUDF,
            try_encode_higher_order_function,
            try_decode_higher_order_function
        );
    };
    ($kind:ty, $encode:ident, $decode:ident) => {
        fn $encode(&self, function: &$kind, buffer: &mut Vec<u8>) -> Result<()> {
            self.others.$encode(function, buffer)
        }

        fn $decode(&self, name: &str, bytes: &[u8]) -> Result<Arc<$kind>> {
            self.others.$decode(name, bytes)
        }
    };
}
use other_functions;

/// For an operator of ours whose metrics count the rows of a call or a search: its name before it was [placed](place).
#[doc(hidden)]
pub fn planned_name(plan: &dyn ExecutionPlan) -> Option<&'static str> {
    // A `DeviceToHostExec` has the metrics of the whole run of GPU operators below it.
    if plan.is::<PredictExec>() || plan.is::<DeviceToHostExec>() {
        return Some(PredictExec::static_name());
    }
    plan.is::<KnnJoinExec>().then(KnnJoinExec::static_name)
}
