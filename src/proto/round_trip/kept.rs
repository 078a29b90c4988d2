//! A logical codec for a round trip within one process. It keeps each object, and writes only its number.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(super) struct Kept(Mutex<Vec<Box<dyn Any + Send>>>);

impl Kept {
    fn keep(&self, object: impl Any + Send, buffer: &mut Vec<u8>) -> Result<()> {
        let mut objects = self.0.lock();
        buffer.extend(objects.len().to_le_bytes());
        objects.push(Box::new(object));
        Ok(())
    }

    fn fetch<T: Any + Clone>(&self, bytes: &[u8]) -> Result<T> {
        let number = bytes.try_into().ok().map(usize::from_le_bytes);
        let object = number.and_then(|number| self.0.lock().get(number)?.downcast_ref().cloned());
        object.ok_or_else(|| internal_datafusion_err!("a part of the plan was not kept"))
    }
}

macro_rules! keep_functions {
    ($kind:ty, $encode:ident, $decode:ident) => {
        fn $encode(&self, function: &$kind, buffer: &mut Vec<u8>) -> Result<()> {
            self.keep(Arc::new(function.clone()), buffer)
        }

        fn $decode(&self, _: &str, bytes: &[u8]) -> Result<Arc<$kind>> {
            self.fetch(bytes)
        }
    };
}

impl LogicalExtensionCodec for Kept {
    keep_functions!(ScalarUDF, try_encode_udf, try_decode_udf);
    keep_functions!(AggregateUDF, try_encode_udaf, try_decode_udaf);
    keep_functions!(WindowUDF, try_encode_udwf, try_decode_udwf);
    keep_functions!(HigherOrderUDF, try_encode_higher_order_function, try_decode_higher_order_function);

    fn try_encode(&self, node: &Extension, buffer: &mut Vec<u8>) -> Result<()> {
        self.keep(node.clone(), buffer)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        let Extension { node } = self.fetch(bytes)?;
        Ok(Extension { node: node.with_exprs_and_inputs(node.expressions(), inputs.to_vec())? })
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        table: Arc<dyn TableProvider>,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        self.keep(table, buffer)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        self.fetch(bytes)
    }

    fn try_encode_file_format(&self, buffer: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.keep(format, buffer)
    }

    fn try_decode_file_format(&self, bytes: &[u8], _: &TaskContext) -> Result<Arc<dyn FileFormatFactory>> {
        self.fetch(bytes)
    }
}
