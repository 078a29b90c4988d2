//! Ends the shell tidily when it is told to terminate, whether a statement is running or not.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use datafusion_predict::Session;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::cancel::Cancellation;

/// Watches for SIGTERM until it is dropped, on a thread that no query can keep busy.
pub struct Termination {
    /// Of the latest job. The watcher holds the lock from a signal until the process exits.
    job: Arc<Mutex<Cancellation>>,
    watcher: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Termination {
    pub fn watch(session: Session) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let signal = runtime.block_on(async { next_signal() })?;
        let (job, (stop, stopped)) = (Arc::<Mutex<Cancellation>>::default(), oneshot::channel());
        let latest = Arc::clone(&job);
        let watch = move || {
            let number = runtime.block_on(async {
                tokio::select! {
                    number = signal => Some(number),
                    _ = stopped => None,
                }
            });
            let Some(number) = number else { return };
            let job = latest.lock().unwrap_or_else(PoisonError::into_inner);
            runtime.block_on(async {
                job.cancel_and_wait().await;
                session.close().await;
            });
            // As shells report a signal.
            std::process::exit(128 + number);
        };
        let thread = thread::Builder::new().name("termination".to_owned()).spawn(watch)?;
        Ok(Self { job, watcher: Some((stop, thread)) })
    }

    /// The flag by which the job that is about to start is cancelled.
    pub fn next_job(&self) -> Cancellation {
        let mut job = self.job.lock().unwrap_or_else(PoisonError::into_inner);
        *job = Cancellation::default();
        job.clone()
    }

    /// Never returns after a signal, so that the watcher chooses the exit code.
    pub fn yield_if_terminating(&self) {
        drop(self.job.lock());
    }
}

impl Drop for Termination {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.watcher.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Takes the signals over now, and gives the number of the first that comes.
#[cfg(unix)]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        terminate.recv().await;
        SignalKind::terminate().as_raw_value()
    })
}

#[cfg(not(unix))]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    Ok(std::future::pending())
}
