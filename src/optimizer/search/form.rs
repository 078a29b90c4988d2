//! The one logical form of a search: a join with a call of [`Search`] among its conditions.
//!
//! The call says which of the join's pairs the query needs. As a condition it is always true, so the plan is right even
//! if no operator takes the hint.

use std::sync::LazyLock;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Join, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Its arguments are the distance and its bound, which is `true` if there is none. With a ranking, the groups and then the
/// sort keys follow.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::optimizer) struct Search {
    pub descending: bool,
    pub ranking: Option<RankingShape>,
    /// Whether the right input has the queries, if only one can.
    pub queries_are_right: Option<bool>,
    /// How many anti joins directly above this one the ranking comes after.
    pub exclusions: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::optimizer) struct RankingShape {
    pub k: usize,
    pub with_ties: bool,
    /// Of each sort key.
    pub order: Vec<SortOptions>,
}

impl Search {
    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    pub fn queries(&self) -> Option<JoinSide> {
        self.queries_are_right.map(|is_right| if is_right { JoinSide::Right } else { JoinSide::Left })
    }

    /// The search and its arguments, for a join in this form.
    pub fn of(join: &Join) -> Option<(&Self, &[Expr])> {
        join.filter.iter().flat_map(split_conjunction).find_map(|condition| match condition {
            Expr::ScalarFunction(call) => Some((call.func.inner().downcast_ref()?, &call.args[..])),
            _ => None,
        })
    }

    pub fn distance_of(join: &Join) -> Option<&Expr> {
        Self::of(join)?.1.first()
    }
}

impl ScalarUDFImpl for Search {
    fn name(&self) -> &str {
        "search"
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
