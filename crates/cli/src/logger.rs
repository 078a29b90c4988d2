//! Shows the library's warnings, such as that an activation was assumed.

use std::sync::Arc;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::error::say;
use crate::progress::Progress;

struct Logger(Arc<Progress>);

pub fn install(progress: Arc<Progress>) {
    if log::set_boxed_logger(Box::new(Logger(progress))).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn && metadata.target().starts_with("datafusion_predict")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let _pause = self.0.pause();
            say(format_args!("warning: {}", record.args()));
        }
    }

    fn flush(&self) {}
}
