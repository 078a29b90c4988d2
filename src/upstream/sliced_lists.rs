//! Arrow casts a slice of a list array to a fixed size from the start of the values, not from the start of the slice. So
//! after an `OFFSET`, or wherever else a batch has been cut, `v::FLOAT[3]` gives the vectors of other rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility,
};

use crate::plans::rewrite_parts;

/// Passes the operand of each such cast through [`Unsliced`].
pub(super) fn from_their_start(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let is_harmed = |part: &Expr| {
        let operand = match part {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
                if field.data_type().is_nested() =>
            {
                &**expr
            }
            Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
                &call.args[0]
            }
            _ => return false,
        };
        let is_done = matches!(operand, Expr::ScalarFunction(call) if call.func.inner().is::<Unsliced>());
        let types = (operand.get_type(&schema), part.get_type(&schema));
        !is_done
            && operand.any_column_refs()
            && matches!(
                types,
                (Ok(DataType::List(_) | DataType::LargeList(_)), Ok(DataType::FixedSizeList(..)))
            )
    };
    rewrite_parts(node, is_harmed, |mut part| {
        let operand = match &mut part {
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => Some(&mut **expr),
            Expr::ScalarFunction(call) => call.args.first_mut(),
            _ => None,
        };
        operand
            .into_iter()
            .for_each(|operand| *operand = Unsliced::function().call(vec![std::mem::take(operand)]));
        Ok(Transformed::yes(part))
    })
}

/// The same lists, with their first value at the start of the values. It copies only the offsets.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unsliced(Signature);

impl Unsliced {
    pub const NAME: &str = "unsliced";

    pub fn function() -> Arc<ScalarUDF> {
        Arc::new(Self(Signature::any(1, Volatility::Immutable)).into())
    }
}

impl ScalarUDFImpl for Unsliced {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&arguments.arg_fields[0]))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(unsliced(call.args[0].to_array(call.number_rows)?)?.into())
    }
}

fn unsliced(array: ArrayRef) -> Result<ArrayRef> {
    fn of_list<O: OffsetSizeTrait>(lists: &GenericListArray<O>, field: &FieldRef) -> Result<ArrayRef> {
        let (first, end) = (lists.offsets()[0], lists.offsets()[lists.len()]);
        let offsets = OffsetBuffer::new(lists.offsets().iter().map(|&offset| offset - first).collect());
        let values = unsliced(lists.values().slice(first.as_usize(), (end - first).as_usize()))?;
        Ok(Arc::new(GenericListArray::try_new(Arc::clone(field), offsets, values, lists.nulls().cloned())?))
    }
    match array.data_type() {
        DataType::List(field) => of_list(array.as_list::<i32>(), field),
        DataType::LargeList(field) => of_list(array.as_list::<i64>(), field),
        _ => Ok(array),
    }
}
