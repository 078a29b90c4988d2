//! Carries a task's error to the client, so that it reads as it would in one process.
//!
//! Ballista passes on only the debug text of an error, within text of its own. So the executor encodes the kind and the
//! message as one word, which survives that, and the client looks for the word.

use ballista_core::error::BallistaError;
use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use datafusion_predict::{Error, ErrorKind, error_message};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const MARK: &str = "dfpredict-error:";

/// On an executor. The errors after which Ballista tries a task again keep their type.
pub(crate) fn for_report(error: DataFusionError) -> DataFusionError {
    let (mut own, mut from_arrow) = (&error, None);
    while let DataFusionError::External(cause) = own.find_root() {
        match cause.downcast_ref() {
            Some(BallistaError::FetchFailed(..) | BallistaError::IoError(_)) => return error,
            Some(BallistaError::DataFusionError(inner)) => own = inner,
            Some(cause @ BallistaError::ArrowError(_)) => {
                from_arrow = Some(cause.to_string());
                break;
            }
            _ => break,
        }
    }
    let message = from_arrow.unwrap_or_else(|| error_message(own));
    log::warn!("a task failed: {message}");
    let kind = Error::find(own).map(|found| format!("{:?}", found.kind())).unwrap_or_default();
    let word = format!("{MARK}{kind}:{}:", utf8_percent_encode(&message, NON_ALPHANUMERIC));
    match own.find_root() {
        DataFusionError::IoError(cause) => std::io::Error::new(cause.kind(), word).into(),
        _ => DataFusionError::Execution(word),
    }
}

/// In the client, from what the scheduler says of a failed job.
pub(crate) fn from_report(job: &str, report: &str) -> DataFusionError {
    let mut parts = report.split_once(MARK).map_or("", |(_, word)| word).split(':');
    let (Some(kind), Some(message)) = (parts.next(), parts.next()) else {
        return exec_datafusion_err!("job {job} failed: {report}");
    };
    let error =
        Error::new(kind.parse().unwrap_or(ErrorKind::Input), percent_decode_str(message).decode_utf8_lossy());
    DataFusionError::External(Box::new(error))
}
