//! Where a job gets some rows of a column: from the host, or from what its device has kept.

use datafusion::arrow::array::ArrayRef;
use datafusion_predict_runtime::gpu::{Chunk, ChunkKey, DeviceChunk, Gpu};

use super::in_memory::TableArrays;
use super::staging::{Form, Staged};
use crate::error::Problem;

pub(super) enum ChunkSource {
    Host { rows: usize, staged: Staged, key: Option<ChunkKey> },
    Repeated { rows: usize, staged: Staged },
    Device(DeviceChunk),
}

impl ChunkSource {
    /// With `tables`, the rows of those tables stay on `gpu`. `None` for lists that are all NULL, whose width nothing tells.
    pub fn new(
        array: &ArrayRef,
        form: &Form,
        gpu: &Gpu,
        tables: Option<&TableArrays>,
    ) -> Result<Option<Self>, Problem> {
        let key = tables.and_then(|tables| tables.key(array, form));
        Ok(match key.as_ref().and_then(|key| gpu.find_chunk(key)) {
            Some(chunk) => Some(Self::Device(chunk)),
            None => Staged::new(array, form)?.map(|staged| Self::Host { rows: array.len(), staged, key }),
        })
    }

    pub fn as_chunk(&self) -> Chunk<'_> {
        match self {
            Self::Host { rows, staged, key } => {
                Chunk::Host { rows: *rows, column: staged.as_column(), key: key.as_ref() }
            }
            Self::Repeated { rows, staged } => Chunk::Repeated { rows: *rows, column: staged.as_column() },
            Self::Device(chunk) => Chunk::Device(chunk),
        }
    }
}
