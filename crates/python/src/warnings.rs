//! Keeps the library's warnings until Python asks for them.
//!
//! A thread that warns may be loading a model for which another waits with the interpreter's lock held.

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::pyfunction;

const MOST_PENDING: usize = 100;

struct Pending(Mutex<Vec<String>>);

static PENDING: Pending = Pending(Mutex::new(Vec::new()));

pub fn collect() {
    if log::set_logger(&PENDING).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

#[pyfunction]
pub fn take_warnings() -> Vec<String> {
    std::mem::take(&mut PENDING.0.lock())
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
