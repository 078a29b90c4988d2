//! Reads the tables of a FlatBuffers document, in which a field is known only by its position.

use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead};

use crate::base::{Error, Result, error};
use crate::import::booster::unknown_field;

/// How far past the known fields a newer version's are looked for.
const SPARE_FIELDS: usize = 16;

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    error!(Format, "the CatBoost model is damaged or cut short ({what}); save or download it again")
}

/// Takes the number that precedes each list and each document of the file, and gives it.
pub(super) fn take_size(rest: &mut &[u8]) -> Result<usize> {
    let (size, after) = rest.split_first_chunk().ok_or_else(|| damaged("a size is missing"))?;
    *rest = after;
    Ok(u32::from_le_bytes(*size) as usize)
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    document: &'a [u8],
    fields: planus::table_reader::Table<'a>,
    name: &'static str,
}

/// The position of a field in its document.
struct Place(usize);

impl TableRead<'_> for Place {
    fn from_buffer(buffer: SliceWithStartOffset, offset: usize) -> Result<Self, ErrorKind> {
        Ok(Self(buffer.offset_from_start + offset))
    }
}

/// What a table is, for errors, and the number of its fields that are known.
pub(super) type Kind = (&'static str, usize);

impl<'a> Table<'a> {
    /// Takes the next document from the file, and gives its root.
    pub fn take_document(rest: &mut &'a [u8], kind: Kind) -> Result<Self> {
        let size = take_size(rest)?;
        Self::at(rest.split_off(..size).ok_or_else(|| damaged(kind.0))?, 0, kind)
    }

    /// The table that the pointer at `position` leads to.
    fn at(document: &'a [u8], position: usize, (name, known): Kind) -> Result<Self> {
        let whole = SliceWithStartOffset { buffer: document, offset_from_start: 0 };
        let fields = planus::table_reader::Table::from_buffer(whole, position).map_err(|_| damaged(name))?;
        let table = Self { document, fields, name };
        match (known..known + SPARE_FIELDS).find(|&field| !matches!(table.get::<Place>(field), Ok(None))) {
            Some(field) => Err(unknown_field(&field.to_string(), name)),
            None => Ok(table),
        }
    }

    pub fn table(self, field: usize, kind: Kind) -> Result<Self> {
        let Place(position) = self.get(field)?.ok_or_else(|| damaged(self.name))?;
        Self::at(self.document, position, kind)
    }

    pub fn tables(self, field: usize, kind: Kind) -> Result<Vec<Self>> {
        let (count, Place(position)) = (self.list::<u32>(field)?.len(), self.or(field, Place(0))?);
        let first = position + self.or(field, 0u32)? as usize + size_of::<u32>();
        (0..count).map(|index| Self::at(self.document, first + index * size_of::<u32>(), kind)).collect()
    }

    /// A list of pairs of 32 bits each.
    pub fn pairs(self, field: usize) -> Result<impl ExactSizeIterator<Item = (u32, u32)>> {
        Ok(self.list::<u64>(field)?.iter().map(|both| (both as u32, (both >> 32) as u32)))
    }

    pub fn document_bytes(self) -> usize {
        self.document.len()
    }

    pub fn get<T: TableRead<'a>>(self, field: usize) -> Result<Option<T>> {
        self.fields.access(field, self.name, "").map_err(|_| damaged(self.name))
    }

    pub fn or<T: TableRead<'a>>(self, field: usize, default: T) -> Result<T> {
        Ok(self.get(field)?.unwrap_or(default))
    }

    /// A list of numbers, which is not copied. Any number of tables may share one.
    pub fn list<T: VectorRead<'a>>(self, field: usize) -> Result<Vector<'a, T>> {
        self.or(field, Vector::new_empty())
    }
}
