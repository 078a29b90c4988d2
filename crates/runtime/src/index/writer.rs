//! Lays out a segment's file, a run of rows at a time.

use std::sync::Arc;

use super::calibration::Calibration;
use super::encoder::{Encoded, Encoder, Exceptions};
use super::format::{Description, Footer, Run, vector_checksum};
use super::geometry::Spreads;
use super::list::{List, entry_bytes};

/// Gives the bytes of a segment. The caller writes what each method returns, in the order of the calls.
pub struct SegmentWriter {
    encoder: Arc<Encoder>,
    calibration: Calibration,
    /// For each list, its rows in this run.
    pending: Vec<Vec<u8>>,
    pending_rows: u32,
    /// For each list: its rows, and the sums of their squared distances and of their cosines.
    totals: Vec<[f64; 3]>,
    exceptions: Exceptions,
    runs: Vec<Run>,
    rows: u32,
}

impl SegmentWriter {
    /// For the rows that `encoder` encodes.
    pub fn new(encoder: Arc<Encoder>) -> Self {
        let lists = encoder.geometry.lists();
        Self {
            calibration: Calibration::new(&encoder),
            encoder,
            pending: vec![Vec::new(); lists],
            pending_rows: 0,
            totals: vec![[0.0; 3]; lists],
            exceptions: Exceptions::default(),
            runs: Vec::new(),
            rows: 0,
        }
    }

    /// The memory that it holds beside the [run](Self::run_bytes).
    pub fn fixed_bytes(&self) -> usize {
        self.calibration.bytes() + 3 * size_of_val(&self.encoder.geometry.centroids[..])
    }

    /// The size of the run so far. Holding and [ending](Self::end_run) it take up to three times that.
    pub fn run_bytes(&self) -> usize {
        self.pending_rows as usize * entry_bytes(self.encoder.geometry.width())
    }

    /// Adds the next rows. `vectors` has the same number of bytes for each, which a search gets back as they are.
    pub fn add(&mut self, encoded: Encoded, vectors: &[u8]) -> Vec<u8> {
        let entries = encoded.entries.chunks_exact(entry_bytes(self.encoder.geometry.width()));
        for (entry, member) in entries.zip(encoded.members) {
            self.pending[member.list as usize].extend_from_slice(entry);
            let totals = self.totals[member.list as usize].iter_mut();
            totals.zip([1.0, member.square, member.cosine]).for_each(|(total, own)| *total += f64::from(own));
        }
        self.exceptions.undefined.extend(encoded.exceptions.undefined);
        self.exceptions.extreme.extend(encoded.exceptions.extreme);
        self.exceptions.zero.extend(encoded.exceptions.zero);

        let (size, mut bytes) =
            (vectors.len() / encoded.rows.max(1), Vec::with_capacity(vectors.len() + 4 * encoded.rows));
        for at in 0..encoded.rows {
            let vector = &vectors[at * size..][..size];
            bytes.extend_from_slice(vector);
            bytes.extend(vector_checksum(self.rows, vector));
            self.rows += 1;
        }
        self.pending_rows += encoded.rows as u32;
        bytes
    }

    /// Ends the run, and gives its part of each list.
    pub fn end_run(&mut self, threads: usize) -> Vec<Vec<u8>> {
        let (geometry, width) = (&self.encoder.geometry, self.encoder.geometry.width());
        let parts = std::mem::replace(&mut self.pending, vec![Vec::new(); geometry.lists()]);
        let lists = Vec::from_iter(parts.iter().map(|part| List::new(width, &[part])).enumerate());
        self.calibration.scan(geometry, &lists, threads);
        self.runs.push(Run {
            rows: std::mem::take(&mut self.pending_rows),
            list_rows: parts.iter().map(|part| (part.len() / entry_bytes(width)) as u32).collect(),
            list_checksums: parts.iter().map(|part| crc32fast::hash(part)).collect(),
        });
        parts
    }

    /// Gives the end of the file, once the last run has ended.
    pub fn finish(self, description: Description) -> Vec<u8> {
        let means = |at: usize| self.totals.iter().map(move |totals| totals[at] / totals[0].max(1.0));
        let spreads = Spreads {
            radii: means(1).map(|mean| mean.sqrt() as f32).collect(),
            cosines: means(2).map(|mean| mean as f32).collect(),
        };
        let geometry = &self.encoder.geometry;
        let footer = Footer {
            description,
            centre: geometry.centre.clone(),
            centroids: geometry.centroids.clone(),
            efforts: self.calibration.finish(geometry, &spreads),
            spreads,
            exceptions: self.exceptions,
            runs: self.runs,
        };
        footer.into_tail()
    }
}
