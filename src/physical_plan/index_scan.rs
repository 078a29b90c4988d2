//! `IndexScanExec`: a scan that gives only the rows that an index takes for the nearest.
//!
//! The plan above it measures and ranks those rows as it would all rows, so giving too many is never wrong.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};
use datafusion_predict_runtime::index::{Reach, Target};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::{batch_of, write_operator};
use crate::index::{IndexedTable, Lookup, Selection, WideVectors};
use crate::plans::{ExprRef, Plan};

#[derive(Clone)]
pub(crate) struct IndexScanExec {
    table: Arc<IndexedTable>,
    pub target: Target,
    /// Whether a row at a NULL distance may rank before others.
    pub with_nulls: bool,
    wanted: Wanted,
    /// Which of the table scan's columns it gives.
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Clone)]
enum Wanted {
    /// The rows near a constant vector.
    Near(ExprRef),
    /// Every row, until the join above chooses some for its queries.
    All,
    Chosen(Selection),
}

fn properties(schema: SchemaRef) -> Arc<PlanProperties> {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(1));
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

impl IndexScanExec {
    /// `schema` is that of the table's scan. With no `query`, it is for a join.
    pub fn new(
        table: IndexedTable,
        schema: SchemaRef,
        target: Target,
        with_nulls: bool,
        query: Option<ExprRef>,
    ) -> Self {
        Self {
            table: Arc::new(table),
            target,
            with_nulls,
            wanted: query.map_or(Wanted::All, Wanted::Near),
            columns: (0..schema.fields().len()).collect(),
            properties: properties(schema),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The same, with only these of its columns.
    pub fn narrowed(&self, columns: &[usize]) -> Result<Self> {
        let properties = properties(Arc::new(self.schema().project(columns)?));
        Ok(Self { columns: columns.iter().map(|&at| self.columns[at]).collect(), properties, ..self.clone() })
    }

    /// The scan from which a join's `input` comes, if it waits for that join's queries.
    pub fn for_join(input: &Plan) -> Option<&Self> {
        match (input.downcast_ref::<Self>(), &input.children()[..]) {
            (Some(scan), _) => matches!(scan.wanted, Wanted::All).then_some(scan),
            (None, &[below]) => Self::for_join(below),
            _ => None,
        }
    }

    pub(super) async fn lookup(&self, context: Arc<TaskContext>) -> Result<Arc<Lookup>> {
        Lookup::open(Arc::clone(&self.table), context, &self.metrics).await
    }

    /// The same, which gives these rows. The two share their metrics.
    pub(super) fn giving(&self, rows: Selection) -> Plan {
        Arc::new(Self { wanted: Wanted::Chosen(rows), ..self.clone() })
    }

    async fn batches(self, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let query = match &self.wanted {
            Wanted::Chosen(rows) => return rows.read(&self.columns, &self.schema()),
            Wanted::All => {
                return Selection::first(&self.lookup(context).await?, None)
                    .read(&self.columns, &self.schema());
            }
            Wanted::Near(query) => {
                query.evaluate(&batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?)?.into_array(1)?
            }
        };
        let lookup = self.lookup(context).await?;
        // If it is no vector, the distance above says so in its own words.
        let found = match WideVectors::new(&query) {
            Ok(query) => lookup.candidates(self.target, self.with_nulls, &query, &[0]).await?,
            Err(_) => None,
        };
        let rows = Selection::first(
            &lookup,
            found.filter(|found| found.1 != [Reach::Undefined]).map(|found| found.0),
        );
        let candidates = rows.read(&self.columns, &self.schema())?;
        let rest = async move {
            match lookup.has_failed() {
                true => rows.next(None).read(&self.columns, &self.schema()),
                false => Ok(stream::empty().boxed()),
            }
        };
        Ok(candidates.chain(stream::once(rest).try_flatten()).boxed())
    }
}

impl fmt::Debug for IndexScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for IndexScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (Target { k, recall, .. }, [covered, stale]) = (self.target, self.table.file_counts());
        let details = [
            format!("index={}", self.table.index.name),
            format!("k={k}"),
            format!("recall={recall}"),
            format!("indexed_files={covered}"),
            format!("stale_files={stale}"),
        ];
        let filter = self.table.condition.iter().map(|condition| format!("filter=[{condition}]"));
        write_operator(f, format, self, details.into_iter().chain(filter))
    }
}

impl ExecutionPlan for IndexScanExec {
    fn name(&self) -> &str {
        "IndexScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&ExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let query = if let Wanted::Near(query) = &self.wanted { Some(query) } else { None };
        apply_expression_roots(self.table.condition.iter().chain(query), f)
    }

    /// So that `auto` keeps the few rows on the CPU.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.target.k))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let batches = stream::once(self.clone().batches(context)).try_flatten();
        let counted = batches.inspect_ok(move |batch| baseline.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}
