//! Collects the log. Tests run side by side, so each picks out the lines about its own file.

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::{Mutex, Once};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() == Level::Warn
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            LINES.lock().push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// Starts collecting, and returns a function that gives the warnings so far about `path`.
pub fn about(path: &str) -> impl Fn() -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Collector).unwrap();
        log::set_max_level(LevelFilter::Warn);
    });
    let prefix = format!("{path}: ");
    move || LINES.lock().iter().filter_map(|line| line.strip_prefix(&prefix)).map(str::to_owned).collect()
}
