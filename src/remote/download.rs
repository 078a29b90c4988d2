//! Reads a whole file from a server that is not an object store.

use std::io::{self, Read};

use datafusion_predict_runtime::limits::MAX_FILE_BYTES;
use datafusion_predict_runtime::source::{Opened, Stamp};
use datafusion_predict_runtime::{Error, ErrorKind, Result};
use reqwest::Response;

use super::failure::{failed, root_cause};

/// Is told the bytes that have arrived, and their total.
pub(super) type Report<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

pub(super) fn cause_of(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// Into memory, where a model must fit anyway. `size` is the file's, if that is known apart from the response.
pub(super) async fn receive(
    mut response: Response,
    size: Option<u64>,
    report: Report<'_>,
) -> Result<Vec<u8>> {
    let size = size.or(response.content_length());
    let mut content = Vec::new();
    let cut = |cause: &str, content: &[u8]| failed(format_args!("{cause} (after {} bytes)", content.len()));
    loop {
        let needed = size.unwrap_or_default().max(content.len() as u64);
        if needed > MAX_FILE_BYTES || content.try_reserve_exact(needed as usize - content.len()).is_err() {
            let message = format!(
                "the file has {needed} bytes or more; the limit is {MAX_FILE_BYTES}, memory allowing"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        match response.chunk().await {
            Ok(Some(piece)) => content.extend_from_slice(&piece),
            Ok(None) if size.is_none_or(|size| size == content.len() as u64) => return Ok(content),
            Ok(None) => return Err(cut("it was cut off", &content)),
            Err(error) => return Err(cut(&cause_of(error), &content)),
        }
        report(content.len() as u64, size);
    }
}

/// A file that has been downloaded.
pub(super) struct Fetched {
    pub content: Box<dyn Read>,
    pub size: u64,
    pub stamp: Stamp,
}

impl Read for Fetched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.read(buffer)
    }
}

impl Opened for Fetched {
    fn size(&self) -> u64 {
        self.size
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }
}
