//! The flag by which Ctrl-C or SIGTERM reaches a running job.

use tokio::sync::watch;

use crate::error::{Error, Result};
use crate::workers::GRACE;

#[derive(Clone, Default)]
pub struct Cancellation(watch::Sender<bool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    /// Cancels, and gives the guarded work some time to be dropped.
    pub async fn cancel_and_wait(&self) {
        self.cancel();
        let _ = tokio::time::timeout(GRACE, self.0.closed()).await;
    }

    pub fn check(&self) -> Result<()> {
        if *self.0.borrow() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs `work`, and drops it at the first point where it yields after a cancellation.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut flag = self.0.subscribe();
        tokio::select! {
            biased;
            _ = flag.wait_for(|cancelled| *cancelled) => Err(Error::Cancelled),
            result = work => result,
        }
    }
}
