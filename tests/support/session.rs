//! A context with the extension, and ways to look at what a query did.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::{Engine, EngineBuilder};
use tempfile::TempDir;

use super::fixtures;

/// In its SQL, `$TMP` is a folder that holds [`fixtures::models`].
pub struct Session {
    pub ctx: SessionContext,
    pub engine: Engine,
    pub folder: TempDir,
}

/// A query that has run.
pub struct Outcome {
    pub plan: Arc<dyn ExecutionPlan>,
    pub batches: Vec<RecordBatch>,
}

impl Session {
    /// With two partitions whatever the machine, and a profile of its own.
    pub async fn on(device: &str) -> Self {
        Self::with(device, |engine, _| engine).await
    }

    /// With an engine that `setup` changes, given the folder.
    pub async fn with(device: &str, setup: impl FnOnce(EngineBuilder, &Path) -> EngineBuilder) -> Self {
        let folder = fixtures::models();
        let engine = setup(Engine::builder(), folder.path())
            .profile_path(folder.path().join("profile.json"))
            .build()
            .unwrap();
        let config = SessionConfig::new().with_target_partitions(2).with_information_schema(true);
        let ctx = SessionContext::new_with_config(config).enable_url_table();
        engine.register(&ctx).unwrap();
        let session = Self { ctx, engine, folder };
        session.set("predict.device", device).await;
        session
    }

    pub async fn set(&self, key: &str, value: impl std::fmt::Display) {
        self.run(&format!("SET {key} = '{value}'")).await;
    }

    pub fn expand(&self, sql: &str) -> String {
        sql.replace("$TMP", self.folder.path().to_str().unwrap())
    }

    pub async fn plan(&self, sql: &str) -> Result<Arc<dyn ExecutionPlan>> {
        self.ctx.sql(&self.expand(sql)).await?.create_physical_plan().await
    }

    pub async fn try_run(&self, sql: &str) -> Result<Outcome> {
        let plan = self.plan(sql).await?;
        Ok(Outcome { batches: collect(Arc::clone(&plan), self.ctx.task_ctx()).await?, plan })
    }

    pub async fn run(&self, sql: &str) -> Outcome {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}\nfailed: {error}"))
    }

    /// The rows, each with spaces between its values.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.run(sql).await.rows()
    }

    pub async fn number(&self, sql: &str) -> usize {
        self.rows(sql).await[0].parse().unwrap()
    }

    pub async fn error(&self, sql: &str) -> String {
        self.try_run(sql).await.err().unwrap_or_else(|| panic!("{sql} succeeded")).to_string()
    }

    pub async fn assert_error(&self, sql: &str, expected: &str) {
        let message = self.error(sql).await;
        assert!(message.contains(expected), "{sql}\nexpected {expected:?} in: {message}");
    }
}

impl Outcome {
    pub fn rows(&self) -> Vec<String> {
        cells(&self.batches).iter().map(|row| row.join(" ")).collect()
    }

    /// The plan's operators, from the top down.
    pub fn operators(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        let (mut all, mut next) = (vec![&self.plan], 0);
        while let Some(&node) = all.get(next) {
            all.extend(node.children());
            next += 1;
        }
        all
    }

    pub fn count(&self, operator: &str) -> usize {
        self.operators().iter().filter(|node| node.name() == operator).count()
    }

    /// The total of a metric over all operators.
    pub fn metric(&self, name: &str) -> usize {
        let of = |node: &Arc<dyn ExecutionPlan>| Some(node.metrics()?.sum_by_name(name)?.as_usize());
        self.operators().into_iter().filter_map(of).sum()
    }

    pub fn explained(&self) -> String {
        displayable(self.plan.as_ref()).indent(true).to_string()
    }
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let rows_of = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap());
        let columns: Vec<ArrayFormatter> = columns.collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        (0..batch.num_rows()).map(row).collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows_of).collect()
}
