//! What to write when a feature's type is not one that its model takes.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::quote_identifier;
use datafusion_predict_runtime::ValueType;

const UNITS: [(&str, &str); 4] =
    [("seconds", "s"), ("milliseconds", "ms"), ("microseconds", "us"), ("nanoseconds", "ns")];

/// The end of the error for the feature `name`. It is empty if there is no usual cause.
pub(super) fn for_type(name: &str, data_type: &DataType, target: ValueType) -> String {
    // An expression's name is not always SQL.
    let x = if name.is_empty() || name.contains('(') { "x".into() } else { quote_identifier(name) };
    let in_each_unit = |kind: &str, since: &str| {
        let of =
            |(unit, short)| format!("{unit}{since}: arrow_cast(arrow_cast({x}, '{kind}({short})'), 'Int64')");
        UNITS.map(of).join("; ")
    };
    let numbers = match data_type {
        DataType::Struct(_) => {
            return "; a struct of features must be the only argument after the model".into();
        }
        _ if target == ValueType::Text => return String::new(),
        _ if target == ValueType::Category => {
            return format!(". Cast it to the type that the model was trained on, as in CAST({x} AS BIGINT)");
        }
        DataType::Dictionary(_, values) if values.is_string() => {
            return ". Give the codes that the model was trained on, or for LightGBM, name the column in #categories=".into();
        }
        DataType::Dictionary(_, values) => return for_type(name, values, target),
        text if text.is_string() => {
            let cast =
                format!("TRY_CAST({x} AS {})", if target == ValueType::I64 { "BIGINT" } else { "DOUBLE" });
            return format!(
                ". A CSV column is read as text if any cell, such as ?, is not a number. Numbers such as 1,5 need \
                 the table's option decimal_comma. To make other cells NULL, \
                 write {cast}, or for predict_table, (SELECT * REPLACE ({cast} AS {x}) FROM ...)"
            );
        }
        DataType::Timestamp(..) => in_each_unit("Timestamp", " since 1970"),
        DataType::Date32 | DataType::Date64 => {
            format!(
                "days since 1970: CAST(CAST({x} AS DATE) AS INT); {}",
                in_each_unit("Timestamp", " since 1970")
            )
        }
        DataType::Duration(_) => in_each_unit("Duration", ""),
        DataType::Time32(_) | DataType::Time64(_) | DataType::Interval(_) => {
            format!("seconds: date_part('epoch', {x})")
        }
        _ => return String::new(),
    };
    format!(". Give the number that the model was trained on, in the same unit; {numbers}")
}
