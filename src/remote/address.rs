//! The URL of a remote model, in the one form that both the checks and the requests use.

use std::fmt;

use datafusion_predict_runtime::Result;
use datafusion_predict_runtime::source::Member;
use percent_encoding::percent_decode_str;
use url::Url;

use super::failure::invalid;

pub(super) const HUB_SCHEME: &str = "hf";
pub(super) const MLFLOW_MODELS: &str = "models";
const MLFLOW_RUNS: &str = "runs";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub scheme: String,
    /// The bucket, the container, the server with its port, or the owner on the hub.
    pub host: String,
    /// Decoded. None is empty, `.` or `..`.
    pub path: Vec<String>,
    /// What follows `@` in the name of a repository on the hub, or of a model in MLflow's registry.
    pub revision: Option<String>,
    /// Whether it is known not to name a file.
    pub is_folder: bool,
}

impl Address {
    /// Not by `Url`, which would resolve `..` silently and drop tabs from a key.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').ok_or_else(|| invalid("this is not a URL"))?;
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let scheme = scheme.to_ascii_lowercase();
        let mut parts: Vec<&str> = path.split('/').collect();
        let mut revision = None;
        if let Some((name, wanted)) =
            parts[0].split_once('@').filter(|_| [HUB_SCHEME, MLFLOW_MODELS].contains(&scheme.as_str()))
        {
            parts[0] = name;
            revision = Some(segments(wanted)?.join("/"));
        }
        let host = match scheme.as_str() {
            "https" => host.strip_suffix(":443").unwrap_or(host).to_ascii_lowercase(),
            "http" => host.strip_suffix(":80").unwrap_or(host).to_ascii_lowercase(),
            _ => host.to_owned(),
        };
        let is_folder = parts.last() == Some(&"");
        Ok(Self { scheme, host, path: segments(&parts.join("/"))?, revision, is_folder })
    }

    /// What a store is registered under.
    pub fn root(&self) -> Result<Url> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "-._~:@[]".contains(letter);
        let root = Url::parse(&format!("{}://{}", self.scheme, self.host)).ok();
        root.filter(|_| self.host.chars().all(is_plain))
            .ok_or_else(|| invalid(format_args!("'{}' is not the name of a bucket or a server", self.host)))
    }

    pub fn is_of_mlflow(&self) -> bool {
        [MLFLOW_MODELS, MLFLOW_RUNS].contains(&self.scheme.as_str())
    }

    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or("main")
    }

    /// Whether there can be such a file.
    pub fn may_have(&self, member: &Member) -> bool {
        *member != Member::Itself || !self.is_folder
    }

    /// The address of one of the model's files.
    pub fn of(&self, member: &Member) -> Self {
        let (folder, name) = match member {
            Member::Itself => return self.clone(),
            Member::Beside(name) => (&self.path[..self.path.len().saturating_sub(1)], name),
            Member::Within(name) => (&self.path[..], name),
        };
        let name = name.split('/').filter(|part| !["", "."].contains(part)).map(str::to_owned);
        Self { path: folder.iter().cloned().chain(name).collect(), ..self.clone() }
    }

    /// Compares whole names, so that `models` does not cover `models-old`.
    pub fn is_under(&self, prefix: &Self) -> bool {
        self.scheme == prefix.scheme
            && (self.host == prefix.host || (prefix.host.is_empty() && prefix.path.is_empty()))
            && self.path.starts_with(&prefix.path)
            && (prefix.revision.is_none()
                || prefix.revision == self.revision
                || (self.scheme == HUB_SCHEME && prefix.revision() == self.revision()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slashes = if self.is_of_mlflow() && self.host.is_empty() { "" } else { "//" };
        write!(f, "{}:{slashes}{}", self.scheme, self.host)?;
        for (position, part) in self.path.iter().enumerate() {
            write!(f, "/{part}")?;
            if let Some(revision) = self.revision.as_ref().filter(|_| position == 0) {
                write!(f, "@{}", revision.replace('/', "%2F"))?;
            }
        }
        Ok(())
    }
}

fn segments(path: &str) -> Result<Vec<String>> {
    let path =
        percent_decode_str(path).decode_utf8().map_err(|_| invalid("the URL is not UTF-8 once decoded"))?;
    // Some servers take a backslash for a slash, and cut a name at a semicolon.
    if path.split(['/', '\\', ';']).any(|part| part == "." || part == "..") {
        return Err(invalid("a model's URL cannot contain '.' or '..' as a folder"));
    }
    Ok(path.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect())
}
