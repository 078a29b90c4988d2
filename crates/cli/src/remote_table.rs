//! Says why a quoted URL could not be read as a table. DataFusion reports every cause as "not found".

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use crate::error::Error;

pub async fn with_cause(error: DataFusionError, context: &SessionContext) -> Error {
    let message = error.strip_backtrace();
    let name = message.split_once("table '").and_then(|(_, rest)| rest.rsplit_once("' not found"));
    // After the catalog and the schema.
    let url = name.and_then(|(name, _)| name.splitn(3, '.').last()).filter(|url| url.contains("://"));
    if let Some(url) = url
        && let Err(cause) = look_at(url, context).await
    {
        return Error::failed(url, cause.strip_backtrace());
    }
    error.into()
}

async fn look_at(url: &str, context: &SessionContext) -> Result<()> {
    let (url, state) = (ListingTableUrl::parse(url)?, context.state());
    let store = context.runtime_env().object_store(&url)?;
    url.list_all_files(&state, store.as_ref(), "").await?.try_next().await.map(drop)
}
