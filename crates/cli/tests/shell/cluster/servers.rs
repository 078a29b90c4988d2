//! A scheduler and executors, as real processes on loopback.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::harness::{Run, command};

/// Only a hang takes this long.
const LIMIT: Duration = Duration::from_secs(120);
const FILES: usize = 12;

fn wait_for<T>(what: impl Fn() -> String, mut outcome: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(outcome) = outcome() {
            return outcome;
        }
        assert!(started.elapsed() < LIMIT, "gave up waiting for {}", what());
        thread::sleep(Duration::from_millis(2));
    }
}

/// Dropping it kills the process.
pub struct Server {
    process: Child,
    log: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Away from the client's working directory, and with its files where they are cleaned up.
    pub fn start(mut command: Command, folder: &Path) -> Self {
        let mut process = command.current_dir(folder).env("TMPDIR", folder).spawn().unwrap();
        let (lines, log) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Arc::<Mutex<Vec<_>>>::default());
        let written = Arc::clone(&log);
        thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| written.lock().unwrap().push(line))
        });
        let server = Self { process, log };
        server.wait_for_line("listening on");
        server
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.log.lock().unwrap().iter().filter(|line| line.contains(text)).cloned().collect()
    }

    pub fn wait_for_line(&self, text: &str) -> String {
        wait_for(|| format!("{text:?} in {:#?}", self.lines_with("")), || self.lines_with(text).pop())
    }

    /// The rows that an operator has given, over all finished tasks.
    pub fn rows_of(&self, operator: &str) -> usize {
        let log = self.lines_with("finished").join("\n");
        let count = |after: &str| after.split(' ').next().unwrap().parse::<usize>().unwrap();
        log.split(&format!(" {operator} gave ")).skip(1).map(count).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub struct Cluster {
    pub scheduler: Server,
    pub address: String,
    pub folder: TempDir,
}

impl Cluster {
    /// With no executors. `$TMP/t/` holds twelve copies of the diabetes table, each with other values.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let scheduler =
            Server::start(command(&["scheduler", "--port", "0", "--executor-timeout", "5"]), folder.path());
        let address = scheduler.wait_for_line("listening on").rsplit(' ').next().unwrap().to_owned();
        let cluster = Self { scheduler, address, folder };
        let copy = |file| {
            format!(
                "COPY (SELECT id + {file} * 1000 AS id, {file} AS file, age, sex, bmi + {file} AS bmi, bp, s1, s2, s3, s4, s5,
                       s6, features, [bmi + {file} / 7.0, bp, s1, s2]::FLOAT[] AS v FROM 'models/data/diabetes.parquet')
                 TO '$TMP/t/{file}.parquet';"
            )
        };
        cluster.alone(&(0..FILES).map(copy).collect::<String>());
        cluster
    }

    pub fn executor(&self, options: &[&str]) -> Server {
        self.executor_from(command(&[]), options)
    }

    pub fn executor_from(&self, mut shell: Command, options: &[&str]) -> Server {
        shell.args(["executor", "--scheduler", &self.address, "--threads", "1"]).args(options);
        Server::start(shell, self.folder.path())
    }

    /// Runs queries until each executor has had a task, and so is known to the scheduler.
    pub fn wait_until_used(&self, executors: &[&Server]) {
        let all_used = || {
            self.query("SELECT sum(id) FROM '$TMP/t/*.parquet'").success();
            executors.iter().all(|executor| !executor.lines_with("finished").is_empty()).then_some(())
        };
        wait_for(|| "a task on each executor".to_owned(), all_used);
    }

    pub fn submit(&self, sql: &str) -> Child {
        self.shell(sql).args(["--cluster", &self.address]).spawn().unwrap()
    }

    pub fn query(&self, sql: &str) -> Run {
        finish(self.submit(sql))
    }

    /// The answer of one process.
    pub fn alone(&self, sql: &str) -> String {
        Run::from(self.shell(sql).output().unwrap()).success()
    }

    fn shell(&self, sql: &str) -> Command {
        command(&["-q", "--format", "csv", "-c", &sql.replace("$TMP", self.folder.path().to_str().unwrap())])
    }
}

pub fn finish(client: Child) -> Run {
    let reader = thread::spawn(move || client.wait_with_output().unwrap());
    wait_for(|| "a query".to_owned(), || reader.is_finished().then_some(()));
    reader.join().unwrap().into()
}
