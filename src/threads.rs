//! Keeps blocking work off the threads that run queries.

use datafusion_predict_runtime::{Error, ErrorKind, Result};

/// Each load may hold a whole file in memory beside its model.
pub(crate) const LOADS_AT_ONCE: usize = 4;

/// Runs `work` on one of tokio's blocking threads, if there is a runtime.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // So that the span of a load has the caller's for its parent.
    let (span, subscriber) = (tracing::Span::current(), tracing::dispatcher::get_default(Clone::clone));
    let work = move || tracing::dispatcher::with_default(&subscriber, || span.in_scope(work));
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => {
            runtime.spawn_blocking(work).await.map_err(|e| Error::new(ErrorKind::Internal, e.to_string()))?
        }
        Err(_) => work(),
    }
}
