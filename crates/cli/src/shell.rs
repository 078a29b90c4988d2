//! Owns the engine and the threads, and runs jobs so that Ctrl-C always gets an answer.
//!
//! Planning may block on a model file, and reading or printing on a pipe. So a job runs on a thread of its
//! own, while the main thread watches for the signal and draws the progress line.

use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use datafusion_predict::{Engine, Session};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::{signal, time};

use crate::args::Cli;
use crate::completion::Completion;
use crate::error::{Error, Result};
use crate::format::PrintOptions;
use crate::logger;
use crate::progress::Progress;
use crate::runner::Runner;
use crate::termination::Termination;
use crate::variables::Variables;
use crate::workers::{GRACE, STACK_BYTES, Workers, cannot_start};

const TICK: Duration = Duration::from_millis(100);

pub struct Shell {
    pub options: PrintOptions,
    variables: Variables,
    progress: Arc<Progress>,
    // Fields drop in this order, so that the engine outlives every plan and task that uses it.
    termination: Termination,
    session: Session,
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
        let watcher = progress.activity.clone();
        let engine =
            cli.engine(cli.stores()).on_download(move |download| watcher.downloading(download)).build()?;
        let session = cli.session().build(&engine)?;
        if progress.is_enabled() {
            progress.activity.watch(&session);
        }
        #[cfg(feature = "cluster")]
        if let Some(scheduler) = &args.cluster {
            let connect = datafusion_predict_cluster::connect_with(
                session.context(),
                &engine,
                scheduler,
                cli.secret()?,
            );
            workers.handle.block_on(connect)?;
        }

        let termination = Termination::watch(session.clone()).map_err(cannot_start)?;
        let options = PrintOptions { format: args.format, max_rows: args.maxrows, quiet: args.quiet };
        Ok(Self {
            options,
            variables: cli.variables(),
            progress,
            termination,
            session,
            workers,
            supervisor,
            _engine: engine,
        })
    }

    pub fn completion(&self) -> Completion {
        let (session, variables, runtime) =
            (self.session.clone(), self.variables.clone(), self.workers.handle.clone());
        Completion { session, variables, runtime, earlier: String::new() }
    }

    /// Runs `job` until it ends or the user presses Ctrl-C.
    pub fn run(&self, job: impl FnOnce(&Runner) -> Result<()> + Send + 'static) -> Result<()> {
        let cancellation = self.termination.next_job();
        let runner = Runner {
            session: self.session.clone(),
            variables: self.variables.clone(),
            runtime: self.workers.handle.clone(),
            options: self.options,
            progress: Arc::clone(&self.progress),
            cancellation: cancellation.clone(),
        };
        let result = self.supervisor.block_on(async {
            let mut finished = pin!(on_new_thread(move || job(&runner)));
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
        self.termination.yield_if_terminating();
        result
    }
}

/// Leaves no staged file and no spill file behind, unless the user presses Ctrl-C again.
impl Drop for Shell {
    fn drop(&mut self) {
        self.supervisor.block_on(async {
            tokio::select! {
                () = self.session.clone().close() => {}
                () = interrupt() => {}
            }
        });
    }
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
