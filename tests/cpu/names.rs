//! What `sqllogictests/create_function.slt` cannot show: a host with a function factory of its own.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::{FunctionFactory, RegisterFunction};
use datafusion::logical_expr::{CreateFunction, Volatility, create_udf};
use datafusion::prelude::SessionContext;

use crate::support::session::cells;

/// Every function that it creates gives its argument back.
#[derive(Debug)]
struct Identities;

#[async_trait]
impl FunctionFactory for Identities {
    async fn create(&self, _: &SessionState, statement: CreateFunction) -> Result<RegisterFunction> {
        let (integer, first) = (DataType::Int64, Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0]))));
        let function =
            create_udf(&statement.name, vec![integer.clone()], integer, Volatility::Immutable, first);
        Ok(RegisterFunction::Scalar(Arc::new(function)))
    }
}

#[tokio::test]
async fn other_languages_go_to_the_hosts_factory() -> Result<()> {
    let ctx = SessionContext::new().with_function_factory(Arc::new(Identities));
    datafusion_predict::register(&ctx)?;
    ctx.sql("CREATE FUNCTION same(BIGINT) RETURNS BIGINT RETURN $1").await?;
    ctx.sql("CREATE FUNCTION iris() LANGUAGE model AS 'models/iris.safetensors'").await?;
    let frame = ctx.sql("SELECT same(7), cardinality(iris(5.1, 3.5, 1.4, 0.2))").await?;
    assert_eq!(cells(&frame.collect().await?), [["7", "3"]]);
    Ok(())
}
