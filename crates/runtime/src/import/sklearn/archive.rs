//! The objects in a `.skops` file: a zip archive with a tree of JSON nodes, and a file for each array.

use std::cell::{Cell, RefCell};
use std::io::{Cursor, Read};

use serde_json::Value;
use zip::ZipArchive;

use super::npy::Array;
use super::scalar::Scalar;
use crate::base::limits::{MAX_FILE_BYTES, MAX_SKOPS_SCHEMA_BYTES};
use crate::base::{Error, Result, bail, error, excerpt};

const SCHEMA: &str = "schema.json";
const NEWEST_PROTOCOL: u64 = 2;
/// Objects may share an array. Each array is read at most about this many times, on average.
const READS: u64 = 64;

/// Whether an archive's first file is named as skops names them.
pub(super) fn recognises(start: &[u8]) -> bool {
    let name = || {
        let length = u16::from_le_bytes(*start.get(26..)?.first_chunk()?);
        str::from_utf8(start.get(30..)?.get(..length.into())?).ok()
    };
    let is_of_skops = |name: &str| match name.rsplit_once('.') {
        Some((id, "npy" | "npz" | "bin")) => id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'),
        _ => name == SCHEMA,
    };
    start.starts_with(b"PK\x03\x04") && name().is_some_and(is_of_skops)
}

pub(super) struct Archive<'a> {
    files: RefCell<ZipArchive<Cursor<&'a [u8]>>>,
    /// The bytes that may still be unpacked.
    room: Cell<u64>,
    schema: Value,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Format, "the skops archive is damaged or cut short ({cause}); save or download it again")
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let (mut files, mut unpacked) = (ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?, 0u64);
        for index in 0..files.len() {
            unpacked = unpacked.saturating_add(files.by_index_raw(index).map_err(damaged)?.size());
        }
        if unpacked > MAX_FILE_BYTES {
            bail!(Limit, "the archive unpacks to {unpacked} bytes; the limit is {MAX_FILE_BYTES}");
        }
        let Ok(size) = files.by_name(SCHEMA).map(|schema| schema.size()) else {
            bail!(Format, "not a model that can be run: the file is a zip archive without skops's {SCHEMA}");
        };
        if size > MAX_SKOPS_SCHEMA_BYTES {
            bail!(
                Limit,
                "the archive's {SCHEMA} unpacks to {size} bytes; the limit is {MAX_SKOPS_SCHEMA_BYTES}"
            );
        }
        let room = Cell::new((READS * unpacked).min(MAX_FILE_BYTES));
        let mut archive = Self { files: RefCell::new(files), room, schema: Value::Null };
        archive.schema = serde_json::from_slice(&archive.read(SCHEMA)?).map_err(damaged)?;
        match archive.schema["protocol"].as_u64() {
            Some(..=NEWEST_PROTOCOL) => Ok(archive),
            Some(newer) => bail!(
                Format,
                "the file has skops's protocol {newer}, which is too new; upgrade datafusion-predict"
            ),
            None => Err(damaged("it has no protocol")),
        }
    }

    pub fn root(&'a self) -> Object<'a> {
        Object { archive: self, node: &self.schema, name: "the model" }
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut files = self.files.borrow_mut();
        let file = files.by_name(name).map_err(damaged)?;
        let (size, mut bytes) = (file.size(), Vec::new());
        let room = self.room.get().checked_sub(size);
        self.room.set(room.ok_or_else(|| error!(Limit, "the model uses its arrays too many times over"))?);
        // Reading to the end checks the checksum.
        file.take(size + 1).read_to_end(&mut bytes).map_err(damaged)?;
        if bytes.len() as u64 == size { Ok(bytes) } else { Err(damaged("a file's size is wrong")) }
    }
}

/// A Python value. Nothing is ever constructed or called from it.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    archive: &'a Archive<'a>,
    node: &'a Value,
    /// The field that holds it, for errors.
    name: &'a str,
}

impl<'a> Object<'a> {
    fn word(self, key: &str) -> &'a str {
        self.node[key].as_str().unwrap_or_default()
    }

    pub fn class(self) -> &'a str {
        self.word("__class__")
    }

    pub fn module(self) -> &'a str {
        self.word("__module__")
    }

    fn unexpected(self, wanted: &str) -> Error {
        error!(Format, "'{}' is a {}, where {wanted} is needed", excerpt(self.name), excerpt(self.class()))
    }

    /// The attributes of an object, or the entries of a dictionary.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.entries().into_iter().flatten().map(move |(name, node)| (&name[..], Self { node, name, ..self }))
    }

    fn entries(self) -> Option<&'a serde_json::Map<String, Value>> {
        let dictionary =
            if self.word("__loader__") == "DictNode" { self.node } else { &self.node["content"] };
        dictionary["content"].as_object()
    }

    /// A field, unless it is absent or `None`.
    pub fn find(self, name: &str) -> Option<Self> {
        let (name, node) = self.entries()?.get_key_value(name)?;
        Some(Self { node, name, ..self }).filter(|field| !field.is_none())
    }

    pub fn get(self, name: &str) -> Result<Self> {
        self.find(name)
            .ok_or_else(|| error!(Format, "it has no '{}'; fit the model before saving it", excerpt(name)))
    }

    pub fn is_none(self) -> bool {
        self.json() == Some("null")
    }

    /// Whether it is this string, as a step can be in place of an estimator.
    pub fn is(self, text: &str) -> bool {
        self.json().and_then(|json| json.strip_prefix('"')?.strip_suffix('"')) == Some(text)
    }

    /// Whether a field is present and true.
    pub fn has_flag(self, name: &str) -> Result<bool> {
        Ok(self.find(name).map(Self::number).transpose()?.is_some_and(|flag| flag != 0.0))
    }

    fn json(self) -> Option<&'a str> {
        (self.word("__loader__") == "JsonNode").then(|| self.word("content"))
    }

    /// The elements of a list, a tuple, or an array of objects.
    pub fn items(self) -> Result<Vec<Self>> {
        let nodes = self.node["content"].as_array().ok_or_else(|| self.unexpected("a list"))?;
        Ok(nodes.iter().map(|node| Self { node, ..self }).collect())
    }

    /// The content of a `bytes` or a `bytearray`.
    pub fn bytes(self) -> Result<Vec<u8>> {
        self.archive.read(self.node["file"].as_str().ok_or_else(|| self.unexpected("an array"))?)
    }

    /// An array or a NumPy scalar. For a `dtype` it is an empty array of that type.
    pub fn array(self) -> Result<Array> {
        match self.word("__loader__") {
            "DTypeNode" => Self { node: &self.node["content"], ..self }.array(),
            "NdArrayNode" => Array::parse(self.bytes()?)
                .map_err(|error| error.about(format_args!("'{}'", excerpt(self.name)))),
            _ => Err(self.unexpected("a dense array")),
        }
    }

    /// Whether it is an array of float32, or that type.
    pub fn is_f32(self) -> bool {
        self.class() == "float32" || self.array().is_ok_and(|array| array.is_f32())
    }

    /// Whether it is an array of Python objects.
    pub fn holds_objects(self) -> bool {
        self.node["content"].is_array()
    }

    /// All the values of a list or an array, row after row. A scalar is one value.
    pub fn scalars(self) -> Result<Vec<Scalar>> {
        match self.json() {
            Some(json) => Ok(vec![Scalar::from_json(json)?]),
            None if self.holds_objects() => self.items()?.into_iter().map(Self::scalar).collect(),
            None => self.array()?.scalars(),
        }
    }

    pub fn scalar(self) -> Result<Scalar> {
        let [only] = self.scalars()?.try_into().map_err(|_| self.unexpected("a single value"))?;
        Ok(only)
    }

    pub fn numbers(self) -> Result<Vec<f64>> {
        match self.json().is_some() || self.holds_objects() {
            true => self.scalars()?.iter().map(Scalar::number).collect(),
            false => self.array()?.numbers(""),
        }
    }

    pub fn number(self) -> Result<f64> {
        self.scalar()?.number()
    }

    pub fn text(self) -> Result<String> {
        if let Scalar::Text(text) = self.scalar()? { Ok(text) } else { Err(self.unexpected("a text")) }
    }

    /// Whole numbers, each below `end`.
    pub fn positions(self, end: usize) -> Result<Vec<usize>> {
        let position = |number: f64| match number.fract() == 0.0 && (0.0..end as f64).contains(&number) {
            true => Ok(number as usize),
            false => {
                bail!(Format, "'{}' has {number}, which is not a position below {end}", excerpt(self.name))
            }
        };
        self.numbers()?.into_iter().map(position).collect()
    }
}
