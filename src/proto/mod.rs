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
mod losses;
mod messages;
mod model;
mod physical;
mod predict;
mod unavailable;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;

pub use self::logical::LogicalCodec;
pub use self::losses::lost_in_encoding;
pub use self::physical::PhysicalCodec;
use crate::optimizer::local_rules;
use crate::{Engine, PredictOptions};

/// As [`Engine::install`], for a session whose plans will run on other machines. It leaves out the rules that
/// [`place`] applies there, because what they make cannot be encoded.
pub fn install_unplaced(engine: &Engine, builder: SessionStateBuilder) -> SessionStateBuilder {
    let (mut builder, local) = (engine.install(builder), local_rules(engine));
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| local.iter().all(|local| local.name() != rule.name()));
    builder
}

/// Suits a decoded plan to this machine: chooses between its CPU and GPUs, and the reader for vectors in Parquet.
///
/// `config` has the settings of the session that planned it. The first call on a machine with a GPU may block for two
/// seconds, to calibrate it.
pub fn place(
    engine: &Engine,
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    engine.apply(&PredictOptions::of(config));
    local_rules(engine).iter().try_fold(plan, |plan, rule| rule.optimize(plan, config))
}

/// The methods for the kinds of function that this extension has none of, which both codec traits have.
macro_rules! leave_other_functions {
    () => {
        $crate::proto::leave_other_functions!(AggregateUDF, try_encode_udaf, try_decode_udaf);
        $crate::proto::leave_other_functions!(WindowUDF, try_encode_udwf, try_decode_udwf);
        $crate::proto::leave_other_functions!(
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
use leave_other_functions;
