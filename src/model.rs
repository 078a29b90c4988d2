//! A loaded model that scores batches with no planning.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion_predict_runtime::{self as runtime, Device, ModelSpec};
use parking_lot::RwLock;

use crate::boundary::{self, Argument};
use crate::error::{InFunction, Problem, refuse};
use crate::functions::{Reading, as_called, results_of};
use crate::threads::off_thread;
use crate::{Engine, PredictOptions};

/// One version of a model, from [`Engine::model`](crate::Engine::model). It is cheap to clone, and any number of
/// threads may use it at once.
///
/// ```
/// use datafusion::prelude::SessionContext;
/// use datafusion_predict::Engine;
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// let model = Engine::new().model("models/iris.safetensors").await?;
/// let flowers = SessionContext::new().read_parquet("models/data/iris.parquet", Default::default()).await?;
/// for batch in flowers.collect().await? {
///     assert_eq!(model.predict(&batch)?["predicted_label"].len(), batch.num_rows());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    model: Arc<runtime::Model>,
    results: Vec<Reading>,
    schema: SchemaRef,
    /// The columns of the last batch, and where the features were among them.
    binding: RwLock<Option<(Fields, Arc<[usize]>)>>,
}

impl Model {
    /// What its errors start with.
    pub(crate) const NAME: &str = "predict";

    pub(crate) fn new(spec: &ModelSpec, model: Arc<runtime::Model>) -> Result<Self, Problem> {
        if matches!(spec.device, Some(Device::Cuda(_))) {
            refuse!(Options, "a Model scores on the CPU; leave out device=, or score in a query");
        }
        let model = as_called(Reading::Outputs, spec, 1, &model, &PredictOptions::default())?;
        let (mut results, mut fields) = (Vec::new(), Vec::new());
        for (reading, name) in results_of(model.name(), model.signature()) {
            fields.push(Field::new(name, reading.result_type(model.name(), model.signature())?, true));
            results.push(reading);
        }
        Ok(Self(Arc::new(Shared {
            model,
            results,
            schema: Arc::new(Schema::new(fields)),
            binding: RwLock::default(),
        })))
    }

    /// The results for each row of `batch`, computed on the calling thread.
    ///
    /// It binds columns to features by name, and gives the columns that `predict_table` would add.
    pub fn predict(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.score(batch).in_function(Self::NAME)
    }

    /// The columns of the results.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    /// The hash of the model's files, as `#version=` takes it.
    pub fn version(&self) -> &str {
        self.0.model.version()
    }

    fn score(&self, batch: &RecordBatch) -> Result<RecordBatch, Problem> {
        let (Shared { model, results, schema, .. }, fields) = (&*self.0, batch.schema_ref().fields());
        let positions = self.positions(fields)?;
        let argument =
            |&at: &usize| Argument { name: fields[at].name(), value: Arc::clone(batch.column(at)).into() };
        let features: Vec<Argument> = positions.iter().map(argument).collect();
        boundary::check_named_widths(model.name(), model.signature(), &features)?;
        let outputs = boundary::score_distinct(model, features, batch.num_rows(), false)?;
        let columns = results.iter().map(|reading| reading.read(model.signature(), &outputs));
        Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?)
    }

    fn positions(&self, fields: &Fields) -> Result<Arc<[usize]>, Problem> {
        if let Some((_, positions)) = self.0.binding.read().as_ref().filter(|(known, _)| known == fields) {
            return Ok(Arc::clone(positions));
        }
        let positions: Arc<[usize]> =
            boundary::bind_fields(self.0.model.name(), self.0.model.signature(), "the batch", fields)?.into();
        *self.0.binding.write() = Some((fields.clone(), Arc::clone(&positions)));
        Ok(positions)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.model.fmt(f)
    }
}

impl Engine {
    /// The current version of a model, which scores batches with no planning. `model` is written as in SQL.
    pub async fn model(&self, model: &str) -> Result<Model> {
        let (spec, cache) = (
            Reading::Outputs.model_argument(Some(&model.into())).in_function(Model::NAME)?,
            self.cache().clone(),
        );
        let load = move || cache.current(&spec).map(|model| Model::new(&spec, model));
        off_thread(load).await.in_function(Model::NAME)?.in_function(Model::NAME)
    }
}
