//! One query's way along the planned route, as Python sees it.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::proto::physical_extension_codec::FFI_PhysicalExtensionCodec;
use datafusion_ffi::query_planner::FFI_QueryPlanner;
use datafusion_ffi::table_provider::FFI_TableProvider;
use futures::stream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::engine::Engine;
use crate::parking::Parking;
use crate::planner::Planner;
use crate::root::Plan;
use crate::{PredictError, raise};

type Capsule<'py> = PyResult<Bound<'py, PyCapsule>>;

/// A planner, its two codecs, and then the planned query as a table, by the host's protocols for each.
#[pyclass(frozen, module = "datafusion_predict._native")]
pub struct Planning(Arc<Parking>);

#[pymethods]
impl Planning {
    #[new]
    fn new(engine: &Engine) -> Self {
        Self(Arc::new(Parking::new(Arc::clone(&engine.0))))
    }

    /// Whether the host has the plan. Until then, nothing of the query has run.
    fn has_arrived(&self) -> bool {
        self.0.arrived().is_some()
    }

    fn close(&self) {
        self.0.clear();
    }

    fn __datafusion_logical_extension_codec__<'py>(&self, session: &Bound<'py, PyAny>) -> Capsule<'py> {
        PyCapsule::new_with_value(session.py(), self.logical(), c"datafusion_logical_extension_codec")
    }

    fn __datafusion_physical_extension_codec__<'py>(&self, session: &Bound<'py, PyAny>) -> Capsule<'py> {
        PyCapsule::new_with_value(session.py(), self.physical(), c"datafusion_physical_extension_codec")
    }

    fn __datafusion_query_planner__<'py>(&self, session: &Bound<'py, PyAny>) -> Capsule<'py> {
        let planner = Arc::new(Planner(Arc::clone(&self.0.guest)));
        let planner = FFI_QueryPlanner::new_with_ffi_codecs(planner, self.logical(), self.physical());
        PyCapsule::new_with_value(session.py(), planner, c"datafusion_query_planner")
    }

    fn __datafusion_table_provider__<'py>(&self, session: &Bound<'py, PyAny>) -> Capsule<'py> {
        let plan = self.0.arrived().ok_or_else(|| PredictError::new_err("no query has been planned"))?;
        let partition =
            |index| Arc::new(Partition { plan: Arc::clone(&plan), schema: plan.schema(), index }) as _;
        let partitions = (0..plan.output_partitioning().partition_count()).map(partition).collect();
        let table = Arc::new(StreamingTable::try_new(plan.schema(), partitions).map_err(raise)?);
        let runtime = Some(self.0.guest.runtime.clone());
        let table = FFI_TableProvider::new_with_ffi_codec(table, false, runtime, self.logical());
        PyCapsule::new_with_value(session.py(), table, c"datafusion_table_provider")
    }
}

impl Planning {
    fn logical(&self) -> FFI_LogicalExtensionCodec {
        let guest = &self.0.guest;
        FFI_LogicalExtensionCodec::new(
            Arc::clone(&self.0) as _,
            Some(guest.runtime.clone()),
            guest.task_contexts(),
        )
    }

    fn physical(&self) -> FFI_PhysicalExtensionCodec {
        let guest = &self.0.guest;
        FFI_PhysicalExtensionCodec::new(
            Arc::clone(&self.0) as _,
            Some(guest.runtime.clone()),
            guest.task_contexts(),
        )
    }
}

#[derive(Debug)]
struct Partition {
    plan: Plan,
    schema: SchemaRef,
    index: usize,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.plan.execute(self.index, context).unwrap_or_else(|error| {
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::iter([Err(error)])))
        })
    }
}
