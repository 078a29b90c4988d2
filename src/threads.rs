//! Keeps blocking work off the threads that run queries.

use datafusion_predict_runtime::{Error, ErrorKind, Result};

/// Runs `work` on one of tokio's blocking threads, if there is a runtime.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => {
            runtime.spawn_blocking(work).await.map_err(|e| Error::new(ErrorKind::Internal, e.to_string()))?
        }
        Err(_) => work(),
    }
}
