//! NumPy's `.npy` arrays, of numbers, texts or records.
//!
//! The header is a Python literal, which is read as JSON. The `npyz` crate would allocate what a header claims before it checks it.

use serde::Deserialize;

use super::scalar::Scalar;
use crate::base::{Result, bail, error, excerpt};

pub(super) struct Array {
    pub shape: Vec<usize>,
    /// One with no name, unless the elements are records.
    fields: Vec<Field>,
    is_transposed: bool,
    element_bytes: usize,
    data: Vec<u8>,
}

struct Field {
    name: String,
    /// As in NumPy's `dtype.kind`.
    kind: char,
    start: usize,
    bytes: usize,
}

#[derive(Deserialize)]
struct Header {
    descr: Description,
    fortran_order: bool,
    shape: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Description {
    Plain(String),
    Records(Vec<(String, String)>),
}

impl Array {
    pub fn parse(mut file: Vec<u8>) -> Result<Self> {
        let damaged = || error!(Format, "an array is damaged");
        let [0x93, b'N', b'U', b'M', b'P', b'Y', 1, 0, low, high, ref rest @ ..] = file[..] else {
            return Err(damaged());
        };
        let length = usize::from(u16::from_le_bytes([low, high]));
        let literal = rest.get(..length).and_then(|text| str::from_utf8(text).ok()).ok_or_else(damaged)?;
        let changes = [
            ("'", "\""),
            ("(", "["),
            (")", "]"),
            (",]", "]"),
            (", }", "}"),
            (": True", ": true"),
            (": False", ": false"),
        ];
        let json = changes.iter().fold(literal.to_owned(), |text, (python, json)| text.replace(python, json));
        let Header { descr, fortran_order, shape } = serde_json::from_str(&json).map_err(|_| damaged())?;
        let types = match descr {
            Description::Plain(only) => vec![(String::new(), only)],
            Description::Records(fields) => fields,
        };
        let (mut fields, mut element_bytes) = (Vec::new(), 0);
        for (name, dtype) in types {
            let (kind, bytes) = kind_and_size(&dtype).ok_or_else(|| {
                error!(Format, "an array has the type '{}', which is not supported", excerpt(&dtype))
            })?;
            // NumPy lists padding as a field too.
            if kind != 'V' {
                fields.push(Field { name, kind, start: element_bytes, bytes });
            }
            element_bytes += bytes;
        }
        let header_bytes = file.len() - rest.len() + length;
        file.drain(..header_bytes);
        let size = shape.iter().try_fold(element_bytes, |size, &length| size.checked_mul(length));
        if size != Some(file.len()) || fields.is_empty() || (fortran_order && shape.len() > 2) {
            return Err(damaged());
        }
        Ok(Self {
            is_transposed: fortran_order && shape.len() == 2,
            shape,
            fields,
            element_bytes,
            data: file,
        })
    }

    pub fn is_f32(&self) -> bool {
        matches!(self.fields[..], [Field { kind: 'f', bytes: 4, .. }])
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| &field.name[..])
    }

    /// Row after row.
    pub fn scalars(&self) -> Result<Vec<Scalar>> {
        self.values("")?.collect()
    }

    /// One field of each record, or with an empty name the elements themselves.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        self.values(name)?.map(|value| value?.number()).collect()
    }

    fn values(&self, name: &str) -> Result<impl Iterator<Item = Result<Scalar>>> {
        let Some(field) = self.fields.iter().find(|field| field.name == name) else {
            bail!(Format, "an array lacks the field '{name}'");
        };
        Ok((0..self.data.len() / self.element_bytes).map(move |index| {
            let stored = match self.shape[..] {
                [rows, columns] if self.is_transposed => index % columns * rows + index / columns,
                _ => index,
            };
            decode(field.kind, &self.data[stored * self.element_bytes + field.start..][..field.bytes])
        }))
    }
}

/// Of a little-endian type such as `<f8`.
fn kind_and_size(dtype: &str) -> Option<(char, usize)> {
    let mut letters = dtype.strip_prefix(['<', '|'])?.chars();
    match (letters.next()?, usize::from(letters.as_str().parse::<u16>().ok()?)) {
        own @ (('f', 4 | 8) | ('i' | 'u', 1 | 2 | 4 | 8) | ('b', 1) | ('V', 1..)) => Some(own),
        ('U', characters @ 1..) => Some(('U', 4 * characters)),
        _ => None,
    }
}

fn decode(kind: char, bytes: &[u8]) -> Result<Scalar> {
    if kind == 'U' {
        let text: Option<String> =
            bytes.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code))).collect();
        let text = text.ok_or_else(|| error!(Format, "an array has a text that is not Unicode"))?;
        return Ok(Scalar::Text(text.trim_end_matches('\0').to_owned()));
    }
    let (bits, unused) =
        (bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)), 64 - 8 * bytes.len());
    Ok(Scalar::Number(match (kind, bytes.len()) {
        ('f', 4) => f32::from_bits(bits as u32).into(),
        ('f', _) => f64::from_bits(bits),
        ('i', _) => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }))
}
