//! The line that a terminal shows while a long statement runs.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_predict::Download;
use indicatif::{HumanBytes, HumanCount, ProgressBar};

/// The line appears once nothing has been printed for this long.
const DELAY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Progress {
    enabled: bool,
    output_is_file: bool,
    statement: Mutex<Option<Statement>>,
}

#[derive(Debug)]
struct Statement {
    started: Instant,
    /// `None` while something is being printed.
    silent_since: Option<Instant>,
    plans: Vec<Arc<dyn ExecutionPlan>>,
    /// How far the file of a model that is arriving has come.
    download: Option<String>,
    spinner: Option<Spinner>,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        let enabled = wanted && io::stderr().is_terminal();
        Self { enabled, output_is_file: output_is_file(), statement: Mutex::new(None) }
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn start(&self) {
        let started = Instant::now();
        let statement = Statement {
            started,
            silent_since: Some(started),
            plans: Vec::new(),
            download: None,
            spinner: None,
        };
        *self.statement() = self.enabled.then_some(statement);
    }

    pub fn stop(&self) {
        *self.statement() = None;
    }

    pub fn downloading(&self, Download { url, bytes, total_bytes, .. }: Download) {
        if let Some(statement) = &mut *self.statement() {
            let name = url.rsplit('/').next().unwrap_or(url);
            let total = total_bytes.map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            let is_under_way = total_bytes != Some(bytes);
            statement.download =
                is_under_way.then(|| format!("downloading {name}: {}{total}", HumanBytes(bytes)));
        }
    }

    pub fn tick(&self) {
        let Some(statement) = &mut *self.statement() else { return };
        if statement.silent_since.is_none_or(|since| since.elapsed() < DELAY) {
            return;
        }
        let seconds = statement.started.elapsed().as_secs_f64();
        let message = match (statement.plans.iter().map(rows_read).sum(), &statement.download) {
            (0, None) => format!("{seconds:.1} s"),
            (0, Some(download)) => format!("{seconds:.1} s, {download}"),
            (rows, _) => format!("{seconds:.1} s, {} rows read", HumanCount(rows)),
        };
        let spinner = statement.spinner.get_or_insert_with(|| Spinner(ProgressBar::new_spinner()));
        spinner.0.set_message(message);
        spinner.0.tick();
    }

    /// Keeps the line off the terminal for as long as the result lives.
    pub fn pause(&self) -> Pause<'_> {
        if let Some(statement) = &mut *self.statement() {
            statement.silent_since = None;
            statement.spinner = None;
        }
        Pause(self)
    }

    /// Pauses unless standard output is a file. A pipe may well end on this terminal, as with `| less`.
    pub fn pause_for_output(&self) -> Option<Pause<'_>> {
        (!self.output_is_file).then(|| self.pause())
    }

    fn statement(&self) -> MutexGuard<'_, Option<Statement>> {
        self.statement.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Pause<'a>(&'a Progress);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if let Some(statement) = &mut *self.0.statement() {
            statement.silent_since = Some(Instant::now());
        }
    }
}

#[derive(Debug)]
struct Spinner(ProgressBar);

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Hands every physical plan, unchanged, to the progress line. It is a rule because `CREATE TABLE AS`
/// plans and runs its query inside DataFusion, where the shell would not otherwise see it.
#[derive(Debug)]
pub struct PlanWatcher(pub Arc<Progress>);

impl PhysicalOptimizerRule for PlanWatcher {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _config: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if let Some(statement) = &mut *self.0.statement() {
            statement.plans.push(Arc::clone(&plan));
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "watch_progress"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn rows_read(plan: &Arc<dyn ExecutionPlan>) -> u64 {
    let (mut rows, mut pending) = (0, vec![plan]);
    while let Some(node) = pending.pop() {
        let children = node.children();
        if children.is_empty() {
            rows += node.metrics().and_then(|metrics| metrics.output_rows()).unwrap_or(0) as u64;
        }
        pending.extend(children);
    }
    rows
}

#[cfg(unix)]
fn output_is_file() -> bool {
    use std::fs::File;
    use std::os::fd::AsFd;

    let descriptor = io::stdout().as_fd().try_clone_to_owned();
    descriptor.and_then(|descriptor| File::from(descriptor).metadata()).is_ok_and(|found| found.is_file())
}

#[cfg(not(unix))]
fn output_is_file() -> bool {
    !io::stdout().is_terminal()
}
