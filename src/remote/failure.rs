//! Says why a request failed, without what a server may echo of its credentials.

use std::fmt::Display;

use datafusion_predict_runtime::{Error, ErrorKind};

/// How object_store begins the description of a status that is not a success.
const STATUS: &str = "Server returned non-2xx status code: ";

/// A request that went wrong.
pub(super) fn failed(message: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, message.to_string())
}

/// A location or a setting with which no request can be made.
pub(super) fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::Options, message.to_string())
}

pub(super) fn not_found(message: impl Display) -> Error {
    Error::new(ErrorKind::NotFound, message.to_string())
}

pub(super) fn of_store(error: object_store::Error) -> Error {
    use object_store::Error::{PermissionDenied, Unauthenticated};
    let cause = root_cause(&error);
    // The body of an S3 refusal repeats the request that was signed, with its key and token.
    let cause = match cause.strip_prefix(STATUS).map(|rest| rest.split_once(':').unwrap_or((rest, ""))) {
        Some((status, body)) => match error_code(body) {
            Some(code) => format!("the server answered {status} ({code})"),
            None => format!("the server answered {status}"),
        },
        None => cause,
    };
    let described = match (&error, Error::find(&error)) {
        (PermissionDenied { .. } | Unauthenticated { .. }, _) => {
            Error::new(ErrorKind::Denied, format!("access was refused: {cause}; check the credentials"))
        }
        // The connector has refused a redirect.
        (_, own) => Error::new(
            own.map_or(ErrorKind::Unavailable, Error::kind),
            format!("the download failed: {cause}"),
        ),
    };
    described.caused_by(error)
}

/// Whether the server's answer to a `HEAD` may be about that method, and not about the file. A URL that is signed
/// for `GET` answers 403.
pub(super) fn may_refuse_head(error: &object_store::Error) -> bool {
    let cause = root_cause(error);
    let status = cause.strip_prefix(STATUS).unwrap_or_default();
    ["403", "405", "501"].iter().any(|code| status.starts_with(code))
}

/// The outer errors of a chain repeat the URL, which may be signed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// The code in the XML with which S3, Google Cloud Storage and Azure report an error.
pub(super) fn error_code(body: &str) -> Option<&str> {
    let code = body.split_once("<Code>")?.1.split_once("</Code>")?.0;
    code.chars().all(|letter| letter.is_ascii_alphanumeric()).then_some(code)
}
