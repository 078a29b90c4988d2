//! The table functions, under our settings. The host's session has none of those.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;

use crate::guest::Guest;
use crate::warnings;

pub const NAMES: [&str; 3] = ["model_info", "predict_devices", "predict_models"];

#[derive(Debug)]
pub struct Function {
    pub guest: Arc<Guest>,
    pub name: &'static str,
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (function, state) = (self.guest.session.table_function(self.name)?, self.guest.session.state());
        let table = function.function().call_with_args(TableFunctionArgs::new(call.exprs(), &state))?;
        warnings::give_from_host()?;
        Ok(Arc::new(Table { guest: Arc::clone(&self.guest), table }))
    }
}

#[derive(Debug)]
struct Table {
    guest: Arc<Guest>,
    table: Arc<dyn TableProvider>,
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.scan(&self.guest.session.state(), projection, filters, limit).await
    }
}
