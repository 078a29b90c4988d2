//! A session that runs every statement from its text on.

mod builder;
mod external;
mod files;
mod indexes;
mod models;
mod parameters;
mod replace;
mod syntax;
mod vectors;
mod write;

use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement as Command};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;

pub use self::builder::SessionBuilder;
use self::parameters::Parameters;
use self::write::Writes;
use crate::Engine;
use crate::upstream::bare_from::EveryColumn;
use crate::upstream::prepared::Prepared;
use crate::upstream::{counted_sets, row_changes};

/// Runs SQL as the `dfpredict` shell does. Clones share one session.
///
/// It is a [`SessionContext`] with the extension registered, and adds what needs control of a whole statement:
///
/// - A quoted path or URL is a table, whose files are listed afresh for each query.
/// - `read_text(location)` is a table of text files.
/// - `CREATE INDEX` and `DROP INDEX` keep a vector index beside a table of Parquet files.
/// - Models are loaded without blocking the runtime.
/// - `COPY`, `INSERT` into files and `CREATE OR REPLACE` change nothing unless they succeed.
/// - DataFusion's known wrong answers are prevented in every query, and not only in those that call a model.
///
/// ```
/// use datafusion_predict::{Engine, Session};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// let session = Session::new(&Engine::new())?;
/// let sql = "SELECT id, predict_label($model, features) FROM 'models/data/iris.parquet' WHERE id < $rows";
/// let parameters = [("model", "models/iris.safetensors".into()), ("rows", 5.into())];
/// assert_eq!(session.sql_with(sql, parameters).await?.count().await?, 5);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Session {
    context: SessionContext,
    prepared: Arc<Prepared>,
    writes: Writes,
}

impl Session {
    /// A session with the default settings. It reads tables from the engine's [stores](crate::EngineBuilder).
    pub fn new(engine: &Engine) -> Result<Self> {
        Self::builder().build(engine)
    }

    /// Sets up a session with other settings, or a memory limit.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// The context, with which to register tables and functions.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs the statements in `sql`, and returns the result of the last.
    ///
    /// A query runs when its result is read. Any other statement, such as `COPY`, has run when this returns.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        self.sql_with(sql, None::<(String, ScalarValue)>).await
    }

    /// As [`sql`](Self::sql), with a value for each `$name`. A value is never read as SQL.
    ///
    /// A string stands wherever a string literal can, so it may also be a model's location or a path.
    pub async fn sql_with(
        &self,
        sql: &str,
        parameters: impl IntoIterator<Item = (impl Into<String>, ScalarValue)>,
    ) -> Result<DataFrame> {
        let parameters = parameters.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let options = Arc::clone(self.context.state_ref().read().config_options());
        let mut result: Option<DataFrame> = None;
        for statement in syntax::parse(sql, &parameters, &options)? {
            if let Some(earlier) = result {
                earlier.collect().await?;
            }
            result = Some(Box::pin(self.run(statement, &parameters, self.context.state())).await?);
        }
        result.map_or_else(|| self.no_result(), Ok)
    }

    /// Waits until no write is running, and each one that was dropped has been cleaned up.
    pub async fn finish_writes(&self) {
        self.writes.settled().await;
    }

    /// [Finishes the writes](Self::finish_writes), and removes the spill files. Call it before the process exits, after
    /// dropping any queries that are still running.
    pub async fn close(self) {
        self.finish_writes().await;
        for folder in self.context.runtime_env().disk_manager.temp_dir_paths() {
            // A cancelled task that has not stopped yet would keep it until after the process has gone, and may add a file.
            while std::fs::remove_dir_all(&folder)
                .is_err_and(|cause| cause.kind() == ErrorKind::DirectoryNotEmpty)
            {}
        }
    }

    async fn run(
        &self,
        mut statement: Statement,
        parameters: &Parameters,
        mut state: SessionState,
    ) -> Result<DataFrame> {
        if let Statement::Statement(statement) = &statement
            && indexes::is_about_index(statement)
        {
            return indexes::run(statement, state).await.and_then(|()| self.no_result());
        }
        syntax::change(&mut statement, &mut EveryColumn);
        let to_prepare = syntax::prepared_by(&statement);
        if to_prepare.is_none() {
            parameters::bind(&mut statement, parameters, &mut state)?;
        }
        syntax::change(&mut statement, &mut syntax::InputsAsQueries);
        syntax::change(&mut statement, &mut syntax::NameSubqueries);
        syntax::change(&mut statement, &mut syntax::LimitsAsNumbers);
        let names = syntax::Names::in_statement(&statement);
        // Held, so that planning finds them even if the cache has no room.
        let _models = models::load(&names.models, &state).await?;
        files::add_to_catalog(names.quoted_tables, &mut state).await;
        let plan = state.statement_to_plan(statement).await;
        let plan = plan.map_err(|error| models::explain_missing_label(error, &names.models, &state))?;
        match (counted_sets::numbering_copies(plan)?, to_prepare) {
            (LogicalPlan::Statement(Command::Prepare(planned)), Some((body, has_types))) => {
                self.prepared.prepare(planned, body, has_types, &state).and_then(|()| self.no_result())
            }
            (LogicalPlan::Statement(Command::Deallocate(statement)), _) => {
                self.prepared.deallocate(&statement.name).and_then(|()| self.no_result())
            }
            (LogicalPlan::Statement(Command::Execute(statement)), _) => {
                let (body, arguments) = self.prepared.execute(statement, &mut state)?;
                Box::pin(self.run(body, &arguments, state)).await
            }
            (plan, _) => self.execute(plan).await,
        }
    }

    async fn execute(&self, plan: LogicalPlan) -> Result<DataFrame> {
        match plan {
            LogicalPlan::Ddl(
                statement @ (DdlStatement::CreateMemoryTable(_) | DdlStatement::CreateExternalTable(_)),
            ) => replace::create_table(&self.context, statement).await.and_then(|()| self.no_result()),
            _ if row_changes::is_in(&plan) => {
                self.context.read_batches(row_changes::run(plan, self.context.state()).await?)
            }
            LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => {
                let count = self.context.execute_logical_plan(plan).await?.collect().await?;
                self.context.read_batches(count)
            }
            _ => self.context.execute_logical_plan(plan).await,
        }
    }

    fn no_result(&self) -> Result<DataFrame> {
        Ok(DataFrame::new(self.context.state(), LogicalPlan::default()))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
