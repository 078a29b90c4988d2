//! Builds the store for a URL from object_store's usual variables.
//!
//! Left to itself, each cloud's builder asks the instance-metadata address when it finds no credentials. Here such
//! a store sends unsigned requests, unless the program has opted in.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use datafusion_predict_runtime::Result;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use url::{Position, Url};

use super::Variables;
use super::connector::{Connector, SILENCE};
use crate::remote::failure::invalid;
use crate::remote::retry::RETRY_WINDOW;

/// The names that Azure's own tools read, each with object_store's.
const ALIASES: [(&str, &str); 2] = [
    ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
    ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"),
];

pub(super) fn open(
    url: &Url,
    variables: &Variables,
    instance_credentials: bool,
) -> Result<Arc<dyn ObjectStore>> {
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let setup = Setup { variables, instance_credentials };
    let store = match url.scheme() {
        _ if host.is_empty() => return Err(invalid("the URL names no bucket or server")),
        "s3" | "s3a" => setup.s3(host)?.build().map(shared),
        "gs" => setup.google(host)?.build().map(shared),
        "az" => setup.azure(host)?.build().map(shared),
        scheme @ ("http" | "https") => {
            let builder = HttpBuilder::new().with_url(format!("{scheme}://{host}")).with_retry(retries());
            let builder = builder.with_client_options(client().with_allow_http(scheme == "http"));
            builder.with_http_connector(Connector::default()).build().map(shared)
        }
        other => {
            return Err(invalid(format_args!(
                "there is no store for {other}:// here; there are s3://, gs://, az:// and https://, and hf:// for models"
            )));
        }
    };
    store.map_err(|cause| invalid(format_args!("the store cannot be set up: {cause}")))
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}

/// Takes the place of the metadata service, which some of object_store's requests ask even if they are not to be signed.
fn fixed<T>(credential: T) -> Arc<StaticCredentialProvider<T>> {
    Arc::new(StaticCredentialProvider::new(credential))
}

struct Setup<'a> {
    variables: &'a Variables,
    instance_credentials: bool,
}

impl Setup<'_> {
    fn s3(&self, bucket: &str) -> Result<AmazonS3Builder> {
        use AmazonS3ConfigKey::*;
        let builder = AmazonS3Builder::new().with_client_options(client());
        let builder =
            self.settings("AWS_")?.fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let get = |key| builder.get_config_value(&key);
        let has = |key| get(key).is_some();
        check_endpoint(get(S3Endpoint).or(get(Endpoint)), get(Client(ClientConfigKey::AllowHttp)), "AWS")?;
        if get(Region).is_some_and(|region| !is_host_label(&region)) {
            return Err(invalid("AWS_REGION is not the name of a region"));
        }
        let signed = has(AccessKeyId) || has(SecretAccessKey) || (has(WebIdentityTokenFile) && has(RoleArn));
        let advice = match self.variables.contains_key("AWS_PROFILE") {
            true => {
                "AWS_PROFILE is not read, so run: eval \"$(aws configure export-credentials --format env)\""
            }
            false => "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        };
        let connector = self.connector(signed, advice);
        let none = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        let builder = match connector.unsigned {
            Some(_) => builder.with_skip_signature(true).with_credentials(fixed(none)),
            None => builder,
        };
        Ok(builder.with_bucket_name(bucket).with_retry(retries()).with_http_connector(connector))
    }

    fn google(&self, bucket: &str) -> Result<GoogleCloudStorageBuilder> {
        use GoogleConfigKey::*;
        let mut builder = GoogleCloudStorageBuilder::new().with_client_options(client());
        let home = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
        let login = self.variables.get(home.0).map(|folder| Path::new(folder).join(home.1));
        let login = login.map(|folder| folder.join("application_default_credentials.json"));
        if let Some(login) = login.filter(|login| login.is_file()) {
            builder = builder.with_application_credentials(login.to_string_lossy());
        }
        let builder =
            self.settings("GOOGLE_")?.fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let get = |key| builder.get_config_value(&key);
        check_endpoint(get(BaseUrl), get(Client(ClientConfigKey::AllowHttp)), "GOOGLE")?;
        let signed =
            [ServiceAccount, ServiceAccountKey, ApplicationCredentials].map(get).iter().any(Option::is_some);
        let advice = "set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login";
        let connector = self.connector(signed, advice);
        let builder = match connector.unsigned {
            Some(_) => builder
                .with_skip_signature(true)
                .with_credentials(fixed(GcpCredential { bearer: String::new() })),
            None => builder,
        };
        Ok(builder.with_bucket_name(bucket).with_retry(retries()).with_http_connector(connector))
    }

    fn azure(&self, container: &str) -> Result<MicrosoftAzureBuilder> {
        use AzureConfigKey::*;
        let builder = MicrosoftAzureBuilder::new().with_client_options(client());
        let builder =
            self.settings("AZURE_")?.fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let get = |key| builder.get_config_value(&key);
        let has = |key| get(key).is_some();
        let is_on = |key| get(key).is_some_and(|value| is_true(&value));
        check_endpoint(get(Endpoint), get(Client(ClientConfigKey::AllowHttp)), "AZURE")?;
        let signed = has(AccessKey)
            || has(SasKey)
            || has(Token)
            || (has(ClientId) && has(AuthorityId) && (has(ClientSecret) || has(FederatedTokenFile)))
            || is_on(UseAzureCli)
            || is_on(UseEmulator);
        let advice =
            "set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY; a connection string is not read";
        let connector = self.connector(signed, advice);
        let builder = match connector.unsigned {
            Some(_) => builder
                .with_skip_signature(true)
                .with_credentials(fixed(AzureCredential::SASToken(Vec::new()))),
            None => builder,
        };
        Ok(builder.with_container_name(container).with_retry(retries()).with_http_connector(connector))
    }

    /// `advice` says how to give credentials.
    fn connector(&self, has_credentials: bool, advice: &str) -> Connector {
        Connector { unsigned: (!has_credentials && !self.instance_credentials).then(|| advice.to_owned()) }
    }

    /// The variables that start with `prefix` and that the store knows.
    fn settings<Key: FromStr>(&self, prefix: &str) -> Result<impl Iterator<Item = (Key, &String)>> {
        let mut settings = Vec::new();
        for (name, value) in self.variables.iter().filter(|(name, _)| name.starts_with(prefix)) {
            let alias =
                ALIASES.iter().find(|(alias, usual)| alias == name && !self.variables.contains_key(*usual));
            let Ok(key) = alias.map_or(name.as_str(), |(_, usual)| usual).to_ascii_lowercase().parse() else {
                continue;
            };
            // object_store panics on a value that cannot be a header. A key may be a whole JSON file.
            if value.contains(char::is_control)
                && name != "GOOGLE_SERVICE_ACCOUNT_KEY"
                && !name.ends_with("CERTIFICATE")
            {
                return Err(invalid(format_args!("{name} contains a line end or another control character")));
            }
            settings.push((key, value));
        }
        Ok(settings.into_iter())
    }
}

fn check_endpoint(endpoint: Option<String>, allow_http: Option<String>, prefix: &str) -> Result<()> {
    let Some(endpoint) = endpoint else { return Ok(()) };
    let url = Url::parse(&endpoint).ok().filter(|_| endpoint.chars().all(|letter| letter.is_ascii_graphic()));
    match url.as_ref().map(Url::scheme) {
        Some("https") => Ok(()),
        Some("http") if allow_http.is_some_and(|value| is_true(&value)) => Ok(()),
        Some("http") => Err(invalid(format_args!(
            "the endpoint is not encrypted; set {prefix}_ALLOW_HTTP=true to use it"
        ))),
        _ => Err(invalid(format_args!(
            "the endpoint in the {prefix}_ variables is not an http:// or https:// URL"
        ))),
    }
}

pub(super) fn is_host_label(text: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

/// As object_store reads a flag.
pub(in crate::remote) fn is_true(value: &str) -> bool {
    ["1", "true", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str())
}

fn client() -> ClientOptions {
    ClientOptions::new().with_timeout(SILENCE)
}

/// Someone is waiting for the query, so there are fewer than object_store's ten retries in three minutes.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: RETRY_WINDOW, ..RetryConfig::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each cloud's requests would be signed. No store is built, so nothing can be sent.
    fn signs(variables: &[(&str, &str)], instance_credentials: bool) -> [bool; 3] {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let setup = Setup { variables: &variables, instance_credentials };
        let skips = [
            setup.s3("b").unwrap().get_config_value(&AmazonS3ConfigKey::SkipSignature),
            setup.google("b").unwrap().get_config_value(&GoogleConfigKey::SkipSignature),
            setup.azure("b").unwrap().get_config_value(&AzureConfigKey::SkipSignature),
        ];
        skips.map(|skip| skip.unwrap() == "false")
    }

    #[test]
    fn a_metadata_service_is_asked_for_credentials_only_after_opting_in() {
        let needs_a_service = [
            ("AWS_SKIP_SIGNATURE", "false"),
            ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2"),
            ("AWS_ROLE_ARN", "role"),
            ("AZURE_CLIENT_ID", "id"),
            ("AZURE_TENANT_ID", "tenant"),
        ];
        for variables in [&[][..], &needs_a_service] {
            assert_eq!(signs(variables, false), [false; 3]);
            assert_eq!(signs(variables, true), [true; 3]);
        }
        let keys = [
            ("AWS_ACCESS_KEY_ID", "id"),
            ("GOOGLE_SERVICE_ACCOUNT", "account.json"),
            ("AZURE_STORAGE_ACCOUNT_KEY", "key"),
        ];
        assert_eq!(signs(&keys, false), [true; 3]);
    }
}
