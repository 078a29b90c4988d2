//! `chunk_text`: a text in pieces that a model reads whole.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringBuilder};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::logical_expr::Documentation;
use datafusion_predict_runtime::{Chunker, Error, ErrorKind, Meaning, Model, Signature, ValueType};

use super::MODEL_FUNCTIONS;
use crate::boundary::{Argument, check_type, element_type};
use crate::error::{Problem, refuse};

const SYNTAX: &str = "chunk_text(model, text [, tokens [, overlap]])";

pub(super) static DOCUMENTATION: LazyLock<Documentation> = LazyLock::new(|| {
    Documentation::builder(
        MODEL_FUNCTIONS,
        "Splits a text into a `List<Utf8>` of pieces that the model reads whole. It cuts at paragraphs, then at \
         sentences, then at lines and words. With no overlap, the pieces joined are the text. NULL gives NULL.",
        SYNTAX,
    )
    .with_argument("model", "A string literal: the folder or the URL of the text model whose tokens are counted.")
    .with_argument("text", "A string.")
    .with_argument("tokens", "The most tokens of a piece, with the special ones and the prompt. By default, the model's maximum.")
    .with_argument("overlap", "The most tokens of each piece that the next one repeats. By default, 0.")
    .with_sql_example("SELECT chunk_text('models/tiny_encoder', 'The parcel came late. We asked for a refund.', 10) AS pieces")
    .build()
});

pub(super) fn result_type(model: &str, signature: &Signature) -> Result<DataType, Problem> {
    if signature.tasks.is_empty() && signature.meaning != Meaning::Embedding {
        refuse!("{model} is not a text model, and so has no tokens to count");
    }
    Ok(DataType::new_list(DataType::Utf8, true))
}

/// Checks the arguments that follow the model.
pub(super) fn check_arguments(model: &str, arguments: &[FieldRef]) -> Result<(), Problem> {
    let Some((text, counts @ ([] | [_] | [_, _]))) = arguments.split_first() else {
        refuse!("write {SYNTAX}")
    };
    if element_type(text.data_type()).is_some() {
        refuse!("'{}' is a list, but it takes one text", text.name());
    }
    check_type(model, text.name(), text.data_type(), ValueType::Text)?;
    match counts.iter().find(|count| !count.data_type().is_integer() && !count.data_type().is_null()) {
        Some(other) => refuse!(
            "'{}' has type {}, but a number of tokens must be an integer",
            other.name(),
            other.data_type()
        ),
        None => Ok(()),
    }
}

pub(super) fn split(model: &Model, arguments: &[Argument], rows: usize) -> Result<ArrayRef, Problem> {
    let arrays = arguments.iter().map(|own| own.value.to_array(rows)).collect::<Result<Vec<_>, _>>()?;
    let Some((texts, counts)) = arrays.split_first() else { refuse!("write {SYNTAX}") };
    let (texts, strict) =
        (cast(texts, &DataType::Utf8View)?, CastOptions { safe: false, ..CastOptions::default() });
    let counts = counts
        .iter()
        .map(|own| cast_with_options(own, &DataType::Int64, &strict))
        .collect::<Result<Vec<_>, _>>()?;

    let (mut lists, mut last) = (ListBuilder::new(StringBuilder::new()), None::<(Vec<i64>, Chunker)>);
    for (row, text) in texts.as_string_view().iter().enumerate() {
        let count =
            |array: &ArrayRef| array.is_valid(row).then(|| array.as_primitive::<Int64Type>().value(row));
        let (Some(text), Some(sizes)) = (text, counts.iter().map(count).collect::<Option<Vec<_>>>()) else {
            lists.append_null();
            continue;
        };
        let chunker = match last.take() {
            Some((known, chunker)) if known == sizes => chunker,
            _ => chunker(model, &sizes)?,
        };
        chunker.split(text, |piece| {
            if lists.values().values_slice().len() + piece.len() > i32::MAX as usize {
                let advice = "the pieces of one batch pass 2 GiB; lower the overlap or datafusion.execution.batch_size";
                return Err(Error::new(ErrorKind::Limit, advice));
            }
            lists.values().append_value(piece);
            Ok(())
        })?;
        lists.append(true);
        last = Some((sizes, chunker));
    }
    Ok(Arc::new(lists.finish()))
}

/// `sizes` has the tokens and the overlap, as far as they are given.
fn chunker(model: &Model, sizes: &[i64]) -> Result<Chunker, Problem> {
    let size = |at: usize| match sizes.get(at) {
        Some(negative @ ..0) => refuse!("a number of tokens cannot be {negative}"),
        size => Ok::<_, Problem>(size.map(|&size| size as usize)),
    };
    Ok(model.chunker(size(0)?, size(1)?.unwrap_or(0))?)
}
