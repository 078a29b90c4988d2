//! Signals and pipes.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Run, command};

const ENDLESS: &str = "range(1000000000000000)";

/// Kills the shell if a test fails, so that no endless query is left running.
struct Running(Child);

impl Running {
    fn start(args: &[&str]) -> Self {
        Self(command(&["-q"]).args(args).spawn().unwrap())
    }

    fn wait_for_output(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    fn interrupt(&self) {
        // Gives the shell time to get into the statement that is to be cancelled.
        thread::sleep(Duration::from_millis(300));
        let kill = format!("kill -INT {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn finish(mut self) -> Run {
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.0.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "the shell is still running");
            thread::sleep(Duration::from_millis(20));
        }
        let stdout = self.0.stdout.take().map(read_all).unwrap_or_default();
        let stderr = self.0.stderr.take().map(read_all).unwrap_or_default();
        Run { code: self.0.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn read_all(stream: impl Read) -> String {
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn an_interrupt_cancels_the_statement_and_the_rest() {
    for prefix in ["", "CREATE TABLE t AS"] {
        let sql = format!("SELECT 1; {prefix} SELECT max(value % 7) FROM {ENDLESS}; SELECT 'later'");
        let mut shell = Running::start(&["-c", &sql]);
        shell.wait_for_output();
        shell.interrupt();
        let run = shell.finish();
        assert_eq!((run.code, run.stderr.as_str()), (Some(130), "Cancelled.\n"), "{sql}");
        assert!(!run.stdout.contains("later"));
    }
}

#[test]
fn an_interrupt_ends_a_shell_that_waits_for_input() {
    let mut shell = Running::start(&[]);
    shell.0.stdin.as_mut().unwrap().write_all(b"SELECT 1;\n").unwrap();
    shell.wait_for_output();
    shell.interrupt();
    shell.finish().assert_failure(130, "Cancelled.");
}

#[test]
fn an_interrupt_ends_a_shell_whose_output_is_not_read() {
    let mut shell = Running::start(&["--format", "csv", "-c", &format!("SELECT * FROM {ENDLESS}")]);
    shell.wait_for_output();
    shell.interrupt();
    shell.finish().assert_failure(130, "Cancelled.");
}

#[test]
fn results_stream_and_a_closed_pipe_is_a_quiet_exit() {
    for (format, start) in [("csv", "value\n0"), ("json", "[{\"value\":0"), ("nd-json", "{\"value\":0")] {
        let mut shell = Running::start(&["--format", format, "-c", &format!("SELECT * FROM {ENDLESS}")]);
        let mut text = Vec::new();
        BufReader::new(shell.0.stdout.take().unwrap()).read_until(b'0', &mut text).unwrap();
        assert_eq!(text, start.as_bytes());
        let run = shell.finish();
        assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""), "{format}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let run = Run::from(command(&["-c", "SELECT 1"]).stdout(full).output().unwrap());
    run.assert_failure(1, "cannot write to standard output");
}
