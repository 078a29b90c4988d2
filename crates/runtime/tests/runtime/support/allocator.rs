//! An allocator that counts what one thread asks for, and can hold a thread at a large allocation.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// An allocation of at least this size is where a [`Held`] thread waits.
pub const LARGE: usize = 64 << 10;

/// Turns a deadlock into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub calls: usize,
    pub largest: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { calls: 0, largest: 0 }) };
    static GATE: Cell<Option<&'static AtomicBool>> = const { Cell::new(None) };
}

/// Runs `work`, and says what it allocated on this thread.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(Usage::default());
    (work(), USAGE.get())
}

/// A thread that is stopped at its first [`LARGE`] allocation.
pub struct Held<T> {
    waiting: &'static AtomicBool,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> Held<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let waiting: &AtomicBool = Box::leak(Box::default());
        let thread = thread::spawn(move || {
            GATE.set(Some(waiting));
            work()
        });
        wait_until(|| waiting.load(SeqCst) || thread.is_finished());
        assert!(waiting.load(SeqCst), "the thread made no large allocation");
        Self { waiting, thread }
    }

    pub fn release(self) -> T {
        assert!(self.waiting.swap(false, SeqCst), "the test was blocked by the thread that it held");
        self.thread.join().unwrap()
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
}

fn observe(bytes: usize) {
    let Usage { calls, largest } = USAGE.get();
    USAGE.set(Usage { calls: calls + 1, largest: largest.max(bytes) });
    if bytes >= LARGE
        && let Some(waiting) = GATE.take()
    {
        waiting.store(true, SeqCst);
        wait_until(|| !waiting.load(SeqCst));
        waiting.store(false, SeqCst);
    }
}

struct Observed;

#[global_allocator]
static ALLOCATOR: Observed = Observed;

// SAFETY: `System` does the work, and `observe` neither allocates nor unwinds. The provided `realloc` and
// `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Observed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        observe(layout.size());
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
