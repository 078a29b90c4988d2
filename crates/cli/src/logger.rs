//! Shows the library's warnings, such as that work meant for a GPU ran on the CPU.

use std::sync::Arc;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::error::say;
use crate::progress::Progress;
use crate::text::shown;

struct Logger {
    progress: Arc<Progress>,
    /// The most detailed level of this project's own crates, and of all others.
    levels: [LevelFilter; 2],
}

pub fn install(progress: Arc<Progress>) {
    Logger { progress, levels: [LevelFilter::Warn, LevelFilter::Off] }.install();
}

/// A server also says what it does, and passes on Ballista's warnings.
#[cfg(feature = "cluster")]
pub fn install_for_server(quiet: bool) {
    let own = if quiet { LevelFilter::Warn } else { LevelFilter::Info };
    Logger { progress: Arc::new(Progress::new(false)), levels: [own, LevelFilter::Warn] }.install();
}

impl Logger {
    fn install(self) {
        let level = self.levels[0];
        if log::set_boxed_logger(Box::new(self)).is_ok() {
            log::set_max_level(level);
        }
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= self.levels[usize::from(!metadata.target().starts_with("datafusion_predict"))]
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let _pause = self.progress.pause();
            let prefix = if record.level() <= Level::Warn { "warning: " } else { "" };
            say(format_args!("{prefix}{}", shown(&record.args().to_string())));
        }
    }

    fn flush(&self) {}
}
