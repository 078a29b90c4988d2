//! DataFusion reads each CSV file of a table by position, so a file with its columns in another order is misread.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

/// Refuses CSV files whose headers differ. A header that only lacks columns at its end misplaces nothing.
pub(crate) async fn check(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
) -> Result<()> {
    let Some(csv) = format.downcast_ref::<CsvFormat>().filter(|_| files.len() > 1) else { return Ok(()) };
    let format = &CsvFormat::default().with_options(csv.options().clone()).with_schema_infer_max_rec(0);
    let header = |file: usize| async move {
        let schema = format.infer_schema(session, store, &files[file..=file]).await?;
        Ok::<_, DataFusionError>(Vec::from_iter(schema.fields().iter().map(|field| field.name().clone())))
    };
    let at_once = session.config_options().execution.meta_fetch_concurrency.get();
    let headers: Vec<_> = stream::iter(0..files.len()).map(header).buffered(at_once).try_collect().await?;
    for (file, header) in files.iter().zip(&headers) {
        if let Some((found, first)) = header.iter().zip(&headers[0]).find(|(found, first)| found != first) {
            return plan_err!(
                "{} has the column {found} where {} has {first}; \
                 read each on its own, and combine them with UNION ALL BY NAME",
                file.location,
                files[0].location
            );
        }
    }
    Ok(())
}
