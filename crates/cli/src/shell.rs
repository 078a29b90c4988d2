//! Owns the engine and the threads, and runs jobs so that Ctrl-C always gets an answer.
//!
//! Planning may block on a model file, and reading or printing on a pipe. So a job runs on a thread of its
//! own, while the main thread watches for the signal and draws the progress line.

use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::{Engine, Stores};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::{signal, time};

use crate::args::Cli;
use crate::cancel::Cancellation;
use crate::error::{Error, Result};
use crate::format::PrintOptions;
use crate::logger;
use crate::progress::{PlanWatcher, Progress};
use crate::session::Session;
use crate::workers::{GRACE, STACK_BYTES, Workers, cannot_start};

const TICK: Duration = Duration::from_millis(100);

pub struct Shell {
    pub options: PrintOptions,
    progress: Arc<Progress>,
    // Fields drop in this order, so that the engine outlives every plan and task that uses it.
    context: SessionContext,
    workers: Workers,
    /// Apart from the workers, which a query may keep too busy to notice a signal.
    supervisor: Runtime,
    _engine: Engine,
}

impl Shell {
    pub fn new(cli: &Cli) -> Result<Self> {
        let args = &cli.shell;
        let progress = Arc::new(Progress::new(!args.quiet));
        logger::install(Arc::clone(&progress));

        let workers = Workers::start()?;
        let supervisor = Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let stores = cli.stores();
        let context = new_context(args.memory_limit, stores.clone(), &progress)?;
        let watcher = Arc::clone(&progress);
        let engine = cli.engine(stores).on_download(move |download| watcher.downloading(download)).build()?;
        engine.register(&context)?;
        #[cfg(feature = "cluster")]
        if let Some(scheduler) = &args.cluster {
            workers.handle.block_on(datafusion_predict_cluster::connect(&context, &engine, scheduler))?;
        }

        let options = PrintOptions { format: args.format, max_rows: args.maxrows, quiet: args.quiet };
        Ok(Self { options, progress, context, workers, supervisor, _engine: engine })
    }

    /// Runs `job` until it ends or the user presses Ctrl-C.
    pub fn run(&self, job: impl FnOnce(&Session) -> Result<()> + Send + 'static) -> Result<()> {
        let cancellation = Cancellation::default();
        let session = Session {
            context: self.context.clone(),
            runtime: self.workers.handle.clone(),
            options: self.options,
            progress: Arc::clone(&self.progress),
            cancellation: cancellation.clone(),
        };
        let result = self.supervisor.block_on(async {
            let mut finished = pin!(on_new_thread(move || job(&session)));
            let mut interrupted = pin!(interrupt());
            loop {
                tokio::select! {
                    // In this order, the signal handler is in place before the job starts.
                    biased;
                    () = &mut interrupted => break,
                    result = &mut finished => return result,
                    () = time::sleep(TICK) => self.progress.tick(),
                }
            }
            cancellation.cancel();
            let _ = time::timeout(GRACE, finished).await;
            Err(Error::Cancelled)
        });
        self.progress.stop();
        result
    }
}

fn new_context(
    memory_limit: Option<usize>,
    stores: Stores,
    progress: &Arc<Progress>,
) -> Result<SessionContext> {
    let mut environment = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(stores));
    if let Some(bytes) = memory_limit {
        environment = environment.with_memory_limit(bytes, 1.0);
    }
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(SessionConfig::from_env()?.with_information_schema(true))
        .with_runtime_env(environment.build_arc()?);
    if progress.is_enabled() {
        state = state.with_physical_optimizer_rule(Arc::new(PlanWatcher(Arc::clone(progress))));
    }
    Ok(SessionContext::new_with_state(state.build()).enable_url_table())
}

async fn interrupt() {
    if signal::ctrl_c().await.is_err() {
        // With no handler, the signal keeps its default action of ending the process.
        std::future::pending().await
    }
}

/// Not `spawn_blocking`: dropping a runtime waits for those threads, and this one may never return.
async fn on_new_thread(job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, receiver) = oneshot::channel();
    let builder = thread::Builder::new().name("statements".to_owned()).stack_size(STACK_BYTES);
    builder.spawn(move || drop(sender.send(job()))).map_err(cannot_start)?;
    receiver.await.unwrap_or_else(|_| Err(Error::Failed("the statement hit a bug; see above".to_owned())))
}
