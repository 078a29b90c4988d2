//! Runs the files in `sqllogictests/`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion_predict::testing::{Database, Tests};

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
    let report = Tests::new().tolerance(0.0).run(&Watched { session, check }, path).await.unwrap();
    assert!(report.failures.is_empty(), "{}", report.failures.join("\n"));
}

struct Watched<'a> {
    session: &'a Session,
    check: fn(&str, &Outcome),
}

#[async_trait]
impl Database for Watched<'_> {
    async fn rows(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        let outcome = self.session.try_run(sql).await?;
        (self.check)(sql, &outcome);
        let (mut lines, folder) = (outcome.rows(), self.session.expand("$TMP"));
        if sql.starts_with("EXPLAIN") {
            lines = cells(&outcome.batches).last().unwrap()[1].lines().map(steady).collect();
        } else if !lines.iter().any(|line| line.contains(&folder)) {
            return Ok(outcome.batches);
        }
        let lines = StringArray::from_iter_values(lines.iter().map(|line| line.replace(&folder, "$TMP")));
        Ok(vec![RecordBatch::try_from_iter([("line", Arc::new(lines) as _)])?])
    }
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
