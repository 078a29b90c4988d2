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
const COPY_WORDS: usize = 3;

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
    Host {
        bytes: Cow<'a, [u8]>,
        is_offered: bool,
    },
    /// Null stands for a mask in which every row is present.
    Device {
        start: Ptr<u8>,
        bytes: usize,
    },
}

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
                Chunk::Device(chunk @ DeviceChunk { place, .. }) => {
                    let start = place.present.map_or(Ptr::NULL, |at| Ptr::new(self.chunks.hold(chunk), at));
                    Part::Device { start, bytes: place.rows }
                }
            });
        }

        let (values, masks) = (self.place_parts(values), self.place_parts(masks));
        for (index, chunk) in chunks.iter().enumerate() {
            if let Chunk::Host { rows, key: Some(key), .. } = *chunk {
                let (values, present) =
                    (values[index].0.offset(), masks.get(index).map(|mask| mask.0.offset()));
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

    /// Uploads the parts that the host has, and gives the start and the length of every part on the device.
    fn place_parts(&mut self, parts: Vec<Part<'a>>) -> Vec<(Ptr<u8>, usize)> {
        let uploads = [&mut self.upload, &mut self.chunks.offered];
        let mut ends = [Space::Upload, Space::Offered].map(|space| Ptr::new(space, 0));
        ends.iter_mut().zip(&uploads).for_each(|(end, upload)| *end = end.add_bytes(upload.bytes()));
        let mut sent = [Vec::new(), Vec::new()];
        let place = |part| match part {
            Part::Device { start, bytes } => (start, bytes),
            Part::Host { bytes, is_offered } => {
                let (to, length) = (usize::from(is_offered), bytes.len());
                let start = ends[to];
                ends[to] = start.add_bytes(length);
                sent[to].push(bytes);
                (start, length)
            }
        };
        let places = parts.into_iter().map(place).collect();
        for (upload, parts) in uploads.into_iter().zip(sent).filter(|(_, parts)| !parts.is_empty()) {
            upload.join(parts);
        }
        places
    }

    /// An array with all the parts, or null if there are none.
    fn contiguous(&mut self, parts: &[(Ptr<u8>, usize)], copies: &mut Vec<Word>) -> Ptr<u8> {
        let Some(&(first, _)) = parts.first() else { return Ptr::NULL };
        let follow = parts.windows(2).all(|pair| pair[0].0.add_bytes(pair[0].1) == pair[1].0);
        if follow && first.offset().is_multiple_of(ALIGNMENT) {
            return first;
        }
        let array: Ptr<u8> = self.kept.take(parts.iter().map(|part| part.1).sum());
        let mut target = array;
        for &(source, bytes) in parts {
            for start in (0..bytes).step_by(COPY_BYTES) {
                let length = Word::Value(COPY_BYTES.min(bytes - start) as u64);
                copies.extend([source.add_bytes(start).word(), target.add_bytes(start).word(), length]);
            }
            target = target.add_bytes(bytes);
        }
        array
    }
}
