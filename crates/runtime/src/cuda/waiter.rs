//! The thread of each open device, which sleeps on events so that no task has to poll them.
//!
//! It owns nothing of the driver's, so it need not be joined: it ends by itself once its device is dropped.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::driver::Event;
use super::pool::Pool;
use crate::base::{Result, error};

/// This often, the thread frees what belongs to dropped tables and models. Nothing tells it of those.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Waiter {
    requests: Sender<Weak<Awaited>>,
    /// The thread uses it only under this lock, and it is taken away when the device is dropped.
    pool: Arc<Mutex<Option<Arc<Pool>>>>,
}

impl Waiter {
    pub fn start(pool: &Arc<Pool>) -> Result<Self> {
        let (requests, received) = mpsc::channel::<Weak<Awaited>>();
        let pool = Arc::new(Mutex::new(Some(Arc::clone(pool))));
        let shared = Arc::clone(&pool);
        let serve = move || {
            let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
            loop {
                match received.recv_timeout(next_sweep.saturating_duration_since(Instant::now())) {
                    Ok(request) => request.upgrade().iter().for_each(|awaited| awaited.wait_and_wake()),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if Instant::now() >= next_sweep {
                    shared.lock().iter().for_each(|pool| pool.drop_dead());
                    next_sweep = Instant::now() + SWEEP_INTERVAL;
                }
            }
        };
        let started = thread::Builder::new().name("dfpredict-gpu".to_owned()).spawn(serve);
        started
            .map_err(|cause| error!(Device, "the thread that waits for the GPU could not start: {cause}"))?;
        Ok(Self { requests, pool })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.pool.lock().take();
    }
}

/// An event that a task or a thread can wait for.
pub struct Completion(Arc<Awaited>);

struct Awaited {
    /// `None` once the completion has been dropped.
    event: Mutex<Option<Event>>,
    state: Mutex<State>,
}

enum State {
    Unwatched,
    Watched(Waker),
    Passed(Result<()>),
}

impl Awaited {
    fn ask<T: Default>(&self, question: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        self.event.lock().as_ref().map_or(Ok(T::default()), question)
    }

    fn wait_and_wake(&self) {
        let passed = State::Passed(self.ask(Event::wait));
        let before = std::mem::replace(&mut *self.state.lock(), passed);
        if let State::Watched(waker) = before {
            waker.wake();
        }
    }
}

impl Completion {
    pub fn new(event: Event) -> Self {
        Self(Arc::new(Awaited { event: Mutex::new(Some(event)), state: Mutex::new(State::Unwatched) }))
    }

    /// Only the first poll calls the driver.
    pub fn poll(&self, waiter: &Waiter, context: &Context<'_>) -> Poll<Result<()>> {
        let mut state = self.0.state.lock();
        match &*state {
            State::Passed(outcome) => return Poll::Ready(outcome.clone()),
            State::Unwatched if self.0.ask(Event::has_passed)? => return Poll::Ready(Ok(())),
            State::Unwatched => waiter
                .requests
                .send(Arc::downgrade(&self.0))
                .map_err(|_| error!(Internal, "the thread that waits for the GPU has ended"))?,
            State::Watched(_) => {}
        }
        *state = State::Watched(context.waker().clone());
        Poll::Pending
    }

    /// Blocks this thread.
    pub fn wait(&self) -> Result<()> {
        self.0.ask(Event::wait)
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.0.event.lock().take();
    }
}
