//! One partition's way to a GPU.

use datafusion::execution::TaskContext;
use datafusion_predict_runtime::Error;
use datafusion_predict_runtime::cuda::{Gpu, Job, Output, Scope};
use tokio::task::yield_now;

use crate::{Engine, PredictOptions};

pub(in crate::physical_plan) struct Access {
    engine: Engine,
    options: PredictOptions,
    wanted: Option<usize>,
    partition: usize,
    /// Opened for the first job, and for the next one again if that failed.
    device: Option<(Gpu, Scope)>,
}

impl Access {
    pub fn new(engine: &Engine, wanted: Option<usize>, partition: usize, context: &TaskContext) -> Self {
        let options = PredictOptions::of(context.session_config().options());
        Self { engine: engine.clone(), options, wanted, partition, device: None }
    }

    pub async fn open(&mut self) -> Result<&mut (Gpu, Scope), Error> {
        Ok(match &mut self.device {
            Some(device) => device,
            unopened => {
                let gpu = self.engine.open_gpu(self.wanted, self.partition, &self.options).await?;
                let scope = gpu.scope()?;
                unopened.insert((gpu, scope))
            }
        })
    }

    /// Whether some query holds memory that it will give back.
    pub fn memory_is_lent(&self) -> bool {
        self.device.as_ref().is_some_and(|(gpu, _)| gpu.usage().query_bytes > 0)
    }
}

/// Lets other tasks run until the job is done.
pub(in crate::physical_plan) async fn finish<E: From<Error>>(job: Result<Job, E>) -> Result<Output, E> {
    let job = job?;
    while !job.is_done()? {
        yield_now().await;
    }
    Ok(job.finish()?)
}
