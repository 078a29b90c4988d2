//! The HTTP client of the stores.
//!
//! object_store's own limits the time of a whole request, which a large model on a slow line exceeds, and puts the
//! body of a refusal into its error. This one limits silence, and keeps only a refusal's code.

use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::header::RANGE;
use reqwest::{Certificate, NoProxy, Proxy, StatusCode};

use super::is_true;
use crate::remote::failure::error_code;

/// How long a server may send nothing, unless a variable says otherwise.
pub(in crate::remote) const SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client =
            client(options).map_err(|source| object_store::Error::Generic { store: "HTTP", source })?;
        Ok(HttpClient::new(Discreet(client)))
    }
}

fn client(options: &ClientOptions) -> Result<reqwest::Client, Box<dyn std::error::Error + Send + Sync>> {
    use ClientConfigKey::*;
    let get = |key| options.get_config_value(&key);
    let is_on = |key| get(key).is_some_and(|value| is_true(&value));
    let time = |key| get(key).map_or(Ok(SILENCE), |text| humantime::parse_duration(&text));
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("datafusion-predict/", env!("CARGO_PKG_VERSION")))
        .read_timeout(time(Timeout)?)
        .connect_timeout(time(ConnectTimeout)?)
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
    Ok(builder.build()?)
}

#[derive(Debug)]
struct Discreet(reqwest::Client);

#[async_trait]
impl HttpService for Discreet {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let wants_part = request.headers().contains_key(RANGE);
        let response = self.0.call(request).await?;
        // When object_store resumes a download, it would take the whole object for the rest of it.
        if wants_part && response.status() == StatusCode::OK {
            let cause = std::io::Error::other(
                "the server cannot send part of a file, or resume one that stalled or was cut off",
            );
            return Err(HttpError::new(HttpErrorKind::Unknown, cause));
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let code = error_code(&String::from_utf8_lossy(&body)).map(|code| format!("<Code>{code}</Code>"));
        Ok(HttpResponse::from_parts(head, code.unwrap_or_default().into()))
    }
}
