//! The aggregates that evaluate a classifier of two classes: `roc_auc` and `log_loss`.

mod accumulator;
mod examples;
mod log_loss;
mod roc_auc;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, Signature, Volatility,
};

use self::accumulator::Tallies;
use self::examples::Example;
use self::log_loss::Losses;
use self::roc_auc::Scores;
use crate::error::{InFunction, Problem};

/// What an aggregate keeps of one group's rows.
trait Tally: Debug + Default + Send + Sync + 'static {
    const NAME: &str;

    fn add(&mut self, example: Example) -> Result<(), Problem>;

    /// The columns of a partial result, with one row for each group.
    fn states(groups: &[Self]) -> Vec<ArrayRef>;

    /// Adds one row of such columns.
    fn merge(&mut self, states: &[ArrayRef], row: usize);

    fn result(&mut self) -> Option<f64>;

    fn heap_bytes(&self) -> usize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    RocAuc,
    LogLoss,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Evaluation {
    kind: Kind,
    signature: Signature,
}

impl Evaluation {
    pub fn roc_auc() -> Arc<AggregateUDF> {
        Self::function(Kind::RocAuc)
    }

    pub fn log_loss() -> Arc<AggregateUDF> {
        Self::function(Kind::LogLoss)
    }

    fn function(kind: Kind) -> Arc<AggregateUDF> {
        Arc::new(Self { kind, signature: Signature::any(2, Volatility::Immutable) }.into())
    }
}

impl AggregateUDFImpl for Evaluation {
    fn name(&self) -> &str {
        match self.kind {
            Kind::RocAuc => Scores::NAME,
            Kind::LogLoss => Losses::NAME,
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        examples::check_score_type(&types[1]).in_function(self.name())?;
        Ok(DataType::Float64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let states = match self.kind {
            Kind::RocAuc => Scores::states(&[]),
            Kind::LogLoss => Losses::states(&[]),
        };
        let field = |(position, state): (usize, &ArrayRef)| {
            let name = format_state_name(arguments.name, &position.to_string());
            Arc::new(Field::new(name, state.data_type().clone(), true))
        };
        Ok(states.iter().enumerate().map(field).collect())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.kind {
            Kind::RocAuc => Box::new(Tallies::<Scores>::new(&arguments, 1)?),
            Kind::LogLoss => Box::new(Tallies::<Losses>::new(&arguments, 1)?),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match self.kind {
            Kind::RocAuc => Box::new(Tallies::<Scores>::new(&arguments, 0)?),
            Kind::LogLoss => Box::new(Tallies::<Losses>::new(&arguments, 0)?),
        })
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(match self.kind {
            Kind::RocAuc => &roc_auc::DOCUMENTATION,
            Kind::LogLoss => &log_loss::DOCUMENTATION,
        })
    }
}
