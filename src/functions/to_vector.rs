//! `to_vector`, which reads a vector as other systems export it.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float32Builder, Float64Builder, ListBuilder, StructArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_predict_runtime::limits::MAX_WIDTH;

use super::distance::SECTION;
use crate::boundary::element_type;
use crate::error::{InFunction, Problem, refuse};

/// The fields of Spark ML's vector. Its `type` is 0 for a sparse one, and 1 for a dense one.
const SPARK_FIELDS: [&str; 4] = ["type", "size", "indices", "values"];

static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "Returns a list of numbers: of `Float32` from pgvector's text, such as `'[1,2,3]'` or the sparse \
                       `'{1:0.5,3:2}/4'`, and of `Float64` from Spark ML's struct, dense or sparse. A list stays as it is.";
    Documentation::builder(SECTION, description, "to_vector(value)")
        .with_sql_example("SELECT to_vector('[1, 2.5, -3]') AS vector")
        .build()
});

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ToVector(Signature);

impl ToVector {
    pub const NAME: &str = "to_vector";

    pub fn function() -> Arc<ScalarUDF> {
        Arc::new(Self(Signature::any(1, Volatility::Immutable)).into())
    }
}

impl ScalarUDFImpl for ToVector {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        result_type(&types[0]).in_function(Self::NAME)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let vectors = match values.data_type() {
            DataType::Struct(_) => from_spark(values.as_struct()),
            own if element_type(own).is_some() => Ok(values),
            _ => from_texts(&values),
        };
        Ok(vectors.in_function(Self::NAME)?.into())
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&DOCUMENTATION)
    }
}

fn result_type(given: &DataType) -> Result<DataType, Problem> {
    match given {
        DataType::Dictionary(_, values) if values.is_string() => result_type(values),
        DataType::Struct(fields) if SPARK_FIELDS.iter().all(|name| fields.find(name).is_some()) => {
            Ok(DataType::new_list(DataType::Float64, true))
        }
        _ if given.is_string() || given.is_null() => Ok(DataType::new_list(DataType::Float32, true)),
        _ if element_type(given).is_some_and(DataType::is_numeric) => Ok(given.clone()),
        _ => refuse!(
            "it takes a text such as '[1,2,3]', a list of numbers, or Spark ML's struct of type, size, indices and values, not {given}"
        ),
    }
}

fn from_texts(texts: &ArrayRef) -> Result<ArrayRef, Problem> {
    let (texts, mut lists) = (cast(texts, &DataType::Utf8View)?, ListBuilder::new(Float32Builder::new()));
    for text in texts.as_string_view() {
        if let Some(text) = text {
            let shown = || {
                String::from_iter(text.chars().take(40))
                    + if text.chars().nth(40).is_some() { "..." } else { "" }
            };
            parse(text.trim(), lists.values())
                .map_err(|cause| format!("'{}' is not a vector: {}", shown(), cause.into_message()))?;
        }
        check_length(lists.values().values_slice().len())?;
        lists.append(text.is_some());
    }
    Ok(Arc::new(lists.finish()))
}

fn parse(text: &str, values: &mut Float32Builder) -> Result<(), Problem> {
    fn items(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).skip(usize::from(list.trim().is_empty()))
    }
    let number = |position: usize, item: &str| match item.parse::<f32>() {
        Ok(value) if value.is_infinite() && item.contains(|c: char| c.is_ascii_digit()) => {
            refuse!("element {position} is too large for a 32-bit float")
        }
        Ok(value) => Ok(Some(value)),
        Err(_) if item.eq_ignore_ascii_case("null") => Ok(None),
        Err(_) => refuse!("element {position} is not a number"),
    };
    if let Some(list) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return items(list).zip(1..).try_for_each(|(item, position)| {
            number(position, item).map(|value| values.append_option(value))
        });
    }
    let Some((list, Ok(size))) = text
        .strip_prefix('{')
        .and_then(|rest| rest.split_once("}/"))
        .map(|(list, size)| (list, size.trim().parse()))
    else {
        refuse!("write it as [1,2,3], or as {{index:value,...}}/length");
    };
    let entries = items(list).zip(1..).map(|(item, position)| {
        match item.split_once(':').map(|(index, value)| (index.trim().parse::<i64>(), value)) {
            Some((Ok(index), value)) => Ok((Some(index.saturating_sub(1)), number(position, value.trim())?)),
            _ => refuse!("element {position} is not index:value"),
        }
    });
    values.extend(dense(size, entries)?);
    Ok(())
}

fn from_spark(vectors: &StructArray) -> Result<ArrayRef, Problem> {
    let [integers, floats] =
        [DataType::Int64, DataType::Float64].map(|element| DataType::new_large_list(element, true));
    let field = |index: usize, data_type: &DataType| match vectors.column_by_name(SPARK_FIELDS[index]) {
        Some(column) => Ok(cast(column, data_type)?),
        None => refuse!("the struct has no field {}", SPARK_FIELDS[index]),
    };
    let (kinds, sizes, indices, values) =
        (field(0, &DataType::Int64)?, field(1, &DataType::Int64)?, field(2, &integers)?, field(3, &floats)?);
    let heads = kinds.as_primitive::<Int64Type>().iter().zip(sizes.as_primitive::<Int64Type>());
    let mut lists = ListBuilder::new(Float64Builder::new());
    for (row, (head, (indices, values))) in
        heads.zip(indices.as_list::<i64>().iter().zip(values.as_list::<i64>().iter())).enumerate()
    {
        match (head, indices, values.as_ref().map(|own| own.as_primitive::<Float64Type>())) {
            _ if vectors.is_null(row) => {}
            ((Some(1), _), _, Some(values)) => lists.values().append_array(values),
            ((Some(0), Some(size)), Some(indices), Some(values)) if indices.len() == values.len() => {
                lists
                    .values()
                    .extend(dense(size, indices.as_primitive::<Int64Type>().iter().zip(values).map(Ok))?);
            }
            _ => refuse!(
                "a vector of Spark ML has type 1 and values, or type 0, a size, and as many indices as values"
            ),
        }
        check_length(lists.values().values_slice().len())?;
        lists.append(vectors.is_valid(row));
    }
    Ok(Arc::new(lists.finish()))
}

/// A vector of `size` values that are zero except for `entries`, whose indices count from 0.
fn dense<T: Copy + Default>(
    size: i64,
    entries: impl Iterator<Item = Result<(Option<i64>, Option<T>), Problem>>,
) -> Result<Vec<Option<T>>, Problem> {
    let Some(size) = usize::try_from(size).ok().filter(|&size| size <= MAX_WIDTH) else {
        refuse!("a sparse vector has the length {size}, and the limit is {MAX_WIDTH}");
    };
    let mut values = vec![Some(T::default()); size];
    for entry in entries {
        let (index, value) = entry?;
        match index.and_then(|index| values.get_mut(usize::try_from(index).ok()?)) {
            Some(place) => *place = value,
            None => refuse!("a sparse vector of length {size} has an index outside it"),
        }
    }
    Ok(values)
}

/// A few bytes of sparse vectors can stand for gigabytes.
fn check_length(values: usize) -> Result<(), Problem> {
    const MOST_VALUES: usize = 1 << 28;
    if values > MOST_VALUES {
        refuse!(
            "the vectors of one batch have more than {MOST_VALUES} values; lower datafusion.execution.batch_size"
        );
    }
    Ok(())
}
