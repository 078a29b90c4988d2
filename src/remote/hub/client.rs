//! The hub's one request: `ENDPOINT/owner/name/resolve/REVISION/PATH`.

use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use datafusion_predict_runtime::{Error, ErrorKind};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Method, Response, StatusCode, Version};
use ring::digest::{SHA256, digest};
use url::Url;

use super::cache::is_commit;
use crate::remote::download::{Report, cause_of, receive};
use crate::remote::retry::{RETRY_WINDOW, asks_to_wait, is_transient, retry_after};
use crate::remote::stores::{SILENCE, Variables, is_true};

const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    endpoint: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    silence: Duration,
    http: OnceLock<Result<reqwest::Client, String>>,
}

pub(super) struct Answer {
    /// A mirror may give it only in answer to `HEAD`.
    pub commit: Option<String>,
    pub etag: String,
    /// Empty unless it was asked for.
    pub content: Vec<u8>,
    /// Whether a cut would have been noticed.
    pub is_whole: bool,
}

pub(super) enum Failure {
    /// There is no such file; `for_good` if the hub itself says so, and not a mirror that may yet fetch it.
    Absent {
        for_good: bool,
    },
    NoRevision,
    /// Another try may succeed.
    Unreachable(String),
    /// Another try may succeed after this wait, which the hub has asked for.
    Busy(StatusCode, Duration),
    Denied(String),
    Final(String),
}

impl Failure {
    fn of_download(error: Error) -> Self {
        if error.kind() == ErrorKind::Limit {
            Self::Final(error.to_string())
        } else {
            Self::Unreachable(error.to_string())
        }
    }

    /// An answer with no commit comes from something in front of the hub.
    pub fn not_the_hub() -> Self {
        Self::Final(
            "the server does not answer as the hub does; a proxy may be asking for a login".to_owned(),
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent { .. } => {
                f.write_str("model not found: the hub has no such repository, revision or file")
            }
            Self::NoRevision => f.write_str("model not found: the hub has no such revision"),
            Self::Busy(status, wait) => write!(f, "the hub {}", asks_to_wait(*status, *wait)),
            Self::Unreachable(cause) | Self::Denied(cause) | Self::Final(cause) => f.write_str(cause),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::Absent { .. } | Failure::NoRevision => ErrorKind::NotFound,
            Failure::Denied(_) => ErrorKind::Denied,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, failure.to_string())
    }
}

impl Client {
    pub fn new(variables: &Variables, token_file: Option<PathBuf>) -> Self {
        let get = |name: &str| variables.get(name).cloned();
        let sends_token = !get("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|value| is_true(&value));
        let seconds = get("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
        Self {
            endpoint: get("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned()),
            token: get("HF_TOKEN").or(get("HUGGING_FACE_HUB_TOKEN")).filter(|_| sends_token),
            token_file: token_file.filter(|_| sends_token),
            silence: seconds.map_or(SILENCE, |seconds| Duration::from_secs(seconds.into())),
            http: OnceLock::new(),
        }
    }

    /// Looks a file up, and with a `download` to report to, reads it. If the hub asks for a wait, the request is
    /// sent again only if it `may_wait`.
    pub async fn fetch(
        &self,
        path: &[String],
        download: Option<Report<'_>>,
        may_wait: bool,
    ) -> Result<Answer, Failure> {
        let started = Instant::now();
        for attempt in 1..ATTEMPTS {
            let outcome = self.attempt(path, download).await;
            let wait = match outcome {
                Err(Failure::Unreachable(_)) => Duration::from_millis(200) * attempt,
                Err(Failure::Busy(_, wait)) if may_wait => wait,
                _ => return outcome,
            };
            if started.elapsed().saturating_add(wait) >= RETRY_WINDOW {
                return outcome;
            }
            tokio::time::sleep(wait).await;
        }
        self.attempt(path, download).await
    }

    async fn attempt(&self, path: &[String], download: Option<Report<'_>>) -> Result<Answer, Failure> {
        let unusable = || Failure::Final("HF_ENDPOINT is not a URL".to_owned());
        let mut url = Url::parse(&self.endpoint).map_err(|_| unusable())?;
        url.path_segments_mut().map_err(|()| unusable())?.pop_if_empty().extend(path);
        let (hub, mut facts) = (url.origin(), None);
        for _ in 0..MAX_REDIRECTS {
            let mut request =
                self.http()?.request(download.map_or(Method::HEAD, |_| Method::GET), url.clone());
            // Large files are on other hosts, which must not get the token.
            if let Some(token) = self.token().filter(|_| url.origin() == hub) {
                request = request.bearer_auth(token.trim());
            }
            let response = request.send().await.map_err(|error| Failure::Unreachable(cause_of(error)))?;
            facts = facts.or(Some(Facts::of(response.headers())).filter(|facts| facts.commit.is_some()));
            let moved = header(response.headers(), "location").filter(|_| response.status().is_redirection());
            match moved.and_then(|location| url.join(location).ok()) {
                Some(next) if facts.is_none() || download.is_some() => url = next,
                None if !response.status().is_success() => return Err(refusal(&response)),
                // A login page must not be saved in the cache as the file.
                None if facts.is_none() && is_page(&response) => return Err(Failure::not_the_hub()),
                _ => {
                    let Facts { commit, etag, size } = facts.unwrap_or_else(|| Facts::of(response.headers()));
                    let is_whole = size.is_some() || has_known_end(&response);
                    let content = match download {
                        Some(report) => {
                            receive(response, size, report).await.map_err(Failure::of_download)?
                        }
                        None => Vec::new(),
                    };
                    // The hub names a large file by its SHA-256.
                    if download.is_some() && commit.is_some() && etag.len() == 64 && etag != sha256(&content)
                    {
                        return Err(Failure::Unreachable(
                            "its content does not match its checksum".to_owned(),
                        ));
                    }
                    return Ok(Answer { commit, etag, content, is_whole });
                }
            }
        }
        Err(Failure::Final("the hub redirects in a circle".to_owned()))
    }

    fn http(&self) -> Result<&reqwest::Client, Failure> {
        let build = || {
            let builder = reqwest::Client::builder().redirect(Policy::none());
            let builder = builder.user_agent(concat!("datafusion-predict/", env!("CARGO_PKG_VERSION")));
            builder.connect_timeout(SILENCE).read_timeout(self.silence).build().map_err(cause_of)
        };
        self.http.get_or_init(build).as_ref().map_err(|cause| Failure::Final(cause.clone()))
    }

    fn token(&self) -> Option<String> {
        let token = self.token.clone().or_else(|| std::fs::read_to_string(self.token_file.as_ref()?).ok());
        token.filter(|token| !token.trim().is_empty())
    }
}

/// What the hub says of a file, before it redirects to the content.
struct Facts {
    commit: Option<String>,
    etag: String,
    size: Option<u64>,
}

impl Facts {
    fn of(headers: &HeaderMap) -> Self {
        let commit = header(headers, "x-repo-commit").filter(|commit| is_commit(commit));
        let etag = header(headers, "x-linked-etag").or(header(headers, "etag")).unwrap_or_default();
        Self {
            commit: commit.map(str::to_owned),
            etag: etag.trim_start_matches("W/").trim_matches('"').to_owned(),
            size: header(headers, "x-linked-size").and_then(|size| size.parse().ok()),
        }
    }
}

fn is_page(response: &Response) -> bool {
    header(response.headers(), "content-type").is_some_and(|kind| kind.starts_with("text/html"))
}

/// Otherwise the body ends when the connection does.
fn has_known_end(response: &Response) -> bool {
    response.content_length().is_some()
        || response.version() >= Version::HTTP_2
        || response.headers().contains_key("transfer-encoding")
}

fn sha256(content: &[u8]) -> String {
    digest(&SHA256, content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn refusal(response: &Response) -> Failure {
    let status = response.status();
    match (status, header(response.headers(), "x-error-code")) {
        (_, Some("RevisionNotFound")) => Failure::NoRevision,
        (StatusCode::NOT_FOUND, code @ (None | Some("EntryNotFound"))) => {
            Failure::Absent { for_good: code.is_some() }
        }
        (StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
            Failure::Denied(format!(
                "the hub answered {status}: the repository does not exist, or is private or gated and needs HF_TOKEN"
            ))
        }
        _ if is_transient(status) => match retry_after(response.headers()) {
            Some(wait) => Failure::Busy(status, wait),
            None => Failure::Unreachable(format!("the hub answered {status}")),
        },
        _ => Failure::Final(format!("the hub answered {status}")),
    }
}
