//! The Arrow boundary: arrays in, dense typed values and a validity mask out, and back.
//!
//! The runtime never sees a validity bitmap. Arrow's own buffer is handed over whenever it already has the type
//! and layout that the runtime wants.

mod advice;
mod column;
mod convert;
mod decimal;
mod distinct;
mod features;
mod float32;
mod gather;
mod names;
mod numbers;
mod outputs;
mod search;
#[cfg(test)]
mod tests;
mod types;
mod vectors;

use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

pub(crate) use self::column::{Column, any_null, valid_runs};
pub(crate) use self::distinct::Distinct;
pub(crate) use self::features::{check_named_widths, numbers, strings};
pub(crate) use self::float32::{check_float32, float32_option};
pub(crate) use self::gather::{Piece, RowSet};
pub(crate) use self::names::{bind, check_order};
pub(crate) use self::outputs::{
    Counts, OutputRow, as_f32, output_field, read_rows, score, score_distinct, score_or_null, without_class,
};
pub(crate) use self::search::VectorColumn;
pub(crate) use self::types::{
    bind_fields, check_features, check_type, check_vectors, element_type, known_width,
};
pub(crate) use self::vectors::{constant_vector, distances, holds_f32, is_summed_in_f32, narrows_safely};

/// An argument's values for one batch, with the name that errors call it by.
#[derive(Clone, Debug)]
pub(crate) struct Argument<'a> {
    pub name: &'a str,
    pub value: ColumnarValue,
}

impl<'a> Argument<'a> {
    /// The arguments of a call, from position `first` on.
    pub fn all(call: &'a ScalarFunctionArgs, first: usize) -> Vec<Self> {
        let named = call.args.iter().zip(&call.arg_fields).skip(first);
        named.map(|(value, field)| Self { name: field.name(), value: value.clone() }).collect()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.value, ColumnarValue::Scalar(_))
    }

    /// The same argument for `rows` rows from `start` on.
    pub fn slice(&self, start: usize, rows: usize) -> Self {
        match &self.value {
            ColumnarValue::Array(array) if array.len() > rows => {
                Self { name: self.name, value: array.slice(start, rows).into() }
            }
            _ => self.clone(),
        }
    }

    fn describe(&self) -> String {
        if self.is_constant() { "the constant".to_owned() } else { format!("'{}'", self.name) }
    }
}
