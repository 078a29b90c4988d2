//! Runs one statement and prints its result.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use datafusion_predict::Session;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::cancel::Cancellation;
use crate::error::{Error, Result, say};
use crate::format::PrintOptions;
use crate::progress::Progress;
use crate::script::Source;
use crate::variables::Variables;

/// Output is written in pieces of this size, so that Ctrl-C stops it on a slow terminal.
const WRITE_BYTES: usize = 64 << 10;

/// What a job needs of the shell.
pub struct Runner {
    pub session: Session,
    pub variables: Variables,
    pub runtime: Handle,
    pub options: PrintOptions,
    pub progress: Arc<Progress>,
    pub cancellation: Cancellation,
}

impl Runner {
    pub fn run(&self, source: &Source) -> Result<()> {
        source.run(&self.variables, &|sql| self.execute(sql))
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.cancellation.check()?;
        let started = Instant::now();
        self.progress.start();
        let result = self.runtime.block_on(self.cancellation.guard(self.run_and_print(sql)));
        // After a cancellation, the terminal may already belong to the next statement.
        self.cancellation.check()?;
        self.progress.stop();
        result?;
        if !self.options.quiet {
            say(format_args!("Elapsed {:.3} seconds.", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    async fn run_and_print(&self, sql: &str) -> Result<()> {
        // Planning can block without yielding, so each stage checks that it is still wanted.
        let frame = self.variables.sql(&self.session, sql).await?;
        self.cancellation.check()?;
        let mut batches = frame.execute_stream().await?;
        self.cancellation.check()?;

        let mut printer = self.options.printer(batches.schema());
        let mut text = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            self.cancellation.check()?;
            printer.batch(&batch, &mut text)?;
            self.write(&text)?;
            text.clear();
        }
        printer.finish(&mut text)?;
        self.write(&text)
    }

    fn write(&self, text: &[u8]) -> Result<()> {
        for piece in text.chunks(WRITE_BYTES) {
            self.cancellation.check()?;
            let _pause = self.progress.pause_for_output();
            let mut stdout = io::stdout().lock();
            stdout.write_all(piece).and_then(|()| stdout.flush()).map_err(Error::from_output)?;
        }
        Ok(())
    }
}
