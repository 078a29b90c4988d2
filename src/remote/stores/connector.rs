//! The HTTP client of the stores.
//!
//! object_store's own limits the time of a whole request, which a large model on a slow line exceeds. It puts the body
//! of a refusal into its error, and follows a redirect with the credentials. This one limits silence, keeps only a
//! refusal's code, follows redirects itself, and waits as long as `Retry-After` asks.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::header::{AUTHORIZATION, RANGE};
use reqwest::{Certificate, NoProxy, Proxy, StatusCode, redirect};

use super::is_true;
use super::redirects::{MAX_REDIRECTS, redirected};
use crate::remote::failure::error_code;
use crate::remote::retry::{RETRY_WINDOW, asks_to_wait, is_transient, retry_after};

/// How long a server may send nothing, unless a variable says otherwise.
pub(in crate::remote) const SILENCE: Duration = Duration::from_secs(15);

/// An upload is given the time that it takes at this many bytes a second, beside the silence before its answer. Its
/// progress cannot be watched, because the system buffers megabytes of it. The system does notice a dead connection.
const SLOWEST_UPLOAD: f64 = 4096.0;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub(super) struct Connector {
    /// What to tell the user if the store refuses a request, where requests go without credentials.
    pub unsigned: Option<String>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let service = || {
            let silence = duration(options, ClientConfigKey::Timeout)?;
            let (downloads, uploads) = (client(options)?.read_timeout(silence).build()?, OnceLock::new());
            Ok(Discreet {
                downloads,
                uploads,
                options: options.clone(),
                silence,
                unsigned: self.unsigned.clone(),
            })
        };
        service()
            .map(HttpClient::new)
            .map_err(|source| object_store::Error::Generic { store: "HTTP", source })
    }
}

fn duration(options: &ClientOptions, key: ClientConfigKey) -> Result<Duration, Failure> {
    Ok(options.get_config_value(&key).map_or(Ok(SILENCE), |text| humantime::parse_duration(&text))?)
}

fn client(options: &ClientOptions) -> Result<reqwest::ClientBuilder, Failure> {
    use ClientConfigKey::*;
    let get = |key| options.get_config_value(&key);
    let is_on = |key| get(key).is_some_and(|value| is_true(&value));
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("datafusion-predict/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(duration(options, ConnectTimeout)?)
        .https_only(!is_on(AllowHttp))
        .danger_accept_invalid_certs(is_on(AllowInvalidCertificates))
        // As in object_store, which finds HTTP/2 slower, and needs the length of the object as it is stored.
        .http1_only()
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    if let Some(url) = get(ProxyUrl) {
        let excluded = get(ProxyExcludes).and_then(|hosts| NoProxy::from_string(&hosts));
        builder = builder.proxy(Proxy::all(url).map_err(reqwest::Error::without_url)?.no_proxy(excluded));
    }
    if let Some(certificate) = get(ProxyCaCertificate) {
        builder = builder.add_root_certificate(Certificate::from_pem(certificate.as_bytes())?);
    }
    Ok(builder)
}

#[derive(Debug)]
struct Discreet {
    downloads: reqwest::Client,
    /// With no limit on silence, which reqwest counts from the start of a request. Built for the first upload.
    uploads: OnceLock<reqwest::Client>,
    options: ClientOptions,
    silence: Duration,
    unsigned: Option<String>,
}

impl Discreet {
    async fn upload(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let client = match self.uploads.get() {
            Some(client) => client,
            None => {
                let built =
                    client(&self.options).and_then(|builder| Ok(builder.build()?)).map_err(final_error)?;
                self.uploads.get_or_init(|| built)
            }
        };
        let limit =
            self.silence + Duration::from_secs_f64(request.body().content_length() as f64 / SLOWEST_UPLOAD);
        let late =
            format!("the upload timed out: the store had not answered after {} seconds", limit.as_secs());
        let answered = tokio::time::timeout(limit, client.call(request)).await;
        answered.map_err(|_| HttpError::new(HttpErrorKind::Timeout, std::io::Error::other(late)))?
    }

    async fn download(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        for _ in 0..MAX_REDIRECTS {
            let response = self.downloads.call(request.clone()).await?;
            match redirected(request, &response).map_err(final_error)? {
                Some(next) => request = next,
                None => return Ok(response),
            }
        }
        Err(final_error("the server redirects in a circle"))
    }

    /// What the user can do about a failure, if the response or the credentials show that.
    fn advice(&self, request_host: &str, response: &HttpResponse) -> Option<String> {
        let region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        let region =
            region.filter(|region| super::clouds::is_host_label(region) && !request_host.contains(region));
        match (response.status(), region, &self.unsigned) {
            (StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST, Some(region), _) => {
                Some(format!("the bucket is in another region; set AWS_REGION={region}"))
            }
            (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _, Some(advice)) => Some(format!(
                "access was refused: the server answered {status} to a request without credentials; {advice}"
            )),
            _ => None,
        }
    }
}

/// An error after which object_store does not try again.
fn final_error(cause: impl ToString) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, std::io::Error::other(cause.to_string()))
}

#[async_trait]
impl HttpService for Discreet {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if self.unsigned.is_some() {
            request.headers_mut().remove(AUTHORIZATION);
        }
        let (wants_part, host) =
            (request.headers().contains_key(RANGE), request.uri().host().unwrap_or_default().to_owned());
        // object_store 0.13 has the `is_empty` of an upload the wrong way round.
        let response = match request.body().content_length() == 0 {
            true => self.download(request).await?,
            false => self.upload(request).await?,
        };
        // When object_store resumes a download, it would take the whole object for the rest of it.
        if wants_part && response.status() == StatusCode::OK {
            return Err(final_error(
                "the server cannot send part of a file, or resume one that stalled or was cut off",
            ));
        }
        if response.status().is_success() {
            return Ok(response);
        }
        if let Some(advice) = self.advice(&host, &response) {
            return Err(final_error(advice));
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        // object_store tries again soon after it gets this response.
        if let Some(wait) = retry_after(&head.headers).filter(|_| is_transient(head.status)) {
            if wait >= RETRY_WINDOW {
                return Err(final_error(format_args!("the server {}", asks_to_wait(head.status, wait))));
            }
            tokio::time::sleep(wait).await;
        }
        let code = error_code(&String::from_utf8_lossy(&body)).map(|code| format!("<Code>{code}</Code>"));
        Ok(HttpResponse::from_parts(head, code.unwrap_or_default().into()))
    }
}
