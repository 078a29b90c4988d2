//! Runs the files in `sqllogictests/`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use super::session::{Outcome, Session, cells};

/// The `.slt` files in a folder of `sqllogictests/`. There is at least one.
pub fn files(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new("sqllogictests").join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "slt")).collect();
    files.sort();
    assert!(!files.is_empty(), "no tests in sqllogictests/{folder}");
    files
}

/// Runs a file, and gives `check` each query that succeeds.
pub async fn run_file(path: &Path, session: &Arc<Session>, check: fn(&str, &Outcome)) {
    let mut runner = Runner::new(|| async { Ok(Database { session: Arc::clone(session), check }) });
    let mut failures = String::new();
    for record in sqllogictest::parse_file(path).unwrap() {
        if let Err(error) = runner.run_async(record).await {
            failures += &format!("{}\n", error.display(false));
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

struct Database {
    session: Arc<Session>,
    check: fn(&str, &Outcome),
}

#[async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let outcome = self.session.try_run(sql).await?;
        (self.check)(sql, &outcome);
        let mut rows = cells(&outcome.batches);
        if sql.starts_with("EXPLAIN") {
            rows = rows.last().unwrap()[1].lines().map(|line| vec![steady(line)]).collect();
        }
        let folder = self.session.expand("$TMP");
        rows.iter_mut().flatten().for_each(|cell| *cell = cell.replace(&folder, "$TMP"));
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; outcome.plan.schema().fields().len()], rows })
    }

    async fn shutdown(&mut self) {}
}

/// A line of a plan, without what differs between machines: paths, hashes and times.
fn steady(line: &str) -> String {
    let line = line.trim();
    let (operator, details) = line.split_once(": ").unwrap_or((line, ""));
    if ["DataSourceExec", "AggregateExec"].contains(&operator) || details.is_empty() {
        return operator.to_owned();
    }
    let without_time = |detail: &str| match detail.split_once("_cost=") {
        Some((side, _)) => format!("{side}_cost"),
        None => detail.to_owned(),
    };
    format!("{operator}: {}", details.split(", ").map(without_time).collect::<Vec<_>>().join(", "))
}
