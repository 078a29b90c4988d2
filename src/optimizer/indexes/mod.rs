//! Lets a search read its rows through an index.
//!
//! [`logical`] marks the scan with a [`Hint`] among its conditions, and [`physical`] plans `IndexScanExec` for it. As a
//! condition the hint is always true, so the plan is right even if no operator takes it.

mod logical;
mod physical;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_predict_runtime::index::Target;

pub(super) use self::logical::use_indexes;
pub(super) use self::physical::PlanIndexScans;
use crate::index::Index;

/// Its arguments are the indexed column and, unless a join has the queries, the one query.
#[derive(Debug)]
struct Hint {
    index: Arc<Index>,
    target: Target,
    /// Whether a row at a NULL distance may rank before others.
    with_nulls: bool,
}

impl PartialEq for Hint {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.index, &other.index)
            && (self.target, self.with_nulls) == (other.target, other.with_nulls)
    }
}

impl Eq for Hint {}

impl Hash for Hint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index.name.hash(state);
    }
}

impl ScalarUDFImpl for Hint {
    fn name(&self) -> &str {
        "index_search"
    }

    /// Without the query, which would take long to print.
    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name().to_owned())
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ScalarValue::from(true).into())
    }
}
