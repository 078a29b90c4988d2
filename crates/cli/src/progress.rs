//! The line that a terminal shows while a long statement runs.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::Activity;

/// The line appears once nothing has been printed for this long.
const DELAY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Progress {
    pub activity: Activity,
    enabled: bool,
    output_is_file: bool,
    statement: Mutex<Option<Statement>>,
}

#[derive(Debug)]
struct Statement {
    /// `None` while something is being printed.
    silent_since: Option<Instant>,
    spinner: Option<Spinner>,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        let enabled = wanted && io::stderr().is_terminal();
        Self {
            activity: Activity::default(),
            enabled,
            output_is_file: output_is_file(),
            statement: Mutex::new(None),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    pub fn start(&self) {
        if self.enabled {
            self.activity.start();
            *self.statement() = Some(Statement { silent_since: Some(Instant::now()), spinner: None });
        }
    }

    pub fn stop(&self) {
        self.activity.stop();
        *self.statement() = None;
    }

    pub fn tick(&self) {
        let Some(statement) = &mut *self.statement() else { return };
        if statement.silent_since.is_none_or(|since| since.elapsed() < DELAY) {
            return;
        }
        let Some(message) = self.activity.message() else { return };
        let spinner = statement.spinner.get_or_insert_with(|| Spinner(ProgressBar::new_spinner()));
        spinner.0.set_message(message);
        spinner.0.tick();
    }

    /// Keeps the line off the terminal for as long as the result lives.
    pub fn pause(&self) -> Pause<'_> {
        if let Some(statement) = &mut *self.statement() {
            statement.silent_since = None;
            statement.spinner = None;
        }
        Pause(self)
    }

    /// Pauses unless standard output is a file. A pipe may well end on this terminal, as with `| less`.
    pub fn pause_for_output(&self) -> Option<Pause<'_>> {
        (!self.output_is_file).then(|| self.pause())
    }

    fn statement(&self) -> MutexGuard<'_, Option<Statement>> {
        self.statement.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Pause<'a>(&'a Progress);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if let Some(statement) = &mut *self.0.statement() {
            statement.silent_since = Some(Instant::now());
        }
    }
}

#[derive(Debug)]
struct Spinner(ProgressBar);

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

#[cfg(unix)]
fn output_is_file() -> bool {
    use std::fs::File;
    use std::os::fd::AsFd;

    let descriptor = io::stdout().as_fd().try_clone_to_owned();
    descriptor.and_then(|descriptor| File::from(descriptor).metadata()).is_ok_and(|found| found.is_file())
}

#[cfg(not(unix))]
fn output_is_file() -> bool {
    !io::stdout().is_terminal()
}
