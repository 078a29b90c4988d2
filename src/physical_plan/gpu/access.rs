//! One partition's way to a GPU.

use std::future::poll_fn;

use datafusion::execution::TaskContext;
use datafusion_predict_runtime::gpu::{Gpu, Job, Output, Scope};
use datafusion_predict_runtime::{Error, ErrorKind};

use crate::{Engine, PredictOptions};

pub(in crate::physical_plan) struct Access {
    engine: Engine,
    options: PredictOptions,
    wanted: Option<usize>,
    partition: usize,
    /// Opened for the first job. A failure stands for the whole partition, because each attempt is slow.
    device: Option<Result<(Gpu, Scope), Error>>,
}

impl Access {
    pub fn new(engine: &Engine, wanted: Option<usize>, partition: usize, context: &TaskContext) -> Self {
        let options = PredictOptions::of(context.session_config().options());
        Self { engine: engine.clone(), options, wanted, partition, device: None }
    }

    pub async fn open(&mut self) -> Result<&mut (Gpu, Scope), Error> {
        let device = match &mut self.device {
            Some(device) => device,
            unopened => {
                let gpu = self.engine.open_gpu(self.wanted, self.partition, &self.options).await;
                let device = gpu.and_then(|gpu| gpu.scope().map(|scope| (gpu, scope)));
                // Smaller jobs would not help a card that is too full to be opened.
                unopened.insert(device.map_err(|error| Error::new(ErrorKind::Device, error.to_string())))
            }
        };
        device.as_mut().map_err(|error| error.clone())
    }

    /// Whether some query holds memory that it will give back.
    pub fn memory_is_lent(&self) -> bool {
        matches!(&self.device, Some(Ok((gpu, _))) if gpu.usage().query_bytes > 0)
    }
}

/// The task sleeps until the job is done.
pub(in crate::physical_plan) async fn finish<E: From<Error>>(job: Result<Job, E>) -> Result<Output, E> {
    let mut job = job?;
    poll_fn(|context| job.poll_done(context)).await;
    Ok(job.finish()?)
}
