//! The keys of the pairs that `NOT EXISTS` leaves out.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::HashSet;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::Exclusion;
use super::keys::{KeyEncoder, evaluate_all};

pub(super) struct Excluded {
    encoder: KeyEncoder,
    keys: HashSet<Box<[u8]>>,
    memory: MemoryReservation,
}

impl Excluded {
    pub async fn read(
        exclusion: &Exclusion,
        mut input: SendableRecordBatchStream,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let exprs = Vec::from_iter(exclusion.keys.iter().map(|[_, own]| own.clone()));
        let encoder = KeyEncoder::new(&exprs, &input.schema(), exclusion.null_equality)?;
        let mut excluded = Self { encoder, keys: HashSet::new(), memory };
        while let Some(batch) = input.try_next().await? {
            let (keys, mut bytes) = (excluded.encoder.encode(&evaluate_all(&exprs, &batch)?)?, 0);
            for key in (0..batch.num_rows()).filter_map(|row| keys.get(row)) {
                // The table may have twice the slots that it needs.
                bytes +=
                    usize::from(excluded.keys.insert(key.into())) * (key.len() + 2 * size_of::<Box<[u8]>>());
            }
            excluded.memory.try_grow(bytes)?;
        }
        Ok(excluded)
    }

    /// Gives a test of whether the pair at a position of these `keys` is left out.
    pub fn among(&self, keys: &[ArrayRef]) -> Result<impl Fn(usize) -> bool + use<'_>> {
        let keys = self.encoder.encode(keys)?;
        Ok(move |pair| keys.get(pair).is_some_and(|key| self.keys.contains(key)))
    }
}
