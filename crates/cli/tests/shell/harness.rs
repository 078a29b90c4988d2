use std::io::Write;
use std::process::{Command, Output, Stdio};

/// Holds the secret of the tests' clusters.
pub const CONFIG_FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn assert_failure(&self, code: i32, message: &str) {
        assert_eq!(self.code, Some(code), "{self:?}");
        assert!(self.stderr.contains(message), "expected {message:?} in {self:?}");
    }
}

/// The shell, started in the repository root with all three streams piped and any GPU hidden.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dfpredict"));
    command.args(args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    command.env("CUDA_VISIBLE_DEVICES", "").env("XDG_CONFIG_HOME", CONFIG_FOLDER);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(args: &[&str]) -> Run {
    command(args).output().unwrap().into()
}

pub fn run_piped(input: &[u8]) -> Run {
    let mut child = command(&["-q", "--format", "csv"]).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

#[track_caller]
pub fn query(format: &str, sql: &str) -> String {
    run(&["-q", "--format", format, "-c", sql]).success()
}
