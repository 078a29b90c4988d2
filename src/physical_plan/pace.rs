//! Times an operator's work, and gives the thread back to tokio between pieces of it.

use std::time::{Duration, Instant};

use datafusion::physical_plan::metrics::Time;

/// A task that is dropped or aborted stops within about this much work, plus the piece in hand.
const TURN: Duration = Duration::from_millis(5);

pub(crate) struct Pace {
    compute: Time,
    since_yield: Duration,
}

impl Pace {
    pub(super) fn new(compute: &Time) -> Self {
        Self { compute: compute.clone(), since_yield: Duration::ZERO }
    }

    pub(super) fn for_another_task(&self) -> Self {
        Self::new(&self.compute)
    }

    pub(super) fn timed<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        let elapsed = started.elapsed();
        self.compute.add_duration(elapsed);
        self.since_yield += elapsed;
        result
    }

    pub(super) async fn yield_if_due(&mut self) {
        if self.since_yield >= TURN {
            self.since_yield = Duration::ZERO;
            tokio::task::yield_now().await;
        }
    }
}
