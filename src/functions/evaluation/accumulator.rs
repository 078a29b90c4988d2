//! DataFusion's two kinds of accumulator, over any [`Tally`].

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Float64Array};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{Tally, examples};
use crate::error::{InFunction, Problem};

#[derive(Debug, Default)]
pub(super) struct Tallies<T> {
    groups: Vec<T>,
    /// The sum of the groups' [`Tally::heap_bytes`].
    heap_bytes: usize,
}

impl<T: Tally> Tallies<T> {
    pub fn new(arguments: &AccumulatorArgs, groups: usize) -> Result<Self> {
        if arguments.is_distinct {
            return Err(Problem::from("it does not take DISTINCT".to_owned())).in_function(T::NAME);
        }
        Ok(Self { groups: (0..groups).map(|_| T::default()).collect(), heap_bytes: 0 })
    }

    fn change<R>(&mut self, group: usize, change: impl FnOnce(&mut T) -> R) -> R {
        let tally = &mut self.groups[group];
        let before = tally.heap_bytes();
        let result = change(tally);
        self.heap_bytes += tally.heap_bytes() - before;
        result
    }

    fn add(
        &mut self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
        group_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let add = |row, example| self.change(group_of(row), |tally| tally.add(example));
        examples::for_each(&values[0], &values[1], passes, add).in_function(T::NAME)
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<T> {
        let groups = emit_to.take_needed(&mut self.groups);
        self.heap_bytes -= groups.iter().map(T::heap_bytes).sum::<usize>();
        groups
    }
}

impl<T: Tally> GroupsAccumulator for Tallies<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize_with(total, T::default);
        self.add(values, filter, |row| groups[row])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize_with(total, T::default);
        for (row, &group) in groups.iter().enumerate() {
            self.change(group, |tally| tally.merge(states, row));
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut each = Self::default();
        each.groups.resize_with(values[0].len(), T::default);
        each.add(values, filter, |row| row)?;
        Ok(T::states(&each.groups))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from_iter(self.take(emit_to).iter_mut().map(T::result))))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(T::states(&self.take(emit_to)))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<T>() + self.heap_bytes
    }
}

impl<T: Tally> Accumulator for Tallies<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values, None, |_| 0)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.groups[0].result().into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        T::states(&self.groups).iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
