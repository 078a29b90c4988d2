//! The thread that makes an engine's requests. Planning is synchronous, so it waits for them there.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use datafusion_predict_runtime::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::time::{sleep, timeout};

use super::failure::failed;

/// When a request is sent again beside those that have no answer yet, in milliseconds from the first.
const REPEATS: [u64; 16] =
    [0, 200, 400, 400, 800, 800, 800, 800, 1600, 1600, 1600, 1600, 3200, 3200, 3200, 3200];

/// How far the download of one of a model's files has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file.
    pub url: &'a str,
    /// What has arrived.
    pub bytes: u64,
    /// The size of the file, if the server has said.
    pub total_bytes: Option<u64>,
}

pub(crate) type Observer = Box<dyn Fn(Download) + Send + Sync>;

pub(crate) struct Io {
    runtime: OnceLock<std::io::Result<Runtime>>,
    patience: Duration,
    observer: Option<Observer>,
}

impl Io {
    pub fn new(patience: Duration, observer: Option<Observer>) -> Self {
        Self { runtime: OnceLock::new(), patience, observer }
    }

    pub(super) fn report(&self, url: &str, bytes: u64, total_bytes: Option<u64>) {
        if let Some(observer) = &self.observer {
            observer(Download { url, bytes, total_bytes });
        }
    }

    /// Blocks until `work`, which has timeouts of its own, has ended.
    pub(super) fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let start =
            || Builder::new_multi_thread().worker_threads(1).thread_name("predict-io").enable_all().build();
        let runtime = self.runtime.get_or_init(start).as_ref();
        let runtime = runtime.map_err(|cause| failed(format_args!("cannot start a thread: {cause}")))?;
        let (sender, receiver) = mpsc::sync_channel(1);
        runtime.spawn(async move { sender.send(work.await) });
        receiver.recv().map_err(|_| failed("the request could not be made"))?
    }

    /// Blocks until `work` has ended, or has taken too long.
    pub(super) fn wait_bounded<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let patience = self.patience;
        let late =
            move |_| failed(format_args!("the download timed out: the store was silent for {patience:?}"));
        self.wait(async move { timeout(patience, work).await.map_err(late)? })
    }

    /// Blocks until one `request` has an answer.
    ///
    /// A store's idle connection belongs to the runtime that opened it. If that is a current-thread runtime and
    /// this call blocks it, a request that picks the connection hangs. So there, requests are repeated until one
    /// opens a connection of its own.
    pub(super) fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let blocks_caller =
            Handle::try_current().is_ok_and(|caller| caller.runtime_flavor() == RuntimeFlavor::CurrentThread);
        if !blocks_caller {
            return self.wait_bounded(request());
        }
        let later = |(delay, request)| async move {
            sleep(Duration::from_millis(delay)).await;
            F::into_future(request).await
        };
        let mut requests: FuturesUnordered<_> =
            REPEATS.map(|delay| (delay, request())).map(later).into_iter().collect();
        self.wait_bounded(async move {
            requests.next().await.unwrap_or_else(|| Err(failed("no request was made")))
        })
    }
}

impl Drop for Io {
    /// Dropping a runtime waits for its threads, which is not allowed in async code.
    fn drop(&mut self) {
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
