//! `dfpredict test`, which runs sqllogictest files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use clap::Args;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use datafusion_predict::testing::{Database, Report, Tests};
use datafusion_predict::{Engine, Session};

use crate::args::Cli;
use crate::error::{Error, Result};
use crate::logger;
use crate::progress::Progress;
use crate::script::Source;
use crate::text::shown;
use crate::variables::Variables;
use crate::workers::Workers;

#[derive(Args)]
pub struct TestArgs {
    /// The sqllogictest files; each runs in a new session
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Write the results of queries into the files where they are missing or differ
    #[arg(long)]
    complete: bool,

    /// Where models and distances run: auto, cpu, cuda or cuda:N. Work meant for a GPU may not fall back to the CPU
    #[arg(long, default_value = "auto")]
    device: String,

    /// How far a float may be from the expected one; above 1, what share of it
    #[arg(long, default_value_t = Tests::TOLERANCE, value_parser = parse_tolerance)]
    tolerance: f64,
}

/// Runs `scripts` and then a file in one session, for each file.
pub fn run(cli: &Cli, args: &TestArgs, scripts: &[Source]) -> Result<()> {
    logger::install(Arc::new(Progress::new(false)));
    let (workers, engine) = (Workers::start()?, cli.engine(cli.stores()).build()?);
    let mut failed_files = 0;
    for file in &args.files {
        let database = Scripted { session: session(cli, args, &engine)?, variables: cli.variables() };
        let execute = |sql: &str| Ok(workers.handle.block_on(database.rows(sql)).map(drop)?);
        let prepared = scripts.iter().try_for_each(|script| script.run(&database.variables, &execute));
        let tests = Tests::new().tolerance(args.tolerance).complete(args.complete);
        let outcome = prepared.map(|()| workers.handle.block_on(tests.run(&database, file)));
        workers.handle.block_on(database.session.close());
        let outcome = outcome?;
        failed_files += usize::from(!outcome.as_ref().is_ok_and(|report| report.failures.is_empty()));
        let text = match outcome {
            Ok(report) => describe(file, &report),
            Err(DataFusionError::Configuration(message)) => message,
            Err(other) => return Err(other.into()),
        };
        // The exit code must tell of the other files even if nobody is reading.
        let _ = writeln!(io::stdout(), "{}", shown(text.trim_end()));
    }
    match failed_files {
        0 => Ok(()),
        count => Err(Error::Failed(format!("{count} of {} files failed", args.files.len()))),
    }
}

fn session(cli: &Cli, args: &TestArgs, engine: &Engine) -> datafusion::error::Result<Session> {
    let session = cli.session().build(engine)?;
    let state = session.context().state_ref();
    let mut state = state.write();
    let settings = state.config_mut().options_mut();
    settings.set("predict.device", &args.device)?;
    if args.device.to_ascii_lowercase().contains("cuda") {
        settings.set("predict.gpu_fallback", "false")?;
    }
    Ok(session)
}

/// A session whose statements may use the variables.
struct Scripted {
    session: Session,
    variables: Variables,
}

#[async_trait]
impl Database for Scripted {
    async fn rows(&self, sql: &str) -> datafusion::error::Result<Vec<RecordBatch>> {
        self.variables.sql(&self.session, sql).await?.collect().await
    }
}

fn describe(file: &Path, Report { passed, completed, failures, .. }: &Report) -> String {
    let others =
        [(*completed, "completed"), (failures.len(), "failed")].into_iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    let failures: String = failures.iter().map(|failure| format!("{}\n\n", failure.trim_end())).collect();
    format!("{failures}{}: {passed} passed{others}", file.display())
}

fn parse_tolerance(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|tolerance| (0.0..f64::INFINITY).contains(tolerance))
        .ok_or("expected a number such as 1e-4, or 0")
}
