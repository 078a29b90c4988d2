//! The threads on which queries run.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, Result};

/// How long cancelled work gets to stop before it is left to finish, silently, in the background.
pub const GRACE: Duration = Duration::from_millis(500);
/// DataFusion recurses over expressions and plans. Untouched stack costs address space only.
pub const STACK_BYTES: usize = 64 << 20;

pub fn cannot_start(cause: io::Error) -> Error {
    Error::failed("cannot start a thread", cause)
}

/// The runtime on which partitions execute. Dropping it waits only briefly for cancelled tasks.
pub struct Workers {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Workers {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
        let runtime = runtime.map_err(cannot_start)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(GRACE);
        }
    }
}
