//! Runs [sqllogictest](https://crates.io/crates/sqllogictest) files, as `dfpredict test` does. It needs the feature
//! `testing`.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_predict::testing::Tests;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! datafusion_predict::register(&ctx)?;
//! let report = Tests::new().run(&ctx, "examples/models.slt").await?;
//! assert!(report.failures.is_empty(), "{}", report.failures.join("\n"));
//! # Ok(()) }
//! ```

mod cells;
mod connection;
mod script;

use std::path::Path;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{config_datafusion_err, config_err};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use sqllogictest::{
    Control, DefaultColumnType, MakeConnection, QueryExpect, Runner, SortMode, TestErrorKind,
};

use self::connection::{Connection, Exchange};
use self::script::Script;
use crate::Session;
use crate::forward::forward_async;

type Record = sqllogictest::Record<DefaultColumnType>;

/// Deeper than this, a file is taken to include itself.
const MOST_INCLUDES: usize = 16;

/// What runs the SQL of a test file.
#[async_trait]
pub trait Database: Send + Sync {
    /// The rows of one record's SQL.
    async fn rows(&self, sql: &str) -> Result<Vec<RecordBatch>>;
}

impl Database for SessionContext {
    forward_async!(rows<'a>(sql: &'a str) -> Result<Vec<RecordBatch>> = rows_in_context, for SessionContext);
}

impl Database for Session {
    forward_async!(rows<'a>(sql: &'a str) -> Result<Vec<RecordBatch>> = rows_in_session, for Session);
}

async fn rows_in_context(context: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    context.sql(sql).await?.collect().await
}

async fn rows_in_session(session: &Session, sql: &str) -> Result<Vec<RecordBatch>> {
    session.sql(sql).await?.collect().await
}

/// How to run test files.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tests {
    tolerance: f64,
    completes: bool,
}

/// What became of the statements and queries of one file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many did what the file expects.
    pub passed: usize,
    /// How many had their results written into the file.
    pub completed: usize,
    /// For each of the others: the file, the line, and the difference or the error.
    pub failures: Vec<String>,
}

impl Tests {
    /// The default [tolerance](Self::tolerance).
    pub const TOLERANCE: f64 = 1e-5;

    /// Compares results, and changes no file.
    pub fn new() -> Self {
        Self { tolerance: Self::TOLERANCE, completes: false }
    }

    /// A float passes if it is within `tolerance` of the expected one, or within that share of it if that is more.
    /// Every other type must be exact.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Whether to write a query's results into the file where they are missing or differ. An error is still a failure,
    /// and a file with a failure is left as it was.
    pub fn complete(self, completes: bool) -> Self {
        Self { completes, ..self }
    }

    /// Runs a file's records in order, and goes on after a failure. It is an error if the file cannot be read, parsed
    /// or written, or has nothing to run.
    pub async fn run(&self, database: &dyn Database, file: impl AsRef<Path>) -> Result<Report> {
        let (file, exchange) = (file.as_ref(), &Mutex::default());
        let runner = Runner::new(move || std::future::ready(Ok(Connection { database, exchange })));
        let mut run = Run {
            tests: *self,
            runner,
            exchange,
            report: Report::default(),
            sort_mode: None,
            has_halted: false,
        };
        let script = run.file(file, 0).await?;
        let mut report = run.report;
        if !report.failures.is_empty() {
            report.completed = 0;
        } else if report.completed > 0 {
            script
                .save()
                .map_err(|cause| config_datafusion_err!("cannot write {}: {cause}", file.display()))?;
        } else if report.passed == 0 {
            return config_err!("{} has no statement or query to run", file.display());
        }
        Ok(report)
    }
}

impl Default for Tests {
    fn default() -> Self {
        Self::new()
    }
}

struct Run<'a, M: MakeConnection<Conn = Connection<'a>>> {
    tests: Tests,
    runner: Runner<Connection<'a>, M>,
    exchange: &'a Mutex<Exchange>,
    report: Report,
    /// Of a query that names none.
    sort_mode: Option<SortMode>,
    has_halted: bool,
}

impl<'a, M: MakeConnection<Conn = Connection<'a>>> Run<'a, M> {
    /// Gives the file, with any results that were completed. An included file is never completed, because other files
    /// may include it too.
    async fn file(&mut self, file: &Path, depth: usize) -> Result<Script> {
        if depth > MOST_INCLUDES {
            return config_err!("{} includes itself", file.display());
        }
        let mut script = Script::read(file)?;
        for record in script.records()? {
            match record {
                _ if self.has_halted => break,
                Record::Halt { .. } => self.has_halted = true,
                Record::Include { filename, loc } => {
                    if let Err(cause) = Box::pin(self.file(&file.with_file_name(filename), depth + 1)).await {
                        self.report.failures.push(format!("{loc}: {}", cause.message()));
                        self.has_halted = true;
                    }
                }
                _ => self.record(record, (self.tests.completes && depth == 0).then_some(&mut script)).await,
            }
        }
        Ok(script)
    }

    async fn record(&mut self, record: Record, to_complete: Option<&mut Script>) {
        let sort_mode = match &record {
            Record::Control(Control::SortMode(mode)) => self.sort_mode.replace(*mode),
            Record::Query { expected: QueryExpect::Results { sort_mode, .. }, .. } => {
                sort_mode.or(self.sort_mode)
            }
            _ => None,
        };
        let in_order = matches!(sort_mode, None | Some(SortMode::NoSort));
        *self.exchange.lock() = Exchange::before(&record);
        let outcome = self.runner.run_async(record).await;
        let exchange = self.exchange.lock();
        let Err(failure) = outcome else { return self.report.passed += usize::from(exchange.has_run) };
        let place = failure.location();
        match (failure.kind(), to_complete) {
            (TestErrorKind::QueryResultMismatch { expected, actual, .. }, _)
                if exchange.floats.agree(&expected, &actual, in_order, self.tests.tolerance) =>
            {
                self.report.passed += 1;
            }
            (TestErrorKind::QueryResultMismatch { actual, .. }, Some(script)) => {
                match script.complete(place.line() as usize, &actual) {
                    Ok(()) => self.report.completed += 1,
                    Err(reason) => self.report.failures.push(format!("{place}: {reason}")),
                }
            }
            (kind, _) => self.report.failures.push(format!("{place}: {kind}")),
        }
    }
}
