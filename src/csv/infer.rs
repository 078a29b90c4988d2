//! Finds the columns of CSV files, from their headers and their first rows.

use std::sync::Arc;

use datafusion::arrow::csv::reader::Format;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::datasource::file_format::DEFAULT_SCHEMA_INFER_MAX_RECORD;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use super::columns::is_missing;
use super::delimiter::OTHERS;
use super::options::{Options, how_to_set};
use super::records::Records;

pub(super) async fn schema(
    options: &Arc<Options>,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<Schema> {
    let names = common_names(options, session, store, files).await?;
    let most_rows = options.stock.schema_infer_max_rec.unwrap_or(DEFAULT_SCHEMA_INFER_MAX_RECORD);
    // Arrow infers types only from CSV, so the first rows are written out again, with missing values left empty.
    let (mut sample, mut rows, mut has_text) =
        (csv::Writer::from_writer(Vec::new()), 0, vec![false; names.len()]);
    let mut commas = vec![Commas::Unseen; names.len()];
    let failed = |cause: csv::Error| DataFusionError::External(cause.into());
    for file in files {
        if rows == most_rows {
            break;
        }
        let mut records = Records::open(store, file, None, options).await?;
        if options.has_header() {
            records.advance(0).await?;
        }
        while rows < most_rows && records.advance(names.len()).await? {
            records.check_width(names.len())?;
            for (index, has_text) in has_text.iter_mut().enumerate() {
                let cell =
                    Some(records.field(index)).filter(|cell| !options.is_null(cell)).unwrap_or_default();
                *has_text |= !cell.is_empty();
                let cell = options.with_decimal_point(cell.trim_ascii());
                let cell = String::from_utf8_lossy(&cell);
                if options.decimal_comma.is_none() && options.stock.delimiter == b';' && !is_missing(&cell) {
                    commas[index].see(&cell);
                }
                sample.write_field(if is_missing(&cell) { "" } else { &cell }).map_err(failed)?;
            }
            sample.write_record(None::<&[u8]>).map_err(failed)?;
            rows += 1;
        }
    }
    for (name, commas) in names.iter().zip(commas) {
        if let Commas::Seen(cell) = commas {
            return plan_err!(
                "the column {name} has cells such as {cell}. To read them as numbers, set {}; to keep them as text, set it to false",
                how_to_set("decimal_comma true")
            );
        }
    }
    sample.flush()?;
    let (inferred, _) = Format::default().infer_schema(&sample.get_ref()[..], None)?;
    let field = |(index, name)| {
        let data_type =
            match inferred.fields().get(index).map_or(&DataType::Null, |own: &FieldRef| own.data_type()) {
                // With no other value beside it, NA may well be North America.
                DataType::Null if has_text[index] || most_rows == 0 => DataType::Utf8,
                other => other.clone(),
            };
        Field::new(name, data_type, true)
    };
    Ok(Schema::new(Vec::from_iter(names.into_iter().enumerate().map(field))))
}

/// Whether a column has numbers with decimal commas. As text, they would sort wrongly without any error.
#[derive(Clone)]
enum Commas {
    Unseen,
    Seen(String),
    /// It has a cell that is no such number.
    Text,
}

impl Commas {
    fn see(&mut self, cell: &str) {
        match self {
            _ if cell.is_empty() => {}
            _ if cell.replacen(',', ".", 1).parse::<f64>().is_err() => *self = Self::Text,
            Self::Unseen if cell.contains(',') => *self = Self::Seen(cell.to_owned()),
            _ => {}
        }
    }
}

/// The longest of the files' headers. Files are read by position, so no other header may differ from its start.
async fn common_names(
    options: &Arc<Options>,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<Vec<String>> {
    let at_once = session.config_options().execution.meta_fetch_concurrency.get();
    let headers = stream::iter(0..files.len()).map(|file| names(options, store, &files[file]));
    let mut headers: Vec<Vec<String>> = headers.buffered(at_once).try_collect().await?;
    let Some(longest) = (0..files.len()).rev().max_by_key(|&file| headers[file].len()) else {
        return Ok(Vec::new());
    };
    for (file, header) in files.iter().zip(&headers) {
        if let Some((found, other)) =
            header.iter().zip(&headers[longest]).find(|(found, other)| found != other)
        {
            return plan_err!(
                "{} has the column {found} where {} has {other}; \
                 read each on its own, and combine them with UNION ALL BY NAME",
                file.location,
                files[longest].location
            );
        }
    }
    Ok(headers.swap_remove(longest))
}

async fn names(
    options: &Arc<Options>,
    store: &Arc<dyn ObjectStore>,
    file: &ObjectMeta,
) -> Result<Vec<String>> {
    let mut records = Records::open(store, file, None, options).await?;
    if !records.advance(0).await? {
        return Ok(Vec::new());
    }
    if !options.has_header() {
        return Ok((1..=records.width()).map(|number| format!("column_{number}")).collect());
    }
    let name =
        |index| str::from_utf8(records.field(index)).map(str::to_owned).map_err(|_| records.not_utf8());
    let names: Vec<String> = (0..records.width()).map(name).collect::<Result<_>>()?;
    // One unnamed column is how pandas and R save an index, or comes from a delimiter at the end of each line.
    let unnamed = names.iter().filter(|name| name.is_empty()).count();
    if unnamed > 1 || matches!(&names[..], [_, last] if last.is_empty()) {
        return Err(records.error(format_args!(
            "the first line leaves {unnamed} of {} columns without a name. If it is a title, give the number of \
             lines above the header with {}. Otherwise declare the columns there",
            names.len(),
            how_to_set("skip_rows N")
        )));
    }
    if let ([name], b',') = (&names[..], options.stock.delimiter)
        && let Some(&other) = OTHERS[..2].iter().find(|other| name.as_bytes().contains(other))
    {
        let other = char::from(other).escape_default();
        return Err(records.error(format_args!(
            "the header is one column, with '{other}' in its name. Set {}, or declare the column there",
            how_to_set(&format!("delimiter '{other}'"))
        )));
    }
    Ok(names)
}
