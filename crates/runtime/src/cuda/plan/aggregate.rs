//! The aggregate stage, which leaves one row of each group selected.

use super::{Column, Planner, array_bytes};
use crate::base::Result;
use crate::cuda::address::{Ptr, Word};
use crate::cuda::kernels::{ClearGroups, FindLeaders, FinishGroups, ReduceGroups};
use crate::lowered::pipeline::{ColumnId, Element, Reducer};

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        keys: &[ColumnId],
        reductions: &[(Reducer, Option<ColumnId>)],
    ) -> Result<()> {
        let (columns, mut words) = (self.keys(keys)?, Vec::new());
        let result_bytes = array_bytes(self.input_rows, 1, size_of::<u64>())?;
        for &(reducer, id) in reductions {
            let input = match id {
                Some(id) if reducer == Reducer::Count => self.column(id)?,
                None if reducer == Reducer::Count => {
                    Column { element: Element::U8, width: 0, values: Ptr::NULL, present: Ptr::NULL }
                }
                _ => self.scalar(id.unwrap_or(ColumnId::MAX))?,
            };
            let values: Ptr<u8> = self.kept.take(result_bytes);
            let (element, counts, present) = match reducer {
                Reducer::Count => (Element::I64, values, Ptr::NULL),
                _ => (input.element.widest(), self.kept.take(result_bytes), self.kept.take(self.input_rows)),
            };
            // The fields of `Reduction` in aggregate.cu.
            words.push(Word::Value(reducer as u64));
            words.extend(input.as_key().into_iter().chain([values, counts, present].map(Ptr::word)));
            self.push(Column { element, width: 1, values, present });
        }
        let (reduction_count, reductions) = (reductions.len(), self.upload.table(words));
        let (rows, threads, key_count) = (self.rows, self.capacity(), keys.len());
        let slot_count = if keys.is_empty() { 1 } else { (2 * threads).next_power_of_two() };
        let slots = self.kept.take(array_bytes(slot_count, 1, size_of::<u32>())?);
        let (leaders, marks) = (self.kept.take(threads * size_of::<u32>()), self.marks());

        self.launch(
            threads.max(slot_count),
            ClearGroups { rows, reductions, reduction_count, slots, slot_count },
        );
        self.launch(
            threads,
            FindLeaders { rows, columns, key_count, slots, slot_mask: slot_count - 1, leaders, marks },
        );
        self.launch(threads, ReduceGroups { rows, reductions, reduction_count, leaders });
        self.compact(marks, if keys.is_empty() { threads.min(1) } else { threads });
        self.launch(self.capacity(), FinishGroups { rows: self.rows, reductions, reduction_count });
        self.has_groups = true;
        Ok(())
    }
}
