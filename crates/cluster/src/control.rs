//! The port on which an executor is told to cancel tasks.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpc;
use ballista_core::serde::protobuf::{
    CancelTasksParams, CancelTasksResult, LaunchMultiTaskParams, LaunchMultiTaskResult, LaunchTaskParams,
    LaunchTaskResult, RemoveJobDataParams, RemoveJobDataResult, StopExecutorParams, StopExecutorResult,
};
use futures::future::{AbortHandle, AbortRegistration};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::{Request, Response, Status};

/// A job, a stage and a task.
pub(crate) type TaskId = (String, usize, usize);

/// The tasks that an executor has taken and not finished.
#[derive(Clone, Debug, Default)]
pub(crate) struct Running {
    tasks: Arc<Mutex<HashMap<TaskId, Cancellation>>>,
    ended: Arc<Notify>,
}

#[derive(Debug)]
struct Cancellation {
    handle: AbortHandle,
    /// Until the task starts. It may be cancelled before that, while its models load.
    registration: Option<AbortRegistration>,
}

impl Default for Cancellation {
    fn default() -> Self {
        let (handle, registration) = AbortHandle::new_pair();
        Self { handle, registration: Some(registration) }
    }
}

impl Running {
    /// Runs `work`, or gives `None` once the task is cancelled.
    pub async fn unless_cancelled<T>(&self, task: &TaskId, work: impl Future<Output = T>) -> Option<T> {
        let registration = self.tasks.lock().entry(task.clone()).or_default().registration.take()?;
        let outcome = futures::future::Abortable::new(work, registration).await;
        self.tasks.lock().remove(task);
        self.ended.notify_one();
        outcome.ok()
    }

    /// Waits for a task to end.
    pub async fn next_end(&self) {
        self.ended.notified().await;
    }
}

type Answer<T> = Result<Response<T>, Status>;

fn by_polling<T>() -> Answer<T> {
    Err(Status::unimplemented("this executor polls for its work"))
}

#[async_trait]
impl ExecutorGrpc for Running {
    async fn cancel_tasks(&self, request: Request<CancelTasksParams>) -> Answer<CancelTasksResult> {
        for task in request.into_inner().task_infos {
            let id = (task.job_id, task.stage_id as usize, task.task_id as usize);
            self.tasks.lock().entry(id).or_default().handle.abort();
        }
        Ok(Response::new(CancelTasksResult { cancelled: true }))
    }

    /// The scheduler sends this to an executor that it took for dead. One that is alive joins again with its next poll.
    async fn stop_executor(&self, _: Request<StopExecutorParams>) -> Answer<StopExecutorResult> {
        self.tasks.lock().values().for_each(|task| task.handle.abort());
        Ok(Response::new(StopExecutorResult {}))
    }

    async fn launch_task(&self, _: Request<LaunchTaskParams>) -> Answer<LaunchTaskResult> {
        by_polling()
    }

    async fn launch_multi_task(&self, _: Request<LaunchMultiTaskParams>) -> Answer<LaunchMultiTaskResult> {
        by_polling()
    }

    async fn remove_job_data(&self, _: Request<RemoveJobDataParams>) -> Answer<RemoveJobDataResult> {
        by_polling()
    }
}
