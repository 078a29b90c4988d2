//! How long a failed request is tried again, and how long a server asks to be left alone.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// No attempt starts later than this after the first.
pub(super) const RETRY_WINDOW: Duration = Duration::from_secs(20);

/// Whether another attempt may get another answer.
pub(super) fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// The wait that `Retry-After` asks for, in seconds or as a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// Describes such an answer, in words that follow "the server" or "the hub".
pub(super) fn asks_to_wait(status: StatusCode, wait: Duration) -> String {
    format!("answered {status}, and asks to try again in {} seconds", wait.as_secs())
}
