//! The first columns of a job, from their chunks.
//!
//! Chunks that lie one after another on the device are read where they are. One kernel copies the others together.

use std::borrow::Cow;
use std::sync::Arc;

use super::upload::check_rows;
use super::{Column, Planner, Upload, array_bytes};
use crate::base::{Result, bail};
use crate::cuda::address::{ALIGNMENT, Ptr, Space, Word};
use crate::cuda::chunk::{Chunk, DeviceChunk, Place, Places};
use crate::cuda::driver::DeviceMemory;
use crate::cuda::kernels::{CopyChunks, THREADS};

/// The most that one block of threads copies.
const COPY_BYTES: usize = 32 << 10;
/// The fields of `Copy` in columns.cu.
const COPY_WORDS: usize = 4;

/// What a job has to do with the rows that a device keeps.
pub struct Chunks<'a> {
    /// The rows that it offers to the device, and where each chunk is among them.
    pub offered: Upload<'a>,
    pub places: Places,
    /// What is behind each [`Space::Cached`].
    pub blocks: Vec<Arc<DeviceMemory>>,
}

impl Chunks<'_> {
    pub(super) fn new() -> Self {
        Self { offered: Upload::to(Space::Offered), places: Vec::new(), blocks: Vec::new() }
    }

    fn hold(&mut self, chunk: &DeviceChunk) -> Space {
        let known = self.blocks.iter().position(|block| Arc::ptr_eq(block, &chunk.block));
        Space::Cached(known.unwrap_or_else(|| {
            self.blocks.push(Arc::clone(&chunk.block));
            self.blocks.len() - 1
        }))
    }
}

/// A chunk's part of an array, which is either its values or its mask.
enum Part<'a> {
    Host { bytes: Cow<'a, [u8]>, is_offered: bool },
    Repeated { row: &'a [u8], rows: usize },
    Device { start: Ptr<u8>, bytes: usize },
}

/// A part on the device.
#[derive(Clone, Copy)]
struct Placed {
    start: Ptr<u8>,
    bytes: usize,
    /// If it repeats one row, the bytes of that row. Otherwise 0.
    period: usize,
}

/// The mask of a row that has a value.
const PRESENT: &[u8] = &[1];

impl<'a> Planner<'a> {
    pub(super) fn inputs(&mut self) -> Result<()> {
        let mut copies = Vec::new();
        for (id, chunks) in self.batch.columns.iter().enumerate() {
            let column =
                self.input(chunks, &mut copies).map_err(|error| error.about(format_args!("column {id}")))?;
            self.push(column);
        }
        if !copies.is_empty() {
            let (blocks, copies) = (copies.len() / COPY_WORDS, self.upload.table(copies));
            self.launch(blocks * THREADS, CopyChunks { copies });
        }
        Ok(())
    }

    fn input(&mut self, chunks: &[Chunk<'a>], copies: &mut Vec<Word>) -> Result<Column> {
        let Some((element, width)) = chunks.first().map(Chunk::shape) else {
            bail!(Input, "it has no chunks")
        };
        let (mut values, mut masks, mut has_mask) = (Vec::new(), Vec::new(), false);
        for chunk in chunks {
            if chunk.shape() != (element, width) {
                bail!(Input, "its chunks differ in type or width");
            }
            match *chunk {
                Chunk::Host { rows, column, key } => {
                    check_rows(&column, rows)?;
                    values.push(Part::Host { bytes: column.values.into(), is_offered: key.is_some() });
                    has_mask |= column.present.is_some();
                }
                Chunk::Repeated { rows, column } => {
                    check_rows(&column, 1)?;
                    values.push(Part::Repeated { row: column.values, rows });
                    has_mask |= column.present.is_some();
                }
                Chunk::Device(chunk @ DeviceChunk { place, .. }) => {
                    let start = Ptr::new(self.chunks.hold(chunk), place.values);
                    values.push(Part::Device { start, bytes: place.rows * width * element.bytes() });
                    has_mask |= place.present.is_some();
                }
            }
        }
        let rows: usize = chunks.iter().map(Chunk::rows).sum();
        if rows != self.input_rows {
            bail!(Input, "its chunks have {rows} rows, not {}", self.input_rows);
        }
        array_bytes(rows, width, element.bytes())?;
        for chunk in chunks.iter().filter(|_| has_mask) {
            masks.push(match *chunk {
                Chunk::Host { rows, column, key } => {
                    let bytes = column.present.map_or_else(|| vec![1; rows].into(), Cow::from);
                    Part::Host { bytes, is_offered: key.is_some() }
                }
                Chunk::Repeated { rows, column } => {
                    Part::Repeated { row: column.present.unwrap_or(PRESENT), rows }
                }
                Chunk::Device(chunk @ DeviceChunk { place, .. }) => match place.present {
                    Some(at) => {
                        Part::Device { start: Ptr::new(self.chunks.hold(chunk), at), bytes: place.rows }
                    }
                    None => Part::Repeated { row: PRESENT, rows: place.rows },
                },
            });
        }

        let (values, masks) = (self.place_parts(values), self.place_parts(masks));
        for (index, chunk) in chunks.iter().enumerate() {
            if let Chunk::Host { rows, key: Some(key), .. } = *chunk {
                let (values, present) =
                    (values[index].start.offset(), masks.get(index).map(|mask| mask.start.offset()));
                self.chunks.places.push((key.clone(), Place { rows, element, width, values, present }));
            }
        }
        Ok(Column {
            element,
            width,
            values: self.contiguous(&values, copies),
            present: self.contiguous(&masks, copies),
        })
    }

    /// Uploads the parts that the host has, and gives the place of every part on the device.
    fn place_parts(&mut self, parts: Vec<Part<'a>>) -> Vec<Placed> {
        let uploads = [&mut self.upload, &mut self.chunks.offered];
        let mut ends = [Space::Upload, Space::Offered].map(|space| Ptr::new(space, 0));
        ends.iter_mut().zip(&uploads).for_each(|(end, upload)| *end = end.add_bytes(upload.bytes()));
        let mut sent = [Vec::new(), Vec::new()];
        let mut send = |to: usize, bytes: Cow<'a, [u8]>| {
            let start = ends[to];
            ends[to] = start.add_bytes(bytes.len());
            sent[to].push(bytes);
            start
        };
        let place = |part| match part {
            Part::Device { start, bytes } => Placed { start, bytes, period: 0 },
            Part::Repeated { row, rows } => {
                Placed { start: send(0, row.into()), bytes: rows * row.len(), period: row.len() }
            }
            Part::Host { bytes, is_offered } => {
                Placed { bytes: bytes.len(), start: send(is_offered.into(), bytes), period: 0 }
            }
        };
        let places = parts.into_iter().map(place).collect();
        for (upload, parts) in uploads.into_iter().zip(sent).filter(|(_, parts)| !parts.is_empty()) {
            upload.join(parts);
        }
        places
    }

    /// An array with all the parts, or null if there are none.
    fn contiguous(&mut self, parts: &[Placed], copies: &mut Vec<Word>) -> Ptr<u8> {
        let Some(first) = parts.first().map(|part| part.start) else { return Ptr::NULL };
        let follow = parts.windows(2).all(|pair| pair[0].start.add_bytes(pair[0].bytes) == pair[1].start);
        if follow && parts.iter().all(|part| part.period == 0) && first.offset().is_multiple_of(ALIGNMENT) {
            return first;
        }
        let array: Ptr<u8> = self.kept.take(parts.iter().map(|part| part.bytes).sum());
        let mut target = array;
        for &Placed { start, bytes, period } in parts {
            for done in (0..bytes).step_by(COPY_BYTES) {
                let (source, phase) =
                    done.checked_rem(period).map_or((start.add_bytes(done), 0), |phase| (start, phase));
                let numbers = [COPY_BYTES.min(bytes - done) as u64, period as u64 | (phase as u64) << 32];
                copies.extend(
                    [source.word(), target.add_bytes(done).word()]
                        .into_iter()
                        .chain(numbers.map(Word::Value)),
                );
            }
            target = target.add_bytes(bytes);
        }
        array
    }
}
