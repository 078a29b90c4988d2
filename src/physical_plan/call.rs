//! One run of a model, or one distance, that has been lifted out of an expression.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_predict_runtime::{Device, Metric, Model, ModelPart, Precision};

use super::listed;
use super::pace::Pace;
use super::slices::{Slices, useful_threads};
use crate::boundary::{self, Argument, Counts};
use crate::error::InFunction;
use crate::functions::{Reading, metric_name};
use crate::plans::{ExprRef, batch_bytes, rows_per_batch};

/// `EXPLAIN` cuts an argument to this many characters, because a query vector can fill pages.
const SHOWN_CHARACTERS: usize = 60;

/// The metric for the texts that a model has cut short.
pub(super) const TRUNCATED_TEXTS: &str = "truncated_texts";

/// Appends one column to its input for each of `outputs`.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub function: Function,
    pub arguments: Vec<ExprRef>,
    /// A distance has one, read as a value.
    pub outputs: Vec<(Reading, FieldRef)>,
    /// The call's own `#device=`, or else the session's setting.
    pub device: Device,
    /// A `LIMIT` above may be met by this many rows, so the call does not wait for more.
    pub wanted_rows: usize,
    /// Whether a row that a model cannot score gets NULL, and not an error.
    pub is_lenient: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Function {
    /// All of a model, or some of its sections.
    Model(Arc<Model>, Arc<ModelPart>),
    Distance(Metric),
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Model(_, a), Self::Model(_, b)) => Arc::ptr_eq(a, b),
            (Self::Distance(a), Self::Distance(b)) => a == b,
            _ => false,
        }
    }
}

impl Call {
    /// The SQL function that errors are reported under.
    pub fn name(&self) -> &'static str {
        match self.function {
            Function::Model(..) => self.outputs[0].0.name(),
            Function::Distance(metric) => metric_name(metric),
        }
    }

    pub fn output_schema(&self, input: &Schema) -> SchemaRef {
        let fields = input.fields().iter().chain(self.outputs.iter().map(|(_, field)| field));
        Arc::new(Schema::new_with_metadata(fields.cloned().collect::<Vec<_>>(), input.metadata().clone()))
    }

    /// How many threads [`on_cpu`](Self::on_cpu) can keep busy with `rows` rows, if `idle` of `all` have no other work.
    pub fn cpu_threads(&self, rows: usize, all: usize, idle: usize) -> Result<usize> {
        Ok(match &self.function {
            Function::Model(_, part) => {
                useful_threads(&part.on_cpu().in_function(self.name())?.needs(), rows, all, idle)
            }
            Function::Distance(_) => 1,
        })
    }

    /// Counters for [`on_cpu`](Self::on_cpu), among the `metrics` if the model has anything to count.
    pub fn counts(&self, metrics: &ExecutionPlanMetricsSet, partition: usize) -> Counts {
        let Function::Model(_, part) = &self.function else { return Counts::default() };
        let counter = |name, is_shown: bool| {
            if is_shown { MetricBuilder::new(metrics).counter(name, partition) } else { Count::new() }
        };
        Counts {
            unknown_categories: counter("unknown_categories", part.graph().lists_categories()),
            truncated_texts: counter(TRUNCATED_TEXTS, part.graph().tokenizes()),
        }
    }

    /// If it chooses a model for each row, how many rows give each of those enough to be efficient.
    pub fn rows_to_divide(&self) -> Option<usize> {
        let Function::Model(model, part) = &self.function else { return None };
        part.graph().switch().map(|_| model.cpu_needs().tile_rows)
    }

    /// The most rows that [`on_cpu`](Self::on_cpu) should be given at once.
    pub fn most_rows(&self) -> usize {
        match &self.function {
            Function::Model(_, part) => rows_per_batch(part.output_bytes()),
            Function::Distance(_) => usize::MAX,
        }
    }

    /// The arenas and the outputs that [`on_cpu`](Self::on_cpu) holds for `batch`.
    pub fn cpu_bytes(&self, batch: &RecordBatch, threads: usize) -> Result<usize> {
        let Function::Model(_, part) = &self.function else { return Ok(batch.num_rows() * size_of::<f64>()) };
        let executable = part.on_cpu().in_function(self.name())?;
        let arena = if executable.reads_texts() {
            let bytes = self.arguments.iter().map(|text| longest_text(text, batch)).sum::<Result<usize>>()?;
            executable.arena_bytes_for_texts(bytes)
        } else {
            executable.needs().arena_bytes
        };
        // A model for each row holds its features in another order.
        let copies = if part.graph().switch().is_some() { batch_bytes(batch) } else { 0 };
        Ok(threads * arena + copies + batch.num_rows() * part.output_bytes())
    }

    /// `batch` with the outputs appended, under `schema`.
    pub async fn on_cpu(
        &self,
        batch: RecordBatch,
        schema: SchemaRef,
        threads: usize,
        pace: &mut Pace,
        counts: Counts,
    ) -> Result<RecordBatch> {
        let evaluate = |argument: &ExprRef| Ok((argument_name(argument), argument.evaluate(&batch)?));
        let arguments = pace.timed(|| self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>())?;

        let (_, mut columns, rows) = batch.into_parts();
        match &self.function {
            Function::Model(model, part) => {
                let slices = Slices {
                    function: self.name(),
                    model: Arc::clone(model),
                    part: Arc::clone(part),
                    arguments,
                    rows,
                    is_lenient: self.is_lenient,
                    counts,
                };
                let outputs = slices.score(threads, pace).await?;
                for (reading, _) in &self.outputs {
                    let column = pace.timed(|| reading.read(model.signature(), &outputs));
                    columns.push(column.in_function(reading.name())?);
                }
            }
            &Function::Distance(metric) => {
                pace.yield_if_due().await;
                let [a, b] =
                    [0, 1].map(|at| Argument { name: &arguments[at].0, value: arguments[at].1.clone() });
                let distances = pace.timed(|| boundary::distances(metric, &a, &b, rows));
                columns.push(Arc::new(distances.in_function(self.name())?));
            }
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// The bytes in the longest text that `argument` gives for `batch`.
fn longest_text(argument: &ExprRef, batch: &RecordBatch) -> Result<usize> {
    let texts = argument.evaluate(batch)?.into_array(batch.num_rows())?;
    // What is not text is reported when it is scored.
    let lengths = length(&texts).and_then(|lengths| cast(&lengths, &DataType::UInt64));
    Ok(lengths.ok().and_then(|lengths| max(lengths.as_primitive::<UInt64Type>())).unwrap_or(0) as usize)
}

fn argument_name(argument: &ExprRef) -> String {
    match argument.downcast_ref::<Column>() {
        Some(column) => column.name().to_owned(),
        // Errors do not name a constant.
        None if argument.children().is_empty() => String::new(),
        None => fmt_sql(argument.as_ref()).to_string(),
    }
}

/// An expression, cut short if it is long.
pub(super) fn shown(expr: &ExprRef) -> String {
    let text = expr.to_string();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

impl Call {
    /// What `EXPLAIN` shows of the CPU's matrix products, if they may round: each kernel, and how many layers it runs.
    pub(super) fn kernels(&self) -> Option<String> {
        let Function::Model(_, part) = &self.function else { return None };
        let executable = (part.precision() != Precision::F32).then(|| part.on_cpu())?.ok()?;
        let kernels =
            executable.product_kernels().into_iter().map(|(kernel, layers)| format!("{kernel} x{layers}"));
        Some(format!("kernels=[{}]", listed(kernels)))
    }

    /// What `EXPLAIN` shows.
    pub(super) fn details(&self) -> Vec<String> {
        let arguments = listed(self.arguments.iter().map(shown));
        let Function::Model(model, part) = &self.function else {
            return vec![format!("distance={}({arguments}) as {}", self.name(), self.outputs[0].1.name())];
        };
        let mut details = vec![format!("model={}", model.name())];
        details.extend(model.specialized_to().map(|kept| format!("specialized=[{kept}]")));
        details.extend((!Arc::ptr_eq(part, model.whole())).then(|| format!("steps=[{part}]")));
        let outputs = self.outputs.iter().map(|(reading, field)| format!("{reading} as {}", field.name()));
        details.extend([format!("features=[{arguments}]"), format!("outputs=[{}]", listed(outputs))]);
        details
    }
}
