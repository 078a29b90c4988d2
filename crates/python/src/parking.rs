//! The codec of one query. Both sides are in one process, so it keeps each object and writes only its number.
//!
//! A table in memory is not copied, a Python function is not pickled, and each function that the host gave comes back
//! as the very same one.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, TaskContext};
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use parking_lot::Mutex;

use crate::guest::Guest;
use crate::root::{Plan, Root};

/// Our own copies stand in for these of the host's while we plan. Our rules know them by type, or they name their
/// columns in their own way, or they need a constant to arrive as one: none of that crosses. The same goes
/// for the aggregate and window functions.
const OWN_COPIES: [&str; 8] = [
    "array_element",
    "array_slice",
    "date_bin",
    "date_part",
    "date_trunc",
    "get_field",
    "make_array",
    "named_struct",
];

#[derive(Debug)]
pub struct Parking {
    pub guest: Arc<Guest>,
    objects: Mutex<Vec<Box<dyn Any + Send>>>,
    /// The host's own plan, once it has decoded it.
    arrived: Mutex<Option<Plan>>,
}

impl Parking {
    pub fn new(guest: Arc<Guest>) -> Self {
        Self { guest, objects: Mutex::default(), arrived: Mutex::default() }
    }

    pub fn arrived(&self) -> Option<Plan> {
        self.arrived.lock().clone()
    }

    /// The host's tables hold this codec, so it would never be dropped otherwise.
    pub fn clear(&self) {
        drop((std::mem::take(&mut *self.objects.lock()), self.arrived.lock().take()));
    }

    fn park<T: Any + Send>(&self, object: T, buffer: &mut Vec<u8>) -> Result<()> {
        let mut objects = self.objects.lock();
        buffer.extend(objects.len().to_le_bytes());
        objects.push(Box::new(object));
        Ok(())
    }

    fn fetch<T: Any + Clone>(&self, bytes: &[u8]) -> Result<T> {
        let number = bytes.try_into().ok().map(usize::from_le_bytes);
        let object = number.and_then(|number| self.objects.lock().get(number)?.downcast_ref().cloned());
        object.ok_or_else(|| internal_datafusion_err!("a part of the plan was not kept"))
    }
}

impl LogicalExtensionCodec for Parking {
    fn try_encode(&self, node: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("{} cannot cross", node.node.name())
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("a logical extension cannot cross")
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        table: Arc<dyn TableProvider>,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        self.park(table, buffer)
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

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let own = self.guest.session.udf(function.name()).ok().filter(|own| OWN_COPIES.contains(&own.name()));
        self.park(own.unwrap_or_else(|| Arc::new(function.clone())), buffer)
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.fetch(bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let own = self.guest.session.udaf(function.name()).ok();
        self.park(own.unwrap_or_else(|| Arc::new(function.clone())), buffer)
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.fetch(bytes)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, buffer: &mut Vec<u8>) -> Result<()> {
        let own = self.guest.session.udwf(function.name()).ok();
        self.park(own.unwrap_or_else(|| Arc::new(function.clone())), buffer)
    }

    fn try_decode_udwf(&self, _: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        self.fetch(bytes)
    }
}

/// A function of which nothing is written is found by its name, which gives the host its own copy again.
impl PhysicalExtensionCodec for Parking {
    fn try_encode(
        &self,
        node: Plan,
        buffer: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        self.park(node, buffer)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match (self.fetch::<Plan>(bytes)?, inputs) {
            (node, [whole]) if node.is::<Root>() => {
                Ok(Arc::clone(self.arrived.lock().insert(Arc::clone(whole))))
            }
            (node, _) => replace_children_if_necessary(node, inputs.to_vec()),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if OWN_COPIES.contains(&function.name()) {
            Ok(())
        } else {
            self.park(Arc::new(function.clone()), buffer)
        }
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.fetch(bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if self.guest.session.udaf(function.name()).is_ok() {
            Ok(())
        } else {
            self.park(Arc::new(function.clone()), buffer)
        }
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.fetch(bytes)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if self.guest.session.udwf(function.name()).is_ok() {
            Ok(())
        } else {
            self.park(Arc::new(function.clone()), buffer)
        }
    }

    fn try_decode_udwf(&self, _: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        self.fetch(bytes)
    }
}
