//! The `model` argument of a SQL function: a location, and options after `#`.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::base::{Device, Precision, Result, bail, error, excerpt};

/// The options that shape a model, each with whether it is a list. `docs/` says what they mean for each format.
const SHAPING: [(&str, bool); 11] = [
    ("activation", true),
    ("output", false),
    ("layers", true),
    ("eps", true),
    ("result", false),
    ("labels", true),
    ("missing", false),
    ("categories", true),
    ("trees", false),
    ("float32", true),
    ("unknown", false),
];

/// A parsed model argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModelSpec {
    /// The path or the URL of the file or folder.
    pub location: String,
    /// The options that shape the model.
    pub options: Options,
    /// Where this call must run.
    pub device: Option<Device>,
    /// How much its matrix products may round.
    pub precision: Option<Precision>,
    /// The class whose contributions are asked for.
    pub explain: Option<Explained>,
    /// What a text model is to compute.
    pub task: Option<Task>,
    /// The name of the saved prompt that a text model puts before each text.
    pub prompt: Option<String>,
    /// The only version of the file that may be used.
    pub version: Option<String>,
    /// Whether the caller wants a text model's scores. If so, a model whose head cannot be run is refused before its
    /// weights are read. This is no part of the argument's text.
    pub needs_head: bool,
    /// The argument as written, with only the options that shape the model.
    name: String,
}

/// What a text model computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Task {
    /// The vector of a text.
    Embed,
    /// The scores of a text, as transformers' pipeline gives them.
    Text,
    /// The scores of two texts that are read together, as `CrossEncoder.predict` gives them.
    Pair,
}

/// The class whose margin is divided among the features.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Explained {
    /// The only output, the second of two classes, or else each row's predicted class. It is written `*`.
    #[default]
    Default,
    /// A class by its label, or an output by its position from 0.
    Named(String),
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("*"),
            Self::Named(name) => f.write_str(&Options::escape(name).replace('*', "%2A")),
        }
    }
}

/// What a model file leaves out, or what the user wants instead of what it says. Each list has one entry or more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options(BTreeMap<&'static str, Vec<String>>);

/// What the option `unknown=` makes of a category that the model has not seen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknown {
    /// It is treated as NULL would be.
    Missing,
    Error,
}

impl Options {
    pub(crate) fn unknown(&self) -> Result<Option<Unknown>> {
        let read = |value| match value {
            "missing" => Ok(Unknown::Missing),
            "error" => Ok(Unknown::Error),
            other => bail!(Options, "unknown= takes missing or error, not '{}'", excerpt(other)),
        };
        self.one("unknown").map(read).transpose()
    }

    /// The entries of an option that is a list.
    pub fn list(&self, name: &str) -> Option<&[String]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// The value of any other option.
    pub fn one(&self, name: &str) -> Option<&str> {
        self.list(name)?.first().map(String::as_str)
    }

    /// Whether `output=none` asks for the scores before the link function, of a model that has a link of its own.
    pub(crate) fn drops_link(&self) -> Result<bool> {
        match self.one("output") {
            Some(name) if !name.eq_ignore_ascii_case("none") => {
                bail!(
                    Options,
                    "output={name} applies only to a safetensors model; this one takes output=none"
                )
            }
            name => Ok(name.is_some()),
        }
    }

    pub(crate) fn set(&mut self, name: &'static str, entries: Vec<String>) {
        self.0.insert(name, entries);
    }

    /// These options, and the `defaults` that they do not replace.
    pub(crate) fn or(&self, defaults: &Self) -> Self {
        Self(defaults.0.iter().chain(&self.0).map(|(&name, values)| (name, values.clone())).collect())
    }

    /// Refuses any other than the `allowed` ones, for a model that `what` describes.
    pub(crate) fn allow_only(&self, allowed: &[&str], what: &str) -> Result<()> {
        let other = self.0.keys().find(|name| !allowed.contains(name));
        other.map_or(Ok(()), |name| bail!(Options, "the option '{name}' does not apply to {what}"))
    }

    /// The text to paste at the end of a model's path, which already has these options.
    pub(crate) fn to_add<'a>(&self, key: &str, values: impl IntoIterator<Item = &'a str>) -> String {
        let values = Vec::from_iter(values.into_iter().map(Self::escape));
        format!("{}{key}={}", if self.0.is_empty() { '#' } else { '&' }, values.join(","))
    }

    /// Encodes the characters that would end a value or a SQL string, or be trimmed from it.
    pub fn escape(value: &str) -> String {
        let escape = |character: char| match character {
            '%' | ',' | '&' | '#' | '\'' | '\0'..=' ' | '\x7f' => format!("%{:02X}", character as u8),
            _ => character.to_string(),
        };
        value.chars().map(escape).collect()
    }
}

impl ModelSpec {
    /// Parses `path#key=value&key=value`.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(bare) = without_credentials(text) {
            bail!(
                Options,
                "'{bare}': a model's URL cannot have a password or a query, because plans and errors show it; \
                 give credentials to the store, and write a ? in a name as %3F"
            );
        }
        Self::parse_parts(text).map_err(|error| error.about(format_args!("'{text}'")))
    }

    /// Whether the location is a URL, and not a path.
    pub fn is_remote(&self) -> bool {
        Self::is_url(&self.name)
    }

    /// Whether a model's argument starts with a URL other than `file://`.
    pub fn is_url(argument: &str) -> bool {
        split_url(argument).is_some()
    }

    fn parse_parts(text: &str) -> Result<Self> {
        let (location, fragment) = text.split_once('#').unwrap_or((text, ""));
        let mut spec = Self {
            location: parse_location(location)?,
            options: Options::default(),
            device: None,
            precision: None,
            explain: None,
            task: None,
            prompt: None,
            version: None,
            needs_head: false,
            name: location.to_owned(),
        };
        let mut seen = Vec::new();
        for pair in fragment.split('&').filter(|pair| !pair.trim().is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                bail!(Options, "'{pair}' is not of the form option=value (write a # in a path as %23)");
            };
            let key = key.trim();
            if seen.contains(&key) {
                bail!(Options, "the option '{key}' is given twice");
            }
            seen.push(key);
            match (key, SHAPING.into_iter().find(|known| known.0 == key)) {
                ("device", _) => spec.device = Some(decode(key, value)?.parse()?),
                ("precision", _) => spec.precision = Some(decode(key, value)?.parse()?),
                ("explain", _) if value.trim() == "*" => spec.explain = Some(Explained::Default),
                ("explain", _) => spec.explain = Some(Explained::Named(decode(key, value)?)),
                ("task", _) => {
                    let unknown =
                        |_| error!(Options, "task= takes embed, text or pair, not '{}'", excerpt(value));
                    spec.task = Some(decode(key, value)?.parse().map_err(unknown)?);
                }
                ("prompt", _) => spec.prompt = Some(decode(key, value)?),
                ("version", _) => spec.version = Some(decode(key, value)?),
                (_, Some((key, is_list))) => {
                    let entries =
                        value.split(|character| is_list && character == ',').map(|entry| decode(key, entry));
                    spec.options.0.insert(key, entries.collect::<Result<_>>()?);
                    spec.name = Self::with_option(&spec.name, pair);
                }
                _ => {
                    let names = SHAPING.map(|known| known.0).join(", ");
                    bail!(
                        Options,
                        "unknown option '{key}'; the options are {names}, device, precision, explain, task, prompt and version"
                    )
                }
            }
        }
        Ok(spec)
    }

    /// The same options for another location, which needs no escape.
    pub(crate) fn at(self, location: String) -> Self {
        let name = location.clone() + self.name.find('#').map_or("", |start| &self.name[start..]);
        Self { location, name, ..self }
    }

    /// A model's argument with one more `option=value`.
    pub fn with_option(argument: &str, pair: &str) -> String {
        format!("{argument}{}{pair}", if argument.contains('#') { '&' } else { '#' })
    }

    /// The location and the options that shape the model, as written.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Writes an argument that parses to the same spec.
impl fmt::Display for ModelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device.map(|device| format!("device={device}"));
        let version = self.version.as_ref().map(|version| format!("version={version}"));
        let precision = self.precision.map(|precision| format!("precision={precision}"));
        let explain = self.explain.as_ref().map(|class| format!("explain={class}"));
        let task = self.task.map(|task| format!("task={task}"));
        let prompt = self.prompt.as_ref().map(|name| format!("prompt={}", Options::escape(name)));
        let pairs = [device, precision, explain, task, prompt, version].into_iter().flatten();
        f.write_str(&pairs.fold(self.name.clone(), |text, pair| Self::with_option(&text, &pair)))
    }
}

/// A plain path is taken as written, apart from `%23`, so that a `%` in a file name needs no escape.
fn parse_location(location: &str) -> Result<String> {
    match location.split_once("://") {
        _ if location.is_empty() => bail!(Options, "the model's path is empty"),
        _ if split_url(location).is_some() => Ok(location.to_owned()),
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => decode(
            "path",
            path.strip_prefix("localhost").filter(|rest| rest.starts_with('/')).unwrap_or(path),
        ),
        _ => Ok(location.replace("%23", "#")),
    }
}

/// The scheme and the rest, unless `text` is a path or a `file://` URL. MLflow's locations have no host, and one slash.
fn split_url(text: &str) -> Option<(&str, &str)> {
    let of_mlflow = || {
        text.split_once(':')
            .filter(|(scheme, rest)| ["models", "runs"].contains(scheme) && rest.starts_with('/'))
    };
    text.split_once("://").or_else(of_mlflow).filter(|(scheme, _)| {
        scheme.starts_with(|letter: char| letter.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
            && !scheme.eq_ignore_ascii_case("file")
    })
}

/// If `text` is a URL that may hold credentials, what can be shown of it.
fn without_credentials(text: &str) -> Option<String> {
    let (scheme, rest) = split_url(text.trim_start())?;
    let host = rest.split('/').next().unwrap_or_default();
    // An unescaped password may have a slash or a # in it. Azure's `container@account` is not a user.
    let has_port = |(_, port): (&str, &str)| host.ends_with(']') || port.parse::<u16>().is_ok();
    let has_user = (host.contains(':') && !host.rsplit_once(':').is_some_and(has_port))
        || (host.contains('@') && (host.contains(':') || !scheme.starts_with("abfs")));
    let (rest, has_user) = match rest.rsplit_once('@') {
        Some((_, after)) if has_user => (after, true),
        _ => (rest, false),
    };
    let location = rest.split('#').next().unwrap_or_default();
    let bare = location.split('?').next().unwrap_or_default();
    (has_user || bare != location).then(|| format!("{scheme}://{bare}"))
}

fn decode(key: &str, value: &str) -> Result<String> {
    if value.trim().is_empty() {
        bail!(Options, "'{key}' has an empty value");
    }
    let decoded = percent_decode_str(value.trim()).decode_utf8();
    Ok(decoded.map_err(|_| error!(Options, "the value of '{key}' is not UTF-8 once decoded"))?.into_owned())
}
