//! The codec for logical plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;

use super::{functions, messages};
use crate::Engine;
use crate::error::InFunction;

/// Encodes and decodes this extension's functions in a logical plan.
///
/// Decoding loads the models, and so may block.
#[derive(Debug)]
pub struct LogicalCodec {
    engine: Engine,
    others: Arc<dyn LogicalExtensionCodec>,
}

impl LogicalCodec {
    /// A codec that loads models with `engine`, and leaves everything else to `others`.
    pub fn new(engine: &Engine, others: Arc<dyn LogicalExtensionCodec>) -> Self {
        Self { engine: engine.clone(), others }
    }
}

impl LogicalExtensionCodec for LogicalCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if functions::encode(function, buffer) {
            Ok(())
        } else {
            self.others.try_encode_udf(function, buffer)
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        match messages::read(bytes)? {
            Some(message) => functions::decode(&self.engine, name, &message)?.in_function(name),
            None => self.others.try_decode_udf(name, bytes),
        }
    }

    super::other_functions!();

    fn try_encode(&self, node: &Extension, buffer: &mut Vec<u8>) -> Result<()> {
        self.others.try_encode(node, buffer)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        self.others.try_decode(bytes, inputs, context)
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        self.others.try_encode_table_provider(name, table, buffer)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        self.others.try_decode_table_provider(bytes, name, schema, context)
    }

    fn try_encode_file_format(&self, buffer: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.others.try_encode_file_format(buffer, format)
    }

    fn try_decode_file_format(
        &self,
        bytes: &[u8],
        context: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.others.try_decode_file_format(bytes, context)
    }
}
