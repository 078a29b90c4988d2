//! Keeps the library's warnings until a thread that holds no lock can give them to Python.
//!
//! A thread that warns may be loading a model for which another waits with the interpreter's lock held.

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::PredictWarning;

const MOST_PENDING: usize = 100;

struct Pending(Mutex<Vec<String>>);

static PENDING: Pending = Pending(Mutex::new(Vec::new()));

pub fn collect() {
    if log::set_logger(&PENDING).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Fails if the user has made warnings errors.
pub fn give(py: Python) -> PyResult<()> {
    let messages = std::mem::take(&mut *PENDING.0.lock());
    // The nearest frame is the package's own, and the next is the user's.
    let warn = |message| {
        py.import("warnings")?.call_method1("warn", (message, py.get_type::<PredictWarning>(), 2)).map(drop)
    };
    messages.into_iter().try_for_each(warn)
}

/// As [`give`], from a call by the host, on any thread.
pub fn give_from_host() -> Result<()> {
    if PENDING.0.lock().is_empty() {
        return Ok(());
    }
    Python::try_attach(give).unwrap_or(Ok(())).map_err(|warning| exec_datafusion_err!("{warning}"))
}

impl Log for Pending {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn && metadata.target().starts_with("datafusion_predict")
    }

    fn log(&self, record: &Record) {
        let mut pending = self.0.lock();
        if self.enabled(record.metadata()) && pending.len() < MOST_PENDING {
            pending.push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}
