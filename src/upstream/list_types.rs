//! Writers save a vector as a `List`, a `LargeList` or a `FixedSizeList`, and DataFusion cannot make one table of
//! files that differ in that, or in their kind of text. It also joins batches from several files under dictionary keys that may be too narrow.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::error::{DataFusionError, Result};
use object_store::{ObjectMeta, ObjectStore};

/// The schema of a table of `files`. In Parquet, a column whose kind of list differs between files is a `List`.
pub(crate) async fn common_schema(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<SchemaRef> {
    // Only this reader converts a file's columns to the table's types.
    if !format.is::<ParquetFormat>() {
        return format.infer_schema(session, store, files).await;
    }
    let schema = match format.infer_schema(session, store, files).await {
        Err(error) if is_conflict(&error) => {
            let mut schemas = Vec::new();
            for file in files.chunks(1) {
                schemas.push(format.infer_schema(session, store, file).await?);
            }
            Arc::new(merge_lists(&schemas)?)
        }
        outcome => outcome?,
    };
    Ok(if files.len() > 1 { Arc::new(with_types(&schema, wide_keys)) } else { schema })
}

/// Whether the files were read, and their schemas could not be merged.
fn is_conflict(error: &DataFusionError) -> bool {
    use datafusion::arrow::error::ArrowError::SchemaError;
    matches!(error.find_root(), DataFusionError::ArrowError(cause, _) if matches!(**cause, SchemaError(_)))
}

fn merge_lists(schemas: &[SchemaRef]) -> Result<Schema> {
    let (mut first_types, mut differ) = (HashMap::new(), HashMap::new());
    for field in schemas.iter().flat_map(|schema| schema.fields()) {
        let first = *first_types.entry(field.name()).or_insert(field.data_type());
        *differ.entry(field.name()).or_insert(false) |= first != field.data_type();
    }
    let common = |field: &Field| match field.data_type() {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _)
            if differ[field.name()] =>
        {
            DataType::new_list(element.data_type().clone(), true)
        }
        text if differ[field.name()] && text.is_string() => DataType::LargeUtf8,
        DataType::Binary | DataType::BinaryView if differ[field.name()] => DataType::LargeBinary,
        _ => wide_keys(field),
    };
    Ok(Schema::try_merge(schemas.iter().map(|schema| with_types(schema, common)))?)
}

/// pandas gives a category the narrowest keys that hold one file's values.
fn wide_keys(field: &Field) -> DataType {
    match field.data_type() {
        DataType::Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            DataType::Dictionary(Box::new(DataType::Int32), values.clone())
        }
        other => other.clone(),
    }
}

fn with_types(schema: &Schema, new_type: impl Fn(&Field) -> DataType) -> Schema {
    let retyped = |field: &FieldRef| Field::clone(field).with_data_type(new_type(field));
    Schema::new_with_metadata(Vec::from_iter(schema.fields().iter().map(retyped)), schema.metadata().clone())
}
