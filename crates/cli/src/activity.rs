//! How far the running statement has come.

use std::sync::Arc;
use std::time::Instant;

use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_predict::{Download, Session};
use indicatif::{HumanBytes, HumanCount};
use parking_lot::Mutex;

/// Follows one statement at a time. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Activity(Arc<Mutex<Option<Statement>>>);

#[derive(Debug)]
struct Statement {
    started: Instant,
    plans: Vec<Arc<dyn ExecutionPlan>>,
    /// How much has arrived of the file of a model.
    download: Option<String>,
}

impl Activity {
    /// Makes `session` report its plans here.
    pub fn watch(&self, session: &Session) {
        let state = SessionStateBuilder::new_from_existing(session.context().state());
        *session.context().state_ref().write() =
            state.with_physical_optimizer_rule(Arc::new(self.clone())).build();
    }

    /// Begins to follow a statement.
    pub fn start(&self) {
        *self.0.lock() = Some(Statement { started: Instant::now(), plans: Vec::new(), download: None });
    }

    /// Lets go of the statement's plans.
    pub fn stop(&self) {
        *self.0.lock() = None;
    }

    /// Takes an engine's report of a download.
    pub fn downloading(&self, Download { url, bytes, total_bytes, .. }: Download) {
        if let Some(statement) = &mut *self.0.lock() {
            let name = url.rsplit('/').next().unwrap_or(url);
            let total = total_bytes.map(|total| format!(" of {}", HumanBytes(total))).unwrap_or_default();
            let is_under_way = total_bytes != Some(bytes);
            statement.download =
                is_under_way.then(|| format!("downloading {name}: {}{total}", HumanBytes(bytes)));
        }
    }

    /// The time so far, and the rows read or the download. `None` between statements.
    pub fn message(&self) -> Option<String> {
        let statement = self.0.lock();
        let Statement { started, plans, download } = statement.as_ref()?;
        let seconds = started.elapsed().as_secs_f64();
        Some(match (plans.iter().map(rows_read).sum(), download) {
            (0, None) => format!("{seconds:.1} s"),
            (0, Some(download)) => format!("{seconds:.1} s, {download}"),
            (rows, _) => format!("{seconds:.1} s, {} rows read", HumanCount(rows)),
        })
    }
}

/// Notes every physical plan, and changes none. It is a rule because `CREATE TABLE AS` plans and runs its query inside
/// DataFusion, where the plan could not otherwise be seen.
impl PhysicalOptimizerRule for Activity {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _config: &ConfigOptions,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if let Some(statement) = &mut *self.0.lock() {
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
