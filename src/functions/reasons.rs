//! The column `reasons` of `explain_table`: each row's features with their values, largest contribution first.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float32Array, ListArray, StringArray, StructArray, UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, interleave, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Float32Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::ScoredTable;
use super::predict_contributions::element_named;
use crate::boundary::Column;
use crate::error::{InFunction, Problem, refuse};

/// Takes a struct of contributions by feature, and a struct of the model's inputs. SQL cannot call it by name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reasons(Signature);

impl Reasons {
    pub fn function() -> Arc<ScalarUDF> {
        Arc::new(Self(Signature::any(2, Volatility::Immutable)).into())
    }
}

impl ScalarUDFImpl for Reasons {
    fn name(&self) -> &str {
        "reasons"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::List(element()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let result = match Vec::from_iter(arrays.iter().filter_map(|array| array.as_struct_opt()))[..] {
            [contributions, inputs] => reasons(contributions, inputs),
            _ => Err(Problem::from("reasons takes two structs".to_owned())),
        };
        result.map(ColumnarValue::Array).in_function(ScoredTable::Explain.name())
    }
}

fn fields() -> Fields {
    let columns =
        [("feature", DataType::Utf8), ("value", DataType::Utf8), ("contribution", DataType::Float32)];
    columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

fn element() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(fields()), true))
}

fn reasons(contributions: &StructArray, inputs: &StructArray) -> Result<ArrayRef, Problem> {
    let names = contributions.column_names();
    let columns = Vec::from_iter(
        contributions.columns().iter().map(|column| column.as_primitive::<Float32Type>().values()),
    );
    // Each reason's feature and row.
    let mut order: Vec<(usize, usize)> = Vec::with_capacity(contributions.len() * names.len());
    let mut keys: Vec<u64> = Vec::new();
    for row in (0..contributions.len()).filter(|&row| contributions.is_valid(row)) {
        // The bits of a positive float sort as the float does. Equal sizes stay in the model's order.
        keys.clear();
        keys.extend(
            columns
                .iter()
                .zip(0..)
                .map(|(column, feature)| u64::from(!column[row].abs().to_bits()) << 32 | feature),
        );
        keys.sort_unstable();
        order.extend(keys.iter().map(|&key| (key as u32 as usize, row)));
    }
    let features = UInt64Array::from_iter_values(order.iter().map(|&(feature, _)| feature as u64));
    let texts = texts(&names, inputs)?;
    let children = vec![
        take(&StringArray::from(names.clone()), &features, None)?,
        interleave(&Vec::from_iter(texts.iter().map(AsRef::as_ref)), &order)?,
        Arc::new(Float32Array::from_iter_values(order.iter().map(|&(feature, row)| columns[feature][row]))),
    ];
    let lengths =
        (0..contributions.len()).map(|row| if contributions.is_valid(row) { names.len() } else { 0 });
    let values = Arc::new(StructArray::try_new(fields(), children, None)?);
    Ok(Arc::new(ListArray::try_new(
        element(),
        OffsetBuffer::from_lengths(lengths),
        values,
        contributions.nulls().cloned(),
    )?))
}

/// The value of each feature, as text.
fn texts(features: &[&str], inputs: &StructArray) -> Result<Vec<ArrayRef>, Problem> {
    let by_name: HashMap<&str, &ArrayRef> = inputs.column_names().into_iter().zip(inputs.columns()).collect();
    let text = |&feature: &&str| {
        let element =
            || element_named(feature).and_then(|(input, position)| Some((by_name.get(input)?, position)));
        let Some((&input, position)) = by_name.get(feature).map(|input| (input, 0)).or_else(element) else {
            refuse!(
                Changed,
                "the model has gained the feature {feature} since this statement was planned; plan it again"
            );
        };
        if !input.data_type().is_nested() {
            return Ok(cast(input, &DataType::Utf8)?);
        }
        let list = Column::of_features(input)?;
        let is_valid = |row| list.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let at = |row| list.range(row).nth(position).filter(|_| is_valid(row)).map(|at| at as u64);
        Ok(cast(
            &take(&list.values, &UInt64Array::from_iter((0..input.len()).map(at)), None)?,
            &DataType::Utf8,
        )?)
    };
    features.iter().map(text).collect()
}
