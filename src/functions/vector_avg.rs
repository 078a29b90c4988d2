//! The aggregate `vector_avg`: the mean of each position of some vectors.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Builder, Int64Array, ListBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, Signature,
    Volatility,
};
use datafusion_predict_runtime::vectorized;

use super::distance::SECTION;
use crate::boundary::{Column, any_null, element_type, holds_f32};
use crate::error::{InFunction, Problem, refuse};

static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "An aggregate that returns the mean of each position, summed in f64. It skips a vector that is NULL or \
                       has a NULL. The list is of `Float32` for `Float32` and `Float16` vectors, and otherwise of `Float64`.";
    Documentation::builder(SECTION, description, "vector_avg(vector)")
        .with_sql_example("SELECT vector_avg(features) AS mean FROM 'models/data/iris.parquet'")
        .build()
});

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct VectorAvg(Signature);

impl VectorAvg {
    pub const NAME: &str = "vector_avg";

    pub fn function() -> Arc<AggregateUDF> {
        Arc::new(Self(Signature::any(1, Volatility::Immutable)).into())
    }
}

impl AggregateUDFImpl for VectorAvg {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let given = &types[0];
        if !given.is_null() && !element_type(given).is_some_and(|own| own.is_numeric() || own.is_null()) {
            return Err(Problem::from(format!("a vector must be a list of numbers, not {given}")))
                .in_function(Self::NAME);
        }
        Ok(DataType::new_list(if holds_f32(given) { DataType::Float32 } else { DataType::Float64 }, true))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field =
            |name, data_type| Arc::new(Field::new(format_state_name(arguments.name, name), data_type, true));
        Ok(vec![field("sums", DataType::new_list(DataType::Float64, true)), field("count", DataType::Int64)])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sums::new(&arguments, 1)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Sums::new(&arguments, 0)?))
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&DOCUMENTATION)
    }
}

#[derive(Debug)]
struct Sums {
    /// For each group, the sums and the number of its vectors.
    groups: Vec<(Vec<f64>, i64)>,
    /// Of all the groups together.
    values: usize,
    result_type: DataType,
}

impl Sums {
    fn new(arguments: &AccumulatorArgs, groups: usize) -> Result<Self> {
        if arguments.is_distinct {
            return Err(Problem::from("it does not take DISTINCT".to_owned())).in_function(VectorAvg::NAME);
        }
        Ok(Self {
            groups: vec![Default::default(); groups],
            values: 0,
            result_type: arguments.return_type().clone(),
        })
    }

    /// Adds vectors, or with a second array the sums of that many. `group_of` gives `None` for a row that is filtered out.
    fn add(&mut self, arrays: &[ArrayRef], group_of: impl Fn(usize) -> Option<usize>) -> Result<(), Problem> {
        let (column, counts) =
            (Column::new(&arrays[0])?, arrays.get(1).map(|own| own.as_primitive::<Int64Type>()));
        let nulls = any_null([column.nulls.clone(), column.rows_with_null_values(0..usize::MAX)]);
        let singles = (column.values.data_type() == &DataType::Float32)
            .then(|| column.numbers::<f32>(false))
            .transpose()?;
        let doubles = singles.is_none().then(|| column.numbers::<f64>(false)).transpose()?;
        for row in (0..arrays[0].len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
        {
            let (Some(group), range) = (group_of(row), column.range(row)) else { continue };
            let (sums, count) = &mut self.groups[group];
            if *count == 0 {
                *sums = vec![0.0; range.len()];
                self.values += range.len();
            } else if sums.len() != range.len() {
                refuse!(
                    "the vectors must have the same length, but there are some of {} and of {} elements",
                    sums.len(),
                    range.len()
                );
            }
            *count += counts.map_or(1, |counts| counts.value(row));
            singles.iter().for_each(|values| add_to(sums, &values[range.clone()]));
            doubles.iter().for_each(|values| add_to(sums, &values[range.clone()]));
        }
        Ok(())
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<(Vec<f64>, i64)> {
        let groups = emit_to.take_needed(&mut self.groups);
        self.values -= groups.iter().map(|group| group.0.len()).sum::<usize>();
        groups
    }

    fn means(&self, groups: &[(Vec<f64>, i64)]) -> Result<ArrayRef> {
        Ok(cast(&lists(groups, |sum, count| sum / count as f64), &self.result_type)?)
    }
}

fn add_to<T: Copy + Into<f64>>(sums: &mut [f64], vector: &[T]) {
    vectorized(
        #[inline(always)]
        || {
            for (sum, &value) in sums.iter_mut().zip(vector) {
                *sum += value.into();
            }
        },
    );
}

/// A list of what `finish` makes of each sum and the count, or NULL for a group with no vectors.
fn lists(groups: &[(Vec<f64>, i64)], finish: impl Fn(f64, i64) -> f64) -> ArrayRef {
    let mut lists = ListBuilder::new(Float64Builder::new());
    for (sums, count) in groups {
        lists.append_option((*count > 0).then(|| sums.iter().map(|&sum| Some(finish(sum, *count)))));
    }
    Arc::new(lists.finish())
}

fn states(groups: &[(Vec<f64>, i64)]) -> Vec<ArrayRef> {
    vec![
        lists(groups, |sum, _| sum),
        Arc::new(Int64Array::from_iter_values(groups.iter().map(|group| group.1))),
    ]
}

impl GroupsAccumulator for Sums {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize(total, Default::default());
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        self.add(values, |row| passes(row).then(|| groups[row])).in_function(VectorAvg::NAME)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        GroupsAccumulator::update_batch(self, states, groups, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) =
            (Self { groups: Vec::new(), values: 0, result_type: DataType::Null }, values[0].len());
        GroupsAccumulator::update_batch(&mut each, values, &Vec::from_iter(0..rows), filter, rows)?;
        Ok(states(&each.groups))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = self.take(emit_to);
        self.means(&groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(&self.take(emit_to)))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<(Vec<f64>, i64)>() + self.values * size_of::<f64>()
    }
}

impl Accumulator for Sums {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values, |_| Some(0)).in_function(VectorAvg::NAME)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.means(&self.groups)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        states(&self.groups).iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
