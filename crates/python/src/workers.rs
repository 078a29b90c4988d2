//! The threads on which queries run, and how Python waits for them.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use dfpredict::Activity;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};

use crate::{PredictError, raise, warnings};

/// How often a waiting thread lets Python handle a signal.
const TICK: Duration = Duration::from_millis(50);
/// Progress is first shown after this long, and then this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// How long cancelled work gets to stop before it is left to finish in the background.
const GRACE: Duration = Duration::from_millis(500);
/// DataFusion recurses over expressions and plans. Untouched stack costs address space only.
const STACK_BYTES: usize = 64 << 20;

/// The process's runtime. A forked child has none of its parent's threads, and so starts its own.
pub fn runtime() -> Result<Handle> {
    static RUNTIME: Mutex<Option<(u32, Handle)>> = Mutex::new(None);
    let (mut known, process) = (RUNTIME.lock(), std::process::id());
    if let Some((_, runtime)) = known.as_ref().filter(|(owner, _)| *owner == process) {
        return Ok(runtime.clone());
    }
    let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(|cause| exec_datafusion_err!("cannot start a thread: {cause}"))?;
    Ok(known.insert((process, Box::leak(Box::new(runtime)).handle().clone())).1.clone())
}

/// A Python function that redraws the line of progress, if there is one.
pub type Show<'py> = Option<Bound<'py, PyAny>>;

/// Runs `work` without the interpreter's lock, and then gives its warnings. Ctrl-C drops it.
pub fn wait<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    wait_ticking(py, work, || Ok(()))
}

/// As [`wait`], and hands `show` what `activity` knows of the progress.
pub fn wait_showing<T: Send + 'static>(
    py: Python,
    activity: &Activity,
    show: Show,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let Some(show) = show else { return wait(py, work) };
    activity.start();
    let mut shown = Instant::now();
    let outcome = wait_ticking(py, work, || {
        if shown.elapsed() >= PROGRESS_INTERVAL {
            shown = Instant::now();
            show.call1((activity.message().unwrap_or_default(),))?;
        }
        Ok(())
    });
    activity.stop();
    outcome
}

fn wait_ticking<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
    mut tick: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::sync_channel(1);
    let task = runtime().map_err(raise)?.spawn(async move { sender.send(work.await) });
    let mut receive = |limit| {
        let receiver = &mut receiver;
        py.detach(move || receiver.recv_timeout(limit))
    };
    let outcome = loop {
        match receive(TICK) {
            Ok(outcome) => break outcome.map_err(raise),
            Err(RecvTimeoutError::Disconnected) => {
                break Err(PredictError::new_err("the statement hit a bug; see above"));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Err(interruption) = py.check_signals().and_then(|()| tick()) {
            task.abort();
            let _ = receive(GRACE);
            return Err(interruption);
        }
    };
    warnings::give(py).and(outcome)
}
