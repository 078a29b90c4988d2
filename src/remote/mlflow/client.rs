//! Requests to an MLflow server, with the settings of its Python client.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use datafusion_predict_runtime::{Error, ErrorKind, Result};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Identity, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::remote::download::{Report, cause_of, receive};
use crate::remote::failure::{failed, invalid};
use crate::remote::retry::{RETRY_WINDOW, is_transient, retry_after};
use crate::remote::stores::{SILENCE, Variables, is_true};

const ATTEMPTS: u32 = 3;
const TRACKING_URI: &str = "MLFLOW_TRACKING_URI";
const REGISTRY_URI: &str = "MLFLOW_REGISTRY_URI";

pub(in crate::remote) struct Client {
    variables: Variables,
    http: OnceLock<Result<reqwest::Client>>,
}

#[derive(Clone)]
pub(super) struct Request {
    /// Whether it is about a registered model, which another server may keep.
    pub is_for_registry: bool,
    pub path: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    /// With this, it is a `POST`.
    pub body: Option<Value>,
}

/// The content, or the status with which the server says that what was asked for is not there.
pub(super) type Answer = Result<Vec<u8>, StatusCode>;

impl Client {
    pub fn new(variables: &Variables) -> Self {
        let own = variables.iter().filter(|(name, _)| name.starts_with("MLFLOW_"));
        Self {
            variables: own.map(|(name, value)| (name.clone(), value.clone())).collect(),
            http: OnceLock::new(),
        }
    }

    pub(super) async fn send(&self, request: &Request, report: Report<'_>) -> Result<Answer> {
        let (url, started, mut attempt) = (self.url(request)?, Instant::now(), 1);
        // No more of the URL is shown, because it may have a password.
        let server = format!("the MLflow server at {}", url.origin().ascii_serialization());
        loop {
            let (cause, asked_wait) = match self.build(request, url.clone())?.send().await {
                Ok(response) if response.status().is_success() => match receive(response, None, report).await
                {
                    Err(cut) if cut.kind() != ErrorKind::Limit => {
                        (format!("did not finish its answer: {cut}"), None)
                    }
                    content => return content.map(Ok),
                },
                Ok(response) if is_transient(response.status()) => {
                    (format!("answered {}", response.status()), retry_after(response.headers()))
                }
                Ok(response) => return refusal(&response, &server).map(Err),
                Err(error) => (format!("cannot be reached: {}", cause_of(error)), None),
            };
            let wait = asked_wait.unwrap_or(Duration::from_millis(200) * attempt);
            if attempt == ATTEMPTS || started.elapsed().saturating_add(wait) >= RETRY_WINDOW {
                return Err(failed(format_args!("{server} {cause}")));
            }
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    fn url(&self, request: &Request) -> Result<Url> {
        let has_registry = request.is_for_registry && self.variables.contains_key(REGISTRY_URI);
        let name = if has_registry { REGISTRY_URI } else { TRACKING_URI };
        let unusable = || {
            invalid(format_args!(
                "set {name} to the http:// or https:// address of an MLflow server, or give the path of the model's folder"
            ))
        };
        let url = self.variables.get(name).and_then(|text| Url::parse(text).ok());
        let mut url = url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(unusable)?;
        url.path_segments_mut().map_err(|()| unusable())?.pop_if_empty().extend(&request.path);
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        Ok(url)
    }

    fn build(&self, request: &Request, url: Url) -> Result<RequestBuilder> {
        let (http, get) =
            (self.http.get_or_init(|| self.connect()).clone()?, |name| self.variables.get(name));
        let has_user = !url.username().is_empty();
        let mut builder = match &request.body {
            Some(body) => http.post(url).header("content-type", "application/json").body(body.to_string()),
            None => http.get(url),
        };
        if let Some(workspace) = get("MLFLOW_WORKSPACE") {
            builder = builder.header("x-mlflow-workspace", workspace.trim());
        }
        Ok(
            match (
                get("MLFLOW_TRACKING_USERNAME").zip(get("MLFLOW_TRACKING_PASSWORD")),
                get("MLFLOW_TRACKING_TOKEN"),
            ) {
                _ if has_user => builder,
                (Some((user, password)), _) => builder.basic_auth(user, Some(password)),
                (None, Some(token)) => builder.bearer_auth(token.trim()),
                (None, None) => builder,
            },
        )
    }

    /// It follows no redirect, so credentials go to no other server.
    fn connect(&self) -> Result<reqwest::Client> {
        let seconds =
            self.variables.get("MLFLOW_HTTP_REQUEST_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
        let mut builder = reqwest::Client::builder()
            .redirect(Policy::none())
            .user_agent(concat!("datafusion-predict/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(SILENCE)
            .read_timeout(seconds.map_or(SILENCE, |seconds| Duration::from_secs(seconds.into())))
            .danger_accept_invalid_certs(
                self.variables.get("MLFLOW_TRACKING_INSECURE_TLS").is_some_and(|flag| is_true(flag)),
            );
        for certificate in
            self.pem("MLFLOW_TRACKING_SERVER_CERT_PATH", Certificate::from_pem_bundle)?.into_iter().flatten()
        {
            builder = builder.add_root_certificate(certificate);
        }
        if let Some(identity) = self.pem("MLFLOW_TRACKING_CLIENT_CERT_PATH", Identity::from_pem)? {
            builder = builder.identity(identity);
        }
        builder.build().map_err(|error| failed(cause_of(error)))
    }

    /// Reads the file that a variable names, if it is set.
    fn pem<T>(&self, name: &str, parse: fn(&[u8]) -> reqwest::Result<T>) -> Result<Option<T>> {
        let unusable = |cause| invalid(format_args!("the file of {name} cannot be used: {cause}"));
        let read = |path| {
            std::fs::read(path)
                .map_err(|cause| cause.to_string())
                .and_then(|text| parse(&text).map_err(cause_of))
        };
        self.variables.get(name).map(read).transpose().map_err(unusable)
    }
}

/// Nothing of the body is shown, because a server may repeat the request's credentials in it.
fn refusal(response: &Response, server: &str) -> Result<StatusCode> {
    let status = response.status();
    let is_json = response
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    match status {
        StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST if is_json => Ok(status),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::new(
            ErrorKind::Denied,
            format!(
                "{server} refused access ({status}); check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            ),
        )),
        _ if status.is_redirection() => Err(failed(format_args!(
            "{server} answered {status}, which is not followed; it may want a login, or have another address"
        ))),
        _ => {
            Err(failed(format_args!("{server} answered {status}; check that {TRACKING_URI} is its address")))
        }
    }
}
