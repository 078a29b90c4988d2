//! Makes and deletes indexes for a program that has its own context.

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use super::{IfExists, create, drop_index};
use crate::Engine;

impl Engine {
    /// Does what `CREATE INDEX IF NOT EXISTS name ON table USING ivf (column)` does in a [`Session`](crate::Session).
    ///
    /// `table` is one of the context's tables of Parquet files. If it has the index, only its new files are indexed.
    pub async fn create_index(
        &self,
        ctx: &SessionContext,
        name: &str,
        table: impl Into<TableReference>,
        column: &str,
    ) -> Result<()> {
        let table = table.into();
        let provider = ctx.table_provider(table.clone()).await?;
        create((self, &ctx.state()), name, (&table.to_string(), &*provider), column, IfExists::Update).await
    }

    /// Deletes an index of one of the context's tables, and says whether it was there.
    pub async fn drop_index(
        &self,
        ctx: &SessionContext,
        name: &str,
        table: impl Into<TableReference>,
    ) -> Result<bool> {
        let provider = ctx.table_provider(table.into()).await?;
        drop_index((self, &ctx.state()), name, Some(&*provider)).await
    }
}
