//! Turns the levels and values of one data page into rows.

use bytes::Bytes;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::errors::Result;

use super::corrupt;
use super::layout::Leaf;
use super::lists::Lists;
use super::runs::Runs;

pub(super) struct DataPage {
    /// The levels that have not been read. There is one for each element, and for each row that has none.
    left: usize,
    /// A zero starts a row.
    repetitions: Runs,
    definitions: Runs,
    values: Values,
}

enum Values {
    Plain(Bytes),
    Indices { indices: Runs, dictionary: Bytes },
}

impl DataPage {
    pub fn new(page: Page, leaf: &Leaf, dictionary: Option<&Bytes>) -> Result<Self> {
        let (mut rest, left) = (page.buffer().clone(), page.num_values() as usize);
        let (repetitions, definitions) = match page {
            Page::DataPage {
                rep_level_encoding: Encoding::RLE, def_level_encoding: Encoding::RLE, ..
            } => (take_prefixed(&mut rest)?, take_prefixed(&mut rest)?),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => (
                take(&mut rest, rep_levels_byte_len as usize)?,
                take(&mut rest, def_levels_byte_len as usize)?,
            ),
            _ => return Err(corrupt("a page's levels have an encoding that the footer does not list")),
        };
        let values = match page.encoding() {
            Encoding::PLAIN => Values::Plain(rest),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of NULLs may have no values at all, and its column no dictionary.
                let width = take(&mut rest, 1).map_or(0, |width| width[0]);
                let dictionary = dictionary.cloned().unwrap_or_default();
                Values::Indices { indices: Runs::new(rest, width)?, dictionary }
            }
            _ => return Err(corrupt("a page's values have an encoding that the footer does not list")),
        };
        let definitions = Runs::new(definitions, leaf.value_level.ilog2() as u8 + 1)?;
        Ok(Self { left, repetitions: Runs::new(repetitions, 1)?, definitions, values })
    }

    pub fn is_finished(&self) -> bool {
        self.left == 0
    }

    /// Reads the rest of the row that an earlier page began, and up to `rows` more, into `lists` or into nothing.
    /// Returns how many rows it began. `is_open` says whether the latest row has elements, and so may have more.
    pub fn read(
        &mut self,
        leaf: &Leaf,
        rows: usize,
        is_open: &mut bool,
        mut lists: Option<&mut Lists>,
    ) -> Result<usize> {
        let (levels, starts) = self.repetitions.find_zeros(rows, self.left)?;
        let (mut at, mut later) = (0, starts.as_slice());
        while at < levels {
            let (level, count) = self.definitions.next_equal(levels - at)?;
            let begun;
            (begun, later) = later.split_at(later.iter().take_while(|&&start| start < at + count).count());
            let (has_elements, is_null) = (level >= leaf.element_level, level + 1 < leaf.element_level);
            let is_sound = match has_elements {
                true => level <= leaf.value_level && (*is_open || begun.first() == Some(&at)),
                // DuckDB writes a level for each element of a NULL array of fixed size.
                false if is_null => !*is_open || begun.first() == Some(&at),
                false => begun.len() == count,
            };
            if !is_sound {
                return Err(corrupt("a page's levels do not describe lists"));
            }
            *is_open = has_elements;
            match lists.as_deref_mut() {
                Some(lists) if has_elements => {
                    lists.start_rows(begun.iter().map(|start| start - at));
                    match level == leaf.value_level {
                        true => self.values.read(count, leaf.list.size, lists)?,
                        false => lists.add_null_values(count),
                    }
                }
                Some(lists) => lists.add_bare_rows(begun.len(), is_null),
                None if level == leaf.value_level => self.values.skip(count, leaf.list.size)?,
                None => {}
            }
            at += count;
        }
        self.left -= levels;
        if self.is_finished() && matches!(&self.values, Values::Plain(rest) if rest.len() >= leaf.list.size) {
            return Err(corrupt("a page has more values than its levels say"));
        }
        Ok(starts.len())
    }
}

impl Values {
    fn read(&mut self, count: usize, size: usize, lists: &mut Lists) -> Result<()> {
        match self {
            Self::Plain(rest) => take(rest, count.saturating_mul(size)).map(|bytes| lists.add_values(&bytes)),
            Self::Indices { indices, dictionary } => {
                let slots = lists.add_slots(count);
                match size {
                    2 => indices.look_up(dictionary.as_chunks::<2>().0, slots.as_chunks_mut().0),
                    4 => indices.look_up(dictionary.as_chunks::<4>().0, slots.as_chunks_mut().0),
                    _ => indices.look_up(dictionary.as_chunks::<8>().0, slots.as_chunks_mut().0),
                }
            }
        }
    }

    fn skip(&mut self, count: usize, size: usize) -> Result<()> {
        match self {
            Self::Plain(rest) => take(rest, count.saturating_mul(size)).map(drop),
            Self::Indices { indices, .. } => indices.skip(count),
        }
    }
}

/// The entries of a dictionary page, each of `size` bytes.
pub(super) fn dictionary_entries(page: &Page, size: usize) -> Result<Bytes> {
    if !matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY) {
        return Err(corrupt("a dictionary is not plainly encoded"));
    }
    take(&mut page.buffer().clone(), (page.num_values() as usize).saturating_mul(size))
}

fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    if length <= bytes.len() { Ok(bytes.split_to(length)) } else { Err(corrupt("a page is too short")) }
}

/// Takes a length of four bytes, and then that many.
fn take_prefixed(bytes: &mut Bytes) -> Result<Bytes> {
    let length = take(bytes, 4)?.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    take(bytes, length)
}
